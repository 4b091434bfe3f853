"""Test statistics that are evaluated on every sign flip. A new level of inference adds a class."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

import numpy as np

from connectra.inference.scores import ScoreTile

_BINS_PER_UNIT = 512
_BIN_COUNT = 16 * _BINS_PER_UNIT


@dataclass(frozen=True)
class Statistic(ABC):
    """A function of the flipped scores, accumulated over tiles of edges.

    For each group of flips, the driver calls `create_accumulator`, then `add_tile` for each tile,
    then `finalize_accumulator`. `merge_results` joins consecutive groups. Instances are shared
    between threads and sent to workers, so all state belongs in the accumulator. They are
    also the keys of their results.

    Attributes
    ----------
    responses : range or None
        The columns of the response matrix that the statistic receives; None for all.
    requires_whitening : bool
        Whether the statistic reads `ScoreTile.whitened`.
    """

    responses: range | None = None
    requires_whitening: ClassVar[bool] = False

    def is_active(self, first_flip: int, edge_count: int) -> bool:
        """Return whether to evaluate the batch of flips that starts at index `first_flip`."""
        return True

    def create_accumulator(self, flip_count: int) -> np.ndarray:
        """Return the initial state; by default one zero per flip."""
        return np.zeros(flip_count)

    @abstractmethod
    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Update `accumulator` in place."""

    def finalize_accumulator(self, accumulator: np.ndarray) -> np.ndarray:
        """Reduce the state to the result once all edges have been added; by default a no-op."""
        return accumulator

    def merge_results(self, results: Sequence[np.ndarray]) -> np.ndarray:
        """Join the results of consecutive groups of flips; by default along the first axis."""
        return np.concatenate(results)


class MaxScore(Statistic):
    """The maximum over edges of u^2, summed over the tested columns. Detects a single edge."""

    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Update the running maxima."""
        np.maximum(accumulator, _compute_max_square(tile.scores), out=accumulator)


class MaxWhitenedScore(Statistic):
    """The same for the standardised Wu. Detects an edge that departs from its dependent edges."""

    requires_whitening = True

    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Update the running maxima."""
        standardized = tile.whitened * tile.whitened_scale
        np.maximum(accumulator, _compute_max_square(standardized), out=accumulator)


class QuadraticForm(Statistic):
    """u'Wu, summed over the tested columns. Detects small changes in many edges."""

    requires_whitening = True

    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Update the running sums."""
        assert tile.whitened is not None
        accumulator += np.vecdot(tile.scores, tile.whitened).sum(axis=1)


class ScoreHistogram(Statistic):
    """The histogram of |u|, pooled over edges and flips: a null distribution for each edge."""

    def is_active(self, first_flip: int, edge_count: int) -> bool:
        """Stop once about a million scores have been pooled."""
        response_count = edge_count if self.responses is None else len(self.responses)
        return first_flip == 0 or first_flip < 2**20 // response_count

    def create_accumulator(self, flip_count: int) -> np.ndarray:
        """Return empty bins."""
        return np.zeros(_BIN_COUNT, np.int64)

    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Count the scores of `tile`."""
        bins = _assign_bins(tile.combine_columns())
        accumulator += np.bincount(bins.ravel(), minlength=_BIN_COUNT)

    def merge_results(self, results: Sequence[np.ndarray]) -> np.ndarray:
        """Add the counts."""
        return np.sum(results, axis=0)


def compute_pooled_p(histogram: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Return the p-value of each score under a `ScoreHistogram`; it can be below 1 / flips."""
    tail_counts = np.maximum(histogram[::-1].cumsum()[::-1], 1)
    # The total excludes the first bin, which contains the constant edges.
    return np.minimum(tail_counts[_assign_bins(scores)] / tail_counts[1], 1)


def _assign_bins(scores: np.ndarray) -> np.ndarray:
    magnitudes = np.abs(scores)
    magnitudes *= _BINS_PER_UNIT
    return np.minimum(magnitudes, _BIN_COUNT - 1, out=magnitudes).astype(np.intp)


def _compute_max_square(scores: np.ndarray) -> np.ndarray:
    if scores.shape[1] == 1:
        return np.maximum(scores.max(axis=(1, 2)), -scores.min(axis=(1, 2))) ** 2
    return np.einsum("fck,fck->fk", scores, scores).max(axis=1)
