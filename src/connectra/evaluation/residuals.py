"""Residuals of a continuous target, corrected for their dependence on it (the brain-age gap).

A model shrinks its predictions towards the mean, so a raw residual is positive for low values of
the target and negative for high ones.
"""

from collections.abc import Sequence

import numpy as np

from connectra.connectome.confounds import fit_confounds, remove_confounds
from connectra.evaluation.splits import Fold


def fit_residual_correction(
    y: np.ndarray, confounds: np.ndarray, folds: Sequence[Fold], predictions: Sequence[np.ndarray]
) -> np.ndarray:
    """Regress the held-out residuals of `folds` on the target and the confounds.

    Parameters
    ----------
    y : ndarray of shape (n_scans,)
        The target.
    confounds : ndarray of shape (n_scans, n_confounds)
        The columns that were regressed out of the features. The model cannot predict their part of
        the target, so it would remain in the residuals.
    folds : sequence of Fold
    predictions : sequence of ndarray
        The predictions for the test rows of each fold.

    Returns
    -------
    ndarray of shape (2 + n_confounds,)
        The intercept, the slope of the target and the slopes of the confounds.
    """
    rows = np.concatenate([fold.test for fold in folds])
    residuals = np.concatenate(predictions) - y[rows]
    return fit_confounds(residuals, np.column_stack([y[rows], confounds[rows]]))


def build_residual_columns(
    y: np.ndarray, confounds: np.ndarray, predictions: np.ndarray, correction: np.ndarray
) -> dict[str, np.ndarray]:
    """Return `residual`, which is `predictions` minus `y`, and `corrected_residual`."""
    residuals = predictions - y
    corrected = remove_confounds(residuals, np.column_stack([y, confounds]), correction)
    return {"residual": residuals, "corrected_residual": corrected}
