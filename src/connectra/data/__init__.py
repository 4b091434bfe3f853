"""The cohort, its atlas, exclusions, quality control and input limits."""
