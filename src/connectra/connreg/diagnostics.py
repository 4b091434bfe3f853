"""Checks of the model's assumptions, from least-squares residuals."""

import numpy as np
from scipy.special import ndtri

from connectra.connreg.problem import ProjectedDesign

_MAX_EDGES = 2000  # an evenly spaced sample of the edges
_MAX_PAIRED_EDGES = 200
_QUANTILE_LEVELS = np.arange(1, 400) / 400


def compute_diagnostics(
    edges: np.ndarray, connectomes: np.ndarray, design: np.ndarray
) -> dict[str, np.ndarray]:
    """Return residual quantiles, each scan's residual RMS, and correlations between edges.

    `edges` has shape (n, M), `connectomes` (n, K, K) and `design` (n, p).
    """
    projection = ProjectedDesign(design[:, :0], design)

    def standardize_residuals(values: np.ndarray) -> np.ndarray:
        residuals = projection.compute_residuals(values)
        return residuals / np.maximum(residuals.std(axis=0), 1e-300)

    def correlate_residuals(values: np.ndarray) -> np.ndarray:
        residuals = standardize_residuals(values)
        pairs = np.tril_indices(values.shape[1], -1)
        return (residuals.T @ residuals / len(values))[pairs].astype(np.float32)

    residuals = standardize_residuals(edges[:, _sample_indices(edges.shape[1], _MAX_EDGES)])
    ranks = (_QUANTILE_LEVELS * residuals.size).astype(int)
    paired = _sample_indices(edges.shape[1], _MAX_PAIRED_EDGES)
    rows, cols = np.tril_indices(connectomes.shape[1], -1)
    return {
        "residual_quantiles": np.sort(residuals, axis=None)[ranks],
        "normal_quantiles": ndtri(_QUANTILE_LEVELS),
        "subject_rms": np.sqrt((residuals**2).mean(axis=1)),
        "dependence_fisher": correlate_residuals(edges[:, paired]),
        "dependence_correlation": correlate_residuals(connectomes[:, rows[paired], cols[paired]]),
    }


def _sample_indices(count: int, max_count: int) -> np.ndarray:
    return np.linspace(0, count - 1, min(count, max_count)).round().astype(int)
