"""Family-wise p-values from the statistics of sign flips."""

import numpy as np

from connectra.inference.weighting import compute_reciprocal

SIGNIFICANCE_LEVEL = 0.05
_TAIL_FLIP_COUNT = 20
_TIE_TOLERANCE = 1e-5  # relative; smaller differences are float32 rounding error


def compute_tail_probability(null: np.ndarray, values: np.ndarray) -> np.ndarray:
    """Return the fraction of `null` that is at least each of the non-negative `values`."""
    return (len(null) - np.searchsorted(np.sort(null), values * (1 - _TIE_TOLERANCE))) / len(null)


def compute_max_statistic_p(maxima: np.ndarray, observed: np.ndarray) -> np.ndarray:
    """Return family-wise p-values of `observed`, given the family's maximum in each flip.

    Flip 0 is the data. Its maximum is taken from `observed`, so rounding cannot give p = 0.
    """
    return compute_tail_probability(np.append(observed.max(), maxima[1:]), observed)


def compute_minimum_p(statistics: np.ndarray) -> np.ndarray:
    """Return one single-step Westfall-Young p-value per term.

    `statistics` has shape (terms, statistics, flips + 1), and flip 0 is the data.
    """
    rows = statistics.reshape(-1, statistics.shape[-1]).clip(0)
    p = np.empty_like(rows)
    for row_p, row, order in zip(p, rows, rows.argsort(axis=1), strict=True):
        row_p[order] = compute_tail_probability(row, row[order])  # sorted queries are faster
    # Each statistic has its own most extreme flip, so ranks alone would tie and bound p below by
    # statistics / flips. The distance into the tail breaks those ties, by less than one rank.
    tail = min(0.1, _TAIL_FLIP_COUNT / rows.shape[1])
    middle, upper = np.quantile(rows, [1 - 5 * tail, 1 - tail], axis=1, keepdims=True)
    distance = ((rows - middle) * compute_reciprocal(upper - middle)).clip(0)
    tie_break = np.round(distance / (1 + distance), 3) / 2
    min_p = (p - tie_break / rows.shape[1]).reshape(statistics.shape).min(axis=1)
    return (min_p.min(axis=0) <= min_p[:, :1]).mean(axis=1)
