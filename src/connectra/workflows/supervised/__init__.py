"""Prediction of a trait from scans: `classify`, `decode`, and `predict` with their models."""
