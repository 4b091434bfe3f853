"""Formulas, expressions and design matrices."""
