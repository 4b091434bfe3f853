"""Checks of the model's assumptions, from least-squares residuals."""

import numpy as np
from scipy.special import ndtri

from connectra.connectome.fisher import extract_lower_triangle
from connectra.connreg.problem import ProjectedDesign
from connectra.data.repeats import subsample_indices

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
        return extract_lower_triangle(residuals.T @ residuals / len(values)).astype(np.float32)

    residuals = standardize_residuals(edges[:, subsample_indices(edges.shape[1], _MAX_EDGES)])
    ranks = (_QUANTILE_LEVELS * residuals.size).astype(int)
    paired = subsample_indices(edges.shape[1], _MAX_PAIRED_EDGES)
    rows, cols = np.tril_indices(connectomes.shape[1], -1)
    return {
        "residual_quantiles": np.sort(residuals, axis=None)[ranks],
        "normal_quantiles": ndtri(_QUANTILE_LEVELS),
        "subject_rms": np.sqrt((residuals**2).mean(axis=1)),
        "dependence_fisher": correlate_residuals(edges[:, paired]),
        "dependence_correlation": correlate_residuals(connectomes[:, rows[paired], cols[paired]]),
    }
