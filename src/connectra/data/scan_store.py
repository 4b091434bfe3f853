"""The values of all input scans, which every cohort that is derived from them shares."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Self

import numpy as np

from connectra._utils.arrays import (
    ArraySpool,
    IndexedRows,
    Rows,
    allocate_array,
    iter_released,
    iter_row_slices,
    release_pages,
)
from connectra._utils.parallel import map_in_threads
from connectra.connectome.estimation import (
    ROUNDING_TOLERANCE,
    compute_ledoit_wolf_intensity,
    normalize_volumes,
    validate_correlations,
)
from connectra.connectome.fisher import extract_lower_triangle
from connectra.connectome.matrix_stack import MatrixStack
from connectra.connectome.shrinkage import MIN_EIGENVALUE, find_smallest_eigenvalue
from connectra.data.matrices import check_not_thresholded, count_small_edges
from connectra.data.scans import compute_digest, find_usable_volumes


@dataclass(eq=False)
class ScanStore:
    """Series or correlations, with one row per input scan and all input regions.

    Attributes
    ----------
    series : list of ndarray or None
        Standardized series, or None for matrices.
    digests : list of bytes
        Equal for scans with equal values.
    jobs : int or None
        The number of threads.
    irregular_matrices : dict of int to ndarray
        By row, the matrices with an invalid entry. It is an error only in a selected region.
    """

    series: list[np.ndarray] | None
    digests: list[bytes]
    jobs: int | None
    irregular_matrices: dict[int, np.ndarray] = field(default_factory=dict)
    _subsets: dict[tuple[int, ...], "_SubsetCache"] = field(default_factory=dict)

    @classmethod
    def from_correlations(cls, matrices: Rows, is_invalid: np.ndarray, jobs: int | None) -> Self:
        """Store the mean of the two triangles of `matrices`, whose regions `is_invalid` masks."""
        count, size, _ = matrices.shape
        edges = allocate_array((count, size * (size - 1) // 2))
        store, spool = cls(None, [b""] * count, jobs), ArraySpool()

        @np.errstate(invalid="ignore", over="ignore")
        def store_block(rows: slice) -> None:
            block = matrices[rows]
            lower, upper = extract_lower_triangle(block), extract_lower_triangle(block.mT)
            is_regular = np.abs(lower - upper) <= ROUNDING_TOLERANCE
            is_regular &= np.maximum(np.abs(lower), np.abs(upper)) <= 1 + ROUNDING_TOLERANCE
            if is_invalid[rows].any():
                mask = is_invalid[rows]
                is_regular |= extract_lower_triangle(mask[:, :, None] | mask[:, None, :])
            for index in np.flatnonzero(~is_regular.all(axis=1)).tolist():
                store.irregular_matrices[rows.start + index] = spool.append(block[index].copy())
            edges[rows] = means = (lower + upper) / 2
            store.digests[rows] = map(compute_digest, means)
            release_pages(edges[rows])

        map_in_threads(store_block, iter_row_slices(matrices.shape), jobs)
        store.edges = edges
        return store

    @cached_property
    def edges(self) -> np.ndarray:
        """Pearson correlations (n_scans, n_edges) as float32; arbitrary for invalid regions."""
        assert self.series is not None  # `from_correlations` assigns the edges of matrices.
        series, size = self.series, self.series[0].shape[1]
        edges = allocate_array((len(series), size * (size - 1) // 2))

        def compute_block(rows: slice) -> None:
            for row, scan in zip(edges[rows], iter_released(series[rows]), strict=True):
                if len(volumes := scan[find_usable_volumes(scan)]):
                    volumes = normalize_volumes(volumes.astype(np.float64))
                    row[:] = extract_lower_triangle(volumes.T @ volumes)
                else:
                    row[:] = np.nan
            release_pages(edges[rows])

        map_in_threads(compute_block, iter_row_slices(edges.shape, 2**19), self.jobs)
        return edges

    def select_matrices(self, rows: Sequence[int], columns: Sequence[int]) -> MatrixStack:
        """Return a view of the scans `rows` and the regions `columns`."""
        return MatrixStack(IndexedRows(self.edges, np.array(rows, int))).select_regions(columns)

    def select_series(self, rows: Sequence[int], columns: Sequence[int]) -> list[np.ndarray]:
        """Return the series of the scans `rows`. A subset of the regions is copied once."""
        assert self.series is not None
        if list(columns) == list(range(self.series[0].shape[1])):
            return [self.series[row] for row in rows]
        copies = self._get_cache(columns).series
        new_rows = [row for row in rows if row not in copies]
        scans = [self.series[row] for row in new_rows]
        spool = ArraySpool(sum(scan.nbytes for scan in scans))
        for row, scan in zip(new_rows, iter_released(scans), strict=True):
            copies[row] = spool.append(scan.take(columns, axis=1))
        return [copies[row] for row in rows]

    def compute_intensities(self, rows: Sequence[int], columns: Sequence[int]) -> np.ndarray:
        """Return the Ledoit-Wolf intensities (n_rows,) of the series."""
        assert self.series is not None
        series, intensities = self.series, self._get_cache(columns).intensities
        new_rows = np.array(rows)[np.isnan(intensities[rows])]
        edges, indices = self.select_matrices(new_rows.tolist(), columns).edges, np.array(columns)

        def compute_block(block: slice) -> None:
            scans = iter_released(series[row] for row in new_rows[block])
            for row, scan, values in zip(new_rows[block], scans, edges[block], strict=True):
                scan = scan if len(indices) == scan.shape[1] else scan.take(indices, axis=1)
                volumes = scan[~np.isnan(scan[:, 0])].astype(np.float64)
                volumes /= np.sqrt(len(volumes))
                values = values.astype(np.float64)
                squared_norm = len(indices) + 2 * values @ values
                intensities[row] = compute_ledoit_wolf_intensity(volumes, squared_norm)

        map_in_threads(compute_block, iter_row_slices(edges.shape, 2**19), self.jobs)
        return intensities[rows]

    def check_entries(
        self, rows: Sequence[int], columns: Sequence[int], sources: Sequence[str]
    ) -> None:
        """Raise `InputError` if a matrix is thresholded or invalid. `sources` names `rows`."""
        counts = self._get_cache(columns).small_edge_counts
        new_rows = np.array(rows)[np.isnan(counts[rows, 0])]
        edges = self.select_matrices(new_rows.tolist(), columns).edges

        def count_block(block: slice) -> None:
            counts[new_rows[block]] = count_small_edges(edges[block])

        map_in_threads(count_block, iter_row_slices(edges.shape, 2**19), self.jobs)
        check_not_thresholded(counts[rows], edges.shape[1], sources)
        for row, source in zip(rows, sources, strict=True):
            if (matrix := self.irregular_matrices.get(row)) is not None:
                validate_correlations(matrix[np.ix_(columns, columns)][None], [source])

    def find_most_singular(self, rows: Sequence[int], columns: Sequence[int]) -> int | None:
        """Return the index in `rows` of the smallest eigenvalue, if below `MIN_EIGENVALUE`."""
        cached_bounds = self._get_cache(columns).eigenvalue_bounds
        bounds, matrices = cached_bounds[rows], self.select_matrices(rows, columns)
        _, index = find_smallest_eigenvalue(matrices, MIN_EIGENVALUE, bounds, self.jobs)
        cached_bounds[rows] = bounds
        return index

    def _get_cache(self, columns: Sequence[int]) -> "_SubsetCache":
        return self._subsets.setdefault(tuple(columns), _SubsetCache(len(self.digests)))


class _SubsetCache:
    """What has been computed on one list of regions, by input scan."""

    def __init__(self, scan_count: int) -> None:
        self.series: dict[int, np.ndarray] = {}
        self.intensities = np.full(scan_count, np.nan)
        self.small_edge_counts = np.full((scan_count, 2), np.nan)
        self.eigenvalue_bounds = np.full(scan_count, -np.inf)
