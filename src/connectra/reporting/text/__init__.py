"""Findings and methods as text."""
