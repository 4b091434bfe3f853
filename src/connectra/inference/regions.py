"""The statistic of each region: the sum of the squared scores of its edges."""

from dataclasses import dataclass
from math import isqrt

import numpy as np

from connectra._utils.compilation import compile_kernel
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import count_regions
from connectra.inference.scores import ScoreTile
from connectra.inference.statistics import Statistic
from connectra.inference.weighting import compute_reciprocal

REFERENCE_FLIP_COUNT = 999


@dataclass(frozen=True)
class RegionSumOfSquares(Statistic):
    """The sums of all flips, shape (flips, K). Detects changes of either sign around one region.

    The responses are the edges of `edge_set`, or by default all edges of a connectome.
    """

    responses: range
    edge_set: EdgeSet | None = None

    def create_accumulator(self, flip_count: int) -> np.ndarray:
        """Return one zero per flip and region."""
        size = self.edge_set.region_count if self.edge_set else count_regions(len(self.responses))
        return np.zeros((flip_count, size), np.float32)

    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Add each edge's squared score to both of its regions."""
        scores = np.ascontiguousarray(tile.combine_columns())
        if self.edge_set and not self.edge_set.is_complete:
            _add_squares_by_ends(accumulator, scores, self.edge_set.ends[:, tile.edges].copy())
            return
        row = (1 + isqrt(1 + 8 * tile.edges.start)) // 2
        column = tile.edges.start - row * (row - 1) // 2
        _add_squares(accumulator, scores, row, column)


def standardize_region_sums(
    sums: np.ndarray, reference: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Standardise `sums`, (flips + 1, K); return the data's values and each flip's maximum.

    The moments are those of the first `REFERENCE_FLIP_COUNT` random flips in `reference`. They omit
    the data, whose value would otherwise be at most the square root of the number of flips.
    """
    null = reference[1 : REFERENCE_FLIP_COUNT + 1].astype(np.float64)
    centred = sums - null.mean(axis=0)
    centred *= compute_reciprocal(null.std(axis=0), 1e-6 * null.mean())
    return centred[0].copy(), centred.max(axis=1)


@compile_kernel
def _add_squares_by_ends(sums: np.ndarray, scores: np.ndarray, ends: np.ndarray) -> None:
    """Accumulate `scores`, (flips, edges), whose regions are `ends`, (2, edges)."""
    for flip in range(len(scores)):
        for edge in range(scores.shape[1]):
            square = scores[flip, edge] * scores[flip, edge]
            sums[flip, ends[0, edge]] += square
            sums[flip, ends[1, edge]] += square


@compile_kernel
def _add_squares(sums: np.ndarray, scores: np.ndarray, first_row: int, first_column: int) -> None:
    """Accumulate `scores`, (flips, edges), which start at this entry of the lower triangle."""
    for flip in range(len(scores)):
        row, column, start = first_row, first_column, 0
        while start < scores.shape[1]:
            segment = scores[flip, start : start + row - column]
            column_sums, row_sum = sums[flip, column:], np.float32(0)
            for index in range(len(segment)):
                square = segment[index] * segment[index]
                column_sums[index] += square
                row_sum += square
            sums[flip, row] += row_sum
            row, column, start = row + 1, 0, start + len(segment)
