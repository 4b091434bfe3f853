"""Connectome estimation, the Fisher and tangent maps, and confound regression."""
