"""The figures of each report."""
