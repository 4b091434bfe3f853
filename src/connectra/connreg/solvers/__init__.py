"""Sparse solvers: mSSL, the graphical lasso, the lasso and SLOPE."""
