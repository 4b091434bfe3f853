"""Confound regression, fitted on training scans and applied to any scans."""

import numpy as np


def fit_confounds(features: np.ndarray, confounds: np.ndarray | None) -> np.ndarray:
    """Regress each feature on the confounds by least squares.

    Parameters
    ----------
    features : ndarray of shape (n_scans, ...)
        The training features.
    confounds : ndarray of shape (n_scans, n_confounds) or None
        A constant column, such as the indicator of a held-out site, gets a coefficient of zero.

    Returns
    -------
    ndarray of shape (1 + n_confounds, ...)
        The intercept, which is the mean if there are no confounds, followed by the slopes.
    """
    solver = build_confound_solver(confounds, len(features))
    slopes = np.tensordot(solver[1:].astype(features.dtype), features, 1)
    # The intercept needs double precision to cancel a confound with a large mean, such as a date.
    means = add_intercept(confounds, len(features))[:, 1:].mean(axis=0)
    intercept = features.mean(axis=0, dtype=np.float64) - np.tensordot(means, slopes, 1)
    return np.concatenate([intercept[None], slopes])


def remove_confounds(
    features: np.ndarray, confounds: np.ndarray | None, coef: np.ndarray
) -> np.ndarray:
    """Return the residuals of `features` (n_scans, ...) under `coef` from `fit_confounds`."""
    predicted = coef[0]
    if confounds is not None:
        predicted = np.tensordot(add_intercept(confounds, len(features)), coef, 1)
    return features - predicted.astype(features.dtype, copy=False)


def add_intercept(confounds: np.ndarray | None, scan_count: int) -> np.ndarray:
    """Return the design matrix (n_scans, 1 + n_confounds), whose first column is ones."""
    intercept = np.ones((scan_count, 1))
    return intercept if confounds is None else np.column_stack([intercept, confounds])


def build_confound_solver(confounds: np.ndarray | None, scan_count: int) -> np.ndarray:
    """Return the matrix (1 + n_confounds, n_scans) that maps a feature to its coefficients."""
    columns = add_intercept(confounds, scan_count)[:, 1:]
    means = columns.mean(axis=0)
    # After standardization, one tolerance detects collinearity regardless of the columns' units.
    scales = np.where(np.ptp(columns, axis=0) > 0, columns.std(axis=0), np.inf)
    slopes = np.linalg.pinv((columns - means) / scales, rtol=1e-8) / scales[:, None]
    return np.vstack([1 / scan_count - means @ slopes, slopes])
