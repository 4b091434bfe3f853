"""Held-out predictions, and confidence intervals for their scores.

Each score comes with the influence of every prediction on it. The squared influences, summed
within groups first, give the variance of a bootstrap over groups (the infinitesimal jackknife; for
an AUC, the estimator of DeLong and Obuchowski). The difference of two models' influences gives
their paired comparison.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd
from scipy.special import stdtrit

# Two scans in different folds each train the model that scores the other, so their chance
# similarity counts twice. Without signal this doubles the variance of a cross-validated score,
# for any number of folds. With signal it adds less.
VARIANCE_INFLATION = 2.0
MAX_CORRELATION = 1 - 1e-12
MIN_SCORED_UNITS = 2  # per stratum


class Interval(NamedTuple):
    """A point estimate with the bounds of its 95% confidence interval."""

    value: float
    low: float
    high: float


@dataclass(frozen=True)
class Estimate:
    """A score `value`, and the `influence` (n_predictions,) of each prediction on it."""

    value: float
    influence: np.ndarray

    def __sub__(self, other: "Estimate") -> "Estimate":
        return Estimate(self.value - other.value, self.influence - other.influence)


@dataclass(frozen=True)
class HeldOut:
    """The held-out scans of all folds and trials. Every array has one row per prediction.

    Attributes
    ----------
    y, strata : ndarray
        The encoded target and its stratum index.
    scans, units, folds : ndarray of int
        The index of the scan, of its independent unit and of the fold.
    blocks : ndarray of int
        The comparison block. A score compares scans within a block only.
    null_predictions : ndarray
        The predictions of a model without features, fitted to the fold's training scans.
    confounds : ndarray of shape (n_predictions, n_confounds), optional
        The columns that a partial correlation adjusts for.
    comparison_count : int
        The number of intervals that must cover simultaneously, by Bonferroni's correction.
    """

    y: np.ndarray
    strata: np.ndarray
    scans: np.ndarray
    units: np.ndarray
    folds: np.ndarray
    blocks: np.ndarray
    null_predictions: np.ndarray
    confounds: np.ndarray | None = None
    comparison_count: int = 1

    @cached_property
    def cells(self) -> list[np.ndarray]:
        """The row indices of each combination of fold and block."""
        return list(pd.Series(self.y).groupby([self.folds, self.blocks]).indices.values())

    @property
    def variance_inflation(self) -> float:
        """The factor on a score's variance. The scans of a single fold do not train each other."""
        return VARIANCE_INFLATION if np.ptp(self.folds) else 1.0

    @cached_property
    def is_scorable(self) -> bool:
        """Whether every stratum that has a scan has the scored units that an interval requires."""
        return self.unit_counts.min() >= MIN_SCORED_UNITS

    @cached_property
    def unit_counts(self) -> pd.Series:
        """The number of scored units in each stratum that has a scan, by stratum index."""
        return self._count_distinct(self.units)

    @cached_property
    def unit_shares(self) -> np.ndarray:
        """Each unit's fraction of the predictions, in the order of first occurrence."""
        return np.bincount(pd.factorize(self.units)[0]) / len(self.units)

    @cached_property
    def scan_counts(self) -> pd.Series:
        """The number of scored scans in each stratum that has a scan, by stratum index."""
        return self._count_distinct(self.scans)

    @property
    def scored_count(self) -> int:
        """The number of scans that the primary metric compares with another scan."""
        return int(self.scan_counts.sum())

    def _count_distinct(self, codes: np.ndarray) -> pd.Series:
        # A scan whose fold and block have one value of `y` is compared with no other scan.
        is_scored = np.zeros(len(codes), dtype=bool)
        for rows in self.cells:
            is_scored[rows] = np.ptp(self.y[rows]) > 0
        return pd.Series(codes).where(is_scored).groupby(self.strata).nunique()


def estimate_mean(values: np.ndarray, weights: np.ndarray) -> Estimate:
    """Return the weighted mean of `values` (n_predictions,), or NaN if all `weights` are zero."""
    if not weights.any():
        return Estimate(np.nan, weights)
    mean = np.average(values, weights=weights)
    return Estimate(mean, weights * (values - mean) / weights.sum())


def average_estimates(estimates: Sequence[Estimate]) -> Estimate:
    """Return the mean of those `estimates` that are not NaN, or NaN if all are."""
    defined = [estimate for estimate in estimates if not np.isnan(estimate.value)] or estimates
    return Estimate(
        float(np.mean([estimate.value for estimate in defined])),
        np.mean([estimate.influence for estimate in defined], axis=0),
    )


def compute_t_interval(
    estimate: Estimate,
    held_out: HeldOut,
    minimum: float = -np.inf,
    maximum: float = np.inf,
    second_order_scale: float = 0.0,
) -> Interval:
    """Return Student's interval, clipped to the range from `minimum` to `maximum`.

    The influences give the variance of order 1 / units. It vanishes for the squared error of nearly
    constant predictions, and it is often too small with few units. Fitting the models adds a term
    of about `second_order_scale` / units times a chi-squared variable with two degrees of freedom.
    """
    if not held_out.is_scorable:
        return Interval(estimate.value, np.nan, np.nan)
    variance, counts = _compute_variance(estimate, held_out), held_out.unit_counts
    if np.ptp(held_out.folds):
        variance += 4 * (second_order_scale / (len(counts) * counts.min())) ** 2
    totals, quantile = _sum_units(estimate, held_out), _compute_quantile(held_out)
    # The first term of the Edgeworth expansion lengthens the side of the longer tail.
    shift = np.sum(totals**3) / ((totals @ totals) ** 1.5 or 1) * (2 * quantile**2 + 1) / 6
    quantiles = np.array([0, min(shift, 0) - quantile, max(shift, 0) + quantile])
    bounds = estimate.value + quantiles * np.sqrt(variance)
    return Interval(*bounds.clip(minimum, maximum))


def compute_difference_interval(first: Estimate, second: Estimate, held_out: HeldOut) -> Interval:
    """Return the interval of the paired difference between two models' primary metrics."""
    scale = 0.0 if first is second else 0.5
    return compute_t_interval(first - second, held_out, second_order_scale=scale)


def compute_fisher_interval(estimate: Estimate, held_out: HeldOut, rank: int = 0) -> Interval:
    """Return the interval of a correlation within cells, computed on Fisher's z.

    The influences of a few scans understate the variance, so it is at least that of normal data.
    `rank` is the number of further columns that the correlation adjusts for.
    """
    if not held_out.is_scorable:
        return Interval(estimate.value, np.nan, np.nan)
    correlation = np.clip(estimate.value, -MAX_CORRELATION, MAX_CORRELATION)
    scan_count = len(np.unique(held_out.scans))
    cells_per_trial = len(held_out.cells) * scan_count / len(held_out.scans)
    variance = max(
        _compute_variance(estimate, held_out) / (1 - correlation**2) ** 2,
        held_out.variance_inflation / max(scan_count - cells_per_trial - rank - 2, 1),
    )
    half_width = _compute_quantile(held_out) * np.sqrt(variance)
    return Interval(
        estimate.value, *np.tanh(np.arctanh(correlation) + np.array([-1, 1]) * half_width)
    )


def compute_wilson_interval(
    estimate: Estimate, held_out: HeldOut, stratum: int | None = None
) -> Interval:
    """Return Wilson's interval, at the sample size of a proportion with this score's variance.

    Near 1 the variance depends on a few errors or on none, so the number of scans caps that size:
    those of `stratum`, if the score depends on no others.
    """
    if not held_out.is_scorable:
        return Interval(estimate.value, np.nan, np.nan)
    proportion, variance = estimate.value, _compute_variance(estimate, held_out)
    has_variance = variance > 1e-20
    strata = slice(None) if stratum is None else [stratum]
    units, scans = held_out.unit_counts.loc[strata], held_out.scan_counts.loc[strata]
    # A few groups cannot show that their scans are independent, so two more are assumed not to be.
    dependence = 2 / (units.to_numpy() + 2) if has_variance else 1
    reciprocals = dependence / units.to_numpy() + (1 - dependence) / scans.to_numpy()
    sample_size = len(units) ** 2 / np.sum(reciprocals) / held_out.variance_inflation
    if has_variance:
        sample_size = min(sample_size, proportion * (1 - proportion) / variance)
    ratio = _compute_quantile(held_out) ** 2 / sample_size
    half_width = np.sqrt(ratio * proportion * (1 - proportion) + ratio**2 / 4)
    low, high = (proportion + ratio / 2 + np.array([-half_width, half_width])) / (1 + ratio)
    return Interval(proportion, np.clip(low, 0, proportion), np.clip(high, proportion, 1))


def _sum_units(estimate: Estimate, held_out: HeldOut) -> np.ndarray:
    """Return each unit's influence, corrected for its own pull on the estimate (CR2)."""
    totals = np.bincount(pd.factorize(held_out.units)[0], estimate.influence)
    return totals / np.sqrt(1 - held_out.unit_shares)


def _compute_variance(estimate: Estimate, held_out: HeldOut) -> float:
    return held_out.variance_inflation * np.sum(_sum_units(estimate, held_out) ** 2)


def _compute_quantile(held_out: HeldOut) -> float:
    count = min(held_out.unit_counts.min(), max(2, 1 / np.sum(held_out.unit_shares**2)))
    return stdtrit(count - 1, 1 - 0.025 / held_out.comparison_count)
