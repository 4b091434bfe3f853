"""Partial correlations: each pair's correlation given all other regions."""

import numpy as np

from connectra._utils.arrays import Rows, allocate_array, iter_row_slices, release_pages
from connectra._utils.parallel import THREAD_BUDGET, map_in_threads
from connectra.connectome.fisher import extract_lower_triangle
from connectra.connectome.shrinkage import Shrinkage


def compute_partial_correlations(matrices: Rows, intensity: float) -> np.ndarray:
    """Return the float32 edges, (n, M), of `matrices`, (n, K, K), after shrinkage by `intensity`.

    An edge is -P_ij / sqrt(P_ii P_jj), where P is the inverse of the shrunk matrix, which must be
    well conditioned. Blocks of scans are inverted on `THREAD_BUDGET` threads.
    """
    scan_count, size, _ = matrices.shape
    edges, shrinkage = allocate_array((scan_count, size * (size - 1) // 2)), Shrinkage(intensity)

    def fill_block(rows: slice) -> None:
        precisions = np.linalg.inv(shrinkage.transform(matrices[rows].astype(np.float64)))
        scales = precisions.diagonal(axis1=1, axis2=2) ** -0.5
        edges[rows] = extract_lower_triangle(precisions * -scales[:, None] * scales[:, :, None])
        release_pages(edges[rows])

    map_in_threads(fill_block, iter_row_slices(matrices.shape), THREAD_BUDGET.get() or 1)
    return edges
