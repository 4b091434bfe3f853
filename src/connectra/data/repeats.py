"""Detection of repeated scans of one person from the similarity of their connectomes.

Each scan's similarities to the other scans are sorted, and the spacings between them are divided
by those expected of a normal sample. Among independent scans these are roughly exponential with a
common scale. Repeated scans give a spacing of many times that scale among the first ranks. A site
or a diagnosis raises a scan's similarity to many scans at once, and leaves these spacings small.
"""

import numpy as np
from scipy.linalg import lapack
from scipy.special import ndtri

from connectra.connectome.fisher import extract_lower_triangle
from connectra.connectome.shrinkage import Shrinkage
from connectra.data.person_ids import MAX_SCANS_PER_PERSON

MIN_SCANS = 12
NEIGHBOR_COUNT = 16
# A smaller number of clusters of three or more scans is more likely to be sites or diagnoses.
MIN_CLUSTER_COUNT = 5
# These keep the cost linear in the number of scans.
MAX_QUERY_SCANS = 500
LARGE_COHORT_SIZE = 2000
# Makes a matrix positive definite even at `matrices.MIN_ACCEPTED_EIGENVALUE`.
_SHRINKAGE = Shrinkage(0.3)


def find_repeated_scans(
    correlations: np.ndarray, rows: np.ndarray, site_sizes: np.ndarray
) -> np.ndarray:
    """Find pairs of scans that are far more similar than independent scans would be.

    Parameters
    ----------
    correlations : ndarray of shape (n_scans, n_regions, n_regions)
        Unshrunk correlation matrices.
    rows : ndarray of shape (n_rows,)
        The indices of the scans to compare.
    site_sizes : ndarray of shape (n_rows, n_site_columns)
        The number of these scans at each scan's site. A cluster of that size is not evidence.

    Returns
    -------
    ndarray of shape (n_pairs, 2)
        Scan indices. It is empty if the evidence is insufficient.
    """
    if len(rows) < MIN_SCANS or correlations.shape[1] < 3:
        return np.empty((0, 2), dtype=int)
    fingerprints = _compute_fingerprints(correlations, rows)
    queries = _subsample_indices(len(rows), MAX_QUERY_SCANS)
    similarities = np.arctanh(np.clip(fingerprints[queries] @ fingerprints.T, -0.9999, 0.9999))
    similarities[np.arange(len(queries)), queries] = -np.inf
    spacings = _compute_scaled_spacings(similarities)
    cluster_sizes = np.arange(2, MAX_SCANS_PER_PERSON + 1)
    spacings[(site_sizes[queries, :, None] == cluster_sizes).any(axis=1)] = 0

    pairs = rows[np.column_stack([queries, similarities.argmax(axis=1)])]
    # The more scans that exceed a spacing, the smaller the spacing that is evidence.
    majority_spacing = 1.3 + 7 / np.sqrt(len(queries))
    for min_spacing, min_fraction, min_pairs in (
        (majority_spacing, 0.5, 5),
        (8, 0.05, 3),
        (25, 0, 1),
    ):
        is_repeated = spacings > min_spacing
        min_counts = cluster_sizes * np.where(cluster_sizes == 2, min_pairs, MIN_CLUSTER_COUNT)
        is_evidence = is_repeated.sum(axis=0) >= np.maximum(min_counts, min_fraction * len(queries))
        if is_evidence.any():
            return pairs[is_repeated[:, is_evidence].any(axis=1)]
    return pairs[:0]


def _compute_fingerprints(correlations: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """Return each scan's partial correlations, standardized per edge and scaled to unit norm.

    Unlike full correlations, they are not dominated by the global signal, which hides identity.
    """
    max_regions = 128 if len(rows) < LARGE_COHORT_SIZE else 64
    regions = _subsample_indices(correlations.shape[1], max_regions)
    edges = np.empty((len(rows), len(regions) * (len(regions) - 1) // 2), dtype=np.float32)
    for i, row in enumerate(rows):
        matrix = _SHRINKAGE.transform(correlations[row][regions][:, regions].astype(np.float32))
        precision, _ = lapack.spotri(lapack.spotrf(matrix, lower=True)[0], lower=True)
        scales = np.sqrt(precision.diagonal())
        edges[i] = extract_lower_triangle(precision / np.outer(scales, scales))
    edges -= edges.mean(axis=0)
    edges /= np.maximum(edges.std(axis=0), 1e-5)
    edges /= np.maximum(np.linalg.norm(edges, axis=1, keepdims=True), 1e-5)
    return edges


def _compute_scaled_spacings(similarities: np.ndarray) -> np.ndarray:
    """Return each row's first `MAX_SCANS_PER_PERSON - 1` spacings, in units of their null mean."""
    count = min(NEIGHBOR_COUNT, similarities.shape[1] - 1)
    spacings = np.diff(np.sort(-similarities, axis=1)[:, :count], axis=1)
    # Blom's approximation to the expected normal order statistics.
    spacings /= np.diff(ndtri((np.arange(1, count + 1) - 0.375) / (similarities.shape[1] - 0.75)))
    first, rest = np.split(spacings, [MAX_SCANS_PER_PERSON - 1], axis=1)
    # The median ignores the one large spacing at the boundary of a site. The pooled estimate is
    # more precise, and the per-row estimate covers scans whose tail is longer than the others'.
    medians = np.maximum(np.median(rest, axis=1, keepdims=True), np.median(rest))
    return first / np.maximum(medians / np.log(2), 1e-3)


def _subsample_indices(size: int, max_count: int) -> np.ndarray:
    return np.linspace(0, size - 1, min(size, max_count)).round().astype(int)
