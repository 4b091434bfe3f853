"""Least squares on subsets of the columns, by the sweep operator on their Gram matrix."""

import numpy as np

from connectra._utils.compilation import compile_helper, compile_kernel

# A column with a smaller unexplained fraction of its sum of squares is collinear.
COLLINEARITY_TOLERANCE = 1e-10


@compile_helper
def sweep_column(tableau: np.ndarray, column: int, direction: float, pivot_row: np.ndarray) -> None:
    """Add `column` to the regression (`direction` 1) or remove it (-1), in place.

    `tableau`, shape (p + 1, p), starts as X'X above y'X. Afterwards its last row contains the
    coefficients of the swept columns and the other columns' inner products with the residuals.
    `pivot_row`, shape (p,), is a work buffer.
    """
    inverse = 1 / tableau[column, column]
    for j in range(len(pivot_row)):
        pivot_row[j] = tableau[column, j]
    for i in range(len(tableau)):
        factor = tableau[i, column] * inverse
        for j in range(len(pivot_row)):
            tableau[i, j] -= factor * pivot_row[j]
        tableau[i, column] = direction * factor
    for j in range(len(pivot_row)):
        tableau[column, j] = direction * inverse * pivot_row[j]
    tableau[column, column] = -inverse


@compile_helper
def reset_tableau(tableau: np.ndarray, gram: np.ndarray) -> None:
    """Set `tableau` to the unswept `gram` above a row of zeros."""
    for j in range(len(gram)):
        for k in range(len(gram)):
            tableau[j, k] = gram[j, k]
        tableau[-1, j] = 0.0


@compile_helper
def fit_support(
    gram: np.ndarray, cross: np.ndarray, coef: np.ndarray, tableau: np.ndarray, fitted: np.ndarray
) -> None:
    """Write to `fitted`, shape (p,), the least-squares fit on the support of `coef`."""
    reset_tableau(tableau, gram)
    for j in range(len(gram)):
        tableau[-1, j] = cross[j]
    for j in range(len(gram)):
        if coef[j] != 0 and tableau[j, j] > COLLINEARITY_TOLERANCE * gram[j, j]:
            sweep_column(tableau, j, 1.0, fitted)
    for j in range(len(gram)):  # a swept column's diagonal is at most -1 / its sum of squares
        fitted[j] = tableau[-1, j] if tableau[j, j] * gram[j, j] < -0.5 else 0.0


@compile_kernel
def refit_supports(gram: np.ndarray, cross: np.ndarray, coef: np.ndarray) -> None:
    """Replace each row of `coef`, (M, p), by least squares on its support; `cross` is Y'X."""
    tableau, fitted = np.empty((len(gram) + 1, len(gram))), np.empty(len(gram))
    for edge in range(len(coef)):
        fit_support(gram, cross[edge], coef[edge], tableau, fitted)
        for j in range(len(gram)):
            coef[edge, j] = fitted[j]
