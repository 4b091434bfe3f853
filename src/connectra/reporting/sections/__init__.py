"""The sections of each report."""
