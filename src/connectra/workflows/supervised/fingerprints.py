"""Fingerprints by which a saved model recognises its training scans, so that none is scored."""

import numpy as np
from scipy.spatial import KDTree

from connectra.connectome.fisher import extract_lower_triangle

TENSOR_KEY = "training_fingerprints"
FINGERPRINT_SIZE = 8
# Different scans are about 0.2 apart in every coordinate, and copies in float16 about 3e-5.
TOLERANCE = 2e-4


def compute_fingerprints(correlations: np.ndarray) -> np.ndarray:
    """Return scaled sums (n_scans, FINGERPRINT_SIZE) of interleaved subsets of the edges."""
    edges = extract_lower_triangle(correlations)
    sums = [edges[:, start::FINGERPRINT_SIZE].sum(axis=1) for start in range(FINGERPRINT_SIZE)]
    return np.column_stack(sums) * np.sqrt(FINGERPRINT_SIZE / edges.shape[1])


def build_fingerprint_tensors(
    correlations: np.ndarray, rows: np.ndarray, persons: np.ndarray | None
) -> dict[str, np.ndarray]:
    """Return the tensors by which a model recognises the scans `rows` and their `persons`."""
    # Sorted, so that no fingerprint can be matched to a row of the participants table.
    return {TENSOR_KEY: np.unique(compute_fingerprints(correlations)[rows], axis=0)}


def find_training_scans(correlations: np.ndarray, tensors: dict[str, np.ndarray]) -> np.ndarray:
    """Return the mask (n_scans,) of the scans whose fingerprint is among a model's `tensors`."""
    if TENSOR_KEY not in tensors:  # format 1
        return np.zeros(len(correlations), dtype=bool)
    distances, _ = KDTree(tensors[TENSOR_KEY]).query(compute_fingerprints(correlations), p=np.inf)
    # Two regions have one edge, in which different scans can be closer than the tolerance.
    return distances < (TOLERANCE if correlations.shape[1] > 2 else 1e-10)
