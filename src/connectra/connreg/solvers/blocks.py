"""Partition of the edges into the diagonal blocks of the precision matrix Omega."""

from collections.abc import Iterator
from math import isqrt
from typing import NamedTuple

import numpy as np

from connectra._utils.compilation import compile_kernel
from connectra._utils.union_find import find_root
from connectra.connectome.fisher import build_symmetric_matrix

_MAX_PRECISION_ENTRIES = 2**21  # approximate total over all blocks
_TILE_ENTRIES = 2**22
_BATCH_EDGE_COUNT = 64  # keeps a batch of blocks in the processor's cache
_ISOLATED_BATCH_COUNT = 256  # blocks of one edge need no Gram matrix
_MAX_PAIRS_PER_EDGE = 32  # on average; weaker pairs do not change the blocks


def get_max_block_size(edge_count: int) -> int:
    """Return the maximum number of edges per block; `edge_count` itself up to 54 regions."""
    return min(edge_count, max(256, _MAX_PRECISION_ENTRIES // edge_count))


class EdgePartition(NamedTuple):
    """An edge order, shape (M,), and its block boundaries, shape (blocks + 1,), by block size."""

    order: np.ndarray
    bounds: np.ndarray

    def iter_block_batches(self) -> Iterator[np.ndarray]:
        """Yield the edges of consecutive blocks of equal size, shape (blocks, size)."""
        sizes, first_blocks = np.unique(np.diff(self.bounds), return_index=True)
        for size, edges in zip(
            sizes, np.split(self.order, self.bounds[first_blocks[1:]]), strict=True
        ):
            step = size * max(1, _BATCH_EDGE_COUNT // size) if size > 1 else _ISOLATED_BATCH_COUNT
            for start in range(0, len(edges), step):
                yield edges[start : start + step].reshape(-1, size)


def screen_edge_pairs(
    residuals: np.ndarray, threshold: float, is_exhaustive: bool = True
) -> np.ndarray:
    """Return the pairs whose absolute covariance exceeds `threshold`, strongest first, (pairs, 2).

    `residuals` has shape (M, n) and is scaled so that inner products of rows are covariances.
    An exhaustive screen costs n M^2. Otherwise it covers the pairs of edges that share one of the K
    regions, at a cost of n K^3, unless M is not the number of edges of any K.
    """
    is_connectome = isqrt(8 * len(residuals) + 1) ** 2 == 8 * len(residuals) + 1
    iter_bands = _iter_region_bands if is_connectome and not is_exhaustive else _iter_all_bands
    pairs, strengths = [], []
    for row_edges, column_edges, band in iter_bands(residuals):
        candidates = np.flatnonzero(np.abs(band, out=band) > threshold)
        if len(candidates) > (max_count := _MAX_PAIRS_PER_EDGE * len(band)):
            strongest = np.argpartition(-band.ravel()[candidates], max_count)[:max_count]
            candidates = candidates[strongest]
        rows, columns = np.divmod(candidates, band.shape[1])
        pairs.append(np.column_stack([row_edges[rows], column_edges[columns]]))
        strengths.append(band.ravel()[candidates])
    return np.concatenate(pairs)[np.argsort(-np.concatenate(strengths), kind="stable")]


def _iter_all_bands(residuals: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the row edges, column edges and entries of bands of the lower triangular covariance."""
    edges, step = np.arange(len(residuals)), max(256, _TILE_ENTRIES // len(residuals))
    for start in range(0, len(residuals), step):
        band = residuals[start : start + step] @ residuals[: start + step].T
        band[:, start:] = np.tril(band[:, start:], -1)
        yield edges[start:], edges, band


def _iter_region_bands(
    residuals: np.ndarray,
) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Yield the same for the covariance among the edges of each region."""
    for region, row in enumerate(build_symmetric_matrix(np.arange(len(residuals)))):
        edges = np.delete(row, region)
        selected = residuals[edges]
        yield edges, edges, np.tril(selected @ selected.T, -1)


def partition_edges(
    pairs: np.ndarray, edge_count: int, max_sizes: np.ndarray | int
) -> EdgePartition:
    """Merge the blocks of each of `pairs` in turn, unless the result would exceed its `max_sizes`.

    Without a limit, the screened pairs give the connected components of the graphical lasso
    solution (Witten et al. 2011).
    """
    limits = np.full(len(pairs), max_sizes)
    labels = _label_components(np.array(pairs, np.int64, order="C"), limits, edge_count)
    sizes = np.bincount(labels)
    return EdgePartition(
        np.lexsort((labels, sizes[labels])), np.cumsum([0, *np.sort(sizes[sizes > 0])])
    )


@compile_kernel
def _label_components(pairs: np.ndarray, max_sizes: np.ndarray, edge_count: int) -> np.ndarray:
    """Label each edge with its root, by union-find with a maximum component size."""
    parents, sizes = np.arange(edge_count), np.full(edge_count, 1)
    for pair in range(len(pairs)):
        a, b = find_root(parents, pairs[pair, 0]), find_root(parents, pairs[pair, 1])
        if a != b and sizes[a] + sizes[b] <= max_sizes[pair]:
            parents[b] = a
            sizes[a] += sizes[b]
    for edge in range(edge_count):
        parents[edge] = find_root(parents, edge)
    return parents
