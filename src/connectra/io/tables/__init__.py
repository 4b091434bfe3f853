"""Readers of participants tables and atlas tables."""
