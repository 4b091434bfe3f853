"""Sign-flip tests that locate effects: on pairs of regions, network pairs, regions and the mean.

The responses are arctanh of the Pearson correlations. Each family is corrected over all of its
members and all contrasts, separately from the other families.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import false_discovery_control

from connectra._utils.parallel import Runner
from connectra.connectome.fisher import build_symmetric_matrix, count_regions
from connectra.connectome.networks import average_network_pairs, find_communities
from connectra.inference.clusters import CLUSTER_STATISTICS, ClusterStatistic
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.intervals import (
    Estimates,
    compute_random_intercept_weights,
    fit_least_squares,
)
from connectra.inference.multiple_testing import (
    SIGNIFICANCE_LEVEL,
    compute_max_statistic_p,
)
from connectra.inference.partial_test import prepare_design
from connectra.inference.random_effects import whiten_groups
from connectra.inference.regions import (
    REFERENCE_FLIP_COUNT,
    RegionSumOfSquares,
    standardize_region_sums,
)
from connectra.inference.sign_flips import FlipResult, run_sign_flips
from connectra.inference.statistics import MaxScore, ScoreHistogram, Statistic, compute_pooled_p
from connectra.inference.weighting import (
    Groups,
    compute_leverage_weights,
    compute_precision_weighted_mean,
    compute_reciprocal,
    normalize_edges,
)


class ResponseTests(NamedTuple):
    """The results of one family. Each array has shape (contrasts, responses).

    `delta_r` is the least-squares contrast of the correlations, with its 95% interval, and
    `effect_size` divides it by the residual standard deviation. `q` is adjusted within a contrast.
    """

    delta_r: np.ndarray
    delta_r_low: np.ndarray
    delta_r_high: np.ndarray
    effect_size: np.ndarray
    t: np.ndarray
    p_fwer: np.ndarray
    q: np.ndarray


class ClusterTests(NamedTuple):
    """Each edge's family-wise `p` and cluster label, of shape (contrasts, M).

    A contrast's clusters are numbered from 1 by decreasing extent; other edges have the label 0.
    """

    p: np.ndarray
    labels: np.ndarray


@dataclass(frozen=True)
class CorrelationTests:
    """The result of `run_correlation_tests`. The regions' arrays have shape (contrasts, K)."""

    edges: ResponseTests
    network_pairs: ResponseTests
    mean: ResponseTests
    region_statistic: np.ndarray
    region_p_fwer: np.ndarray
    clusters: dict[str, ClusterTests]


def find_cohort_communities(z: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each region's community in the mean of `z`, (n, M), without biasing their tests."""
    mean = np.tanh(compute_precision_weighted_mean(z, groups))
    return find_communities(build_symmetric_matrix(mean, 1.0))


def run_correlation_tests(
    z: np.ndarray,
    design: np.ndarray,
    contrasts: Mapping[Hypothesis, np.ndarray],
    pair_codes: np.ndarray,
    groups: np.ndarray | None = None,
    *,
    cluster_thresholds: Mapping[str, float] | None = None,
    unharmonized: np.ndarray | None = None,
    flips: int = 9999,
    seed: int = 0,
    runner: Runner | None = None,
) -> CorrelationTests:
    """Test each hypothesis on the correlations, adjusting for all other columns of the design.

    Parameters
    ----------
    z : ndarray of shape (n, M)
        arctanh of the correlations, in edge order.
    design : ndarray of shape (n, p)
        Of full rank, without an intercept.
    contrasts : mapping of Hypothesis to ndarray of shape (p,)
        Each null hypothesis, and the combination of coefficients that `delta_r` reports for it.
    pair_codes : ndarray of shape (M,)
        The index of each edge's pair of functional networks.
    groups : ndarray of shape (n,), optional
        Scans with equal labels are flipped together.
    cluster_thresholds : mapping of str to float, optional
        The threshold on t of each cluster statistic to compute, "nbs" or "tfce".
    unharmonized, flips, seed, runner
        As in `run_partial_test`, which draws the same flips.

    Returns
    -------
    CorrelationTests
    """
    grouping = Groups(groups, len(z))
    design = prepare_design(design, grouping)
    normalized = normalize_edges(z, grouping)
    weights = compute_random_intercept_weights(normalized, design, grouping)
    contrast_matrix = np.pad(list(contrasts.values()), [(0, 0), (0, 1)])
    estimated = z if unharmonized is None else unharmonized
    fit = _fit_correlations(estimated, pair_codes, design, contrast_matrix, grouping, weights)
    averages = normalize_edges(average_network_pairs(z, pair_codes), grouping)
    normalized = np.hstack([normalized, averages])
    edge_count, mean_index = z.shape[1], normalized.shape[1] - 1
    families = range(edge_count), range(edge_count, mean_index), range(mean_index, mean_index + 1)

    clusters = {
        name: [
            CLUSTER_STATISTICS[name](
                responses=families[0], threshold=threshold, scale=key.compute_scale(design)
            )
            for key in contrasts
        ]
        for name, threshold in (cluster_thresholds or {}).items()
    }
    region_sums = RegionSumOfSquares(families[0])
    common: list[Statistic] = [region_sums]
    common += [kind(family) for family in families for kind in (MaxScore, ScoreHistogram)]
    hypotheses = {
        key: [*common, *(statistics[index] for statistics in clusters.values())]
        for index, key in enumerate(contrasts)
    }
    design = whiten_groups(normalized, design, grouping)
    # Weighting scans by their variance, as the partial test does, would find fewer edges.
    flip = partial(
        run_sign_flips,
        normalized,
        design,
        grouping,
        weights=compute_leverage_weights,
        seed=seed,
        runner=runner,
        label="Tests of correlations",
    )
    results = references = list(flip(hypotheses, flips=flips).values())
    if 0 < flips < REFERENCE_FLIP_COUNT:
        regions_only = {key: [region_sums] for key in contrasts}
        references = list(flip(regions_only, flips=REFERENCE_FLIP_COUNT, label="Regions").values())
    edges, network_pairs, mean = (_test_responses(results, fit, family) for family in families)
    region_statistic, region_p = _test_regions(results, references, families[0])
    cluster_tests = {name: _test_clusters(results, items) for name, items in clusters.items()}
    return CorrelationTests(edges, network_pairs, mean, region_statistic, region_p, cluster_tests)


def _fit_correlations(
    z: np.ndarray,
    pair_codes: np.ndarray,
    design: np.ndarray,
    contrasts: np.ndarray,
    groups: Groups,
    weights: np.ndarray,
) -> Estimates:
    """Estimate `contrasts` for the correlations, their network pairs' means and their mean."""
    correlations = np.tanh(z)
    averages = average_network_pairs(correlations, pair_codes)
    responses = np.hstack([correlations, averages], dtype=z.dtype)
    return fit_least_squares(responses, design, contrasts, groups, weights)


def _test_responses(results: Sequence[FlipResult], fit: Estimates, family: range) -> ResponseTests:
    span = slice(family.start, family.stop)
    t = np.array([result.t[span] for result in results])
    p_fwer, q = np.full((2, *t.shape), np.nan)
    if results[0].statistics:
        maxima = [r.scale.convert_to_t(np.sqrt(r.statistics[MaxScore(family)])) for r in results]
        p_fwer = compute_max_statistic_p(np.max(maxima, axis=0), np.abs(t))
        histogram = ScoreHistogram(family)
        pooled = [compute_pooled_p(r.statistics[histogram], r.scores[span]) for r in results]
        q = false_discovery_control(pooled, axis=1)
    delta_r, margin = fit.estimate[:, span], fit.margin[:, span]
    effect_size = delta_r * compute_reciprocal(fit.residual_sd[span])
    return ResponseTests(delta_r, delta_r - margin, delta_r + margin, effect_size, t, p_fwer, q)


def _test_regions(
    results: Sequence[FlipResult], references: Sequence[FlipResult], edges: range
) -> tuple[np.ndarray, np.ndarray]:
    if not results[0].statistics:
        missing = np.full((len(results), count_regions(len(edges))), np.nan)
        return missing, missing
    sums = ([r.statistics[RegionSumOfSquares(edges)] for r in rs] for rs in (results, references))
    observed, maxima = map(np.array, zip(*map(standardize_region_sums, *sums), strict=True))
    return observed, compute_max_statistic_p(maxima.max(axis=0).clip(0), observed.clip(0))


def _test_clusters(
    results: Sequence[FlipResult], statistics: Sequence[ClusterStatistic]
) -> ClusterTests:
    scores = np.array([result.scores[: len(statistics[0].responses)] for result in results])
    observed, labels = np.zeros(scores.shape), np.zeros(scores.shape, np.int64)
    for row, statistic in enumerate(statistics):
        components = statistic.threshold_scores(scores[row])
        observed[row, components.edges] = statistic.get_edge_values(components)
    p = np.full(scores.shape, np.nan)
    if results[0].statistics:
        maxima = [result.statistics[key] for result, key in zip(results, statistics, strict=True)]
        p = compute_max_statistic_p(np.max(maxima, axis=0), observed)
    for row, statistic in enumerate(statistics):
        components = statistic.label_clusters(scores[row], p[row] <= SIGNIFICANCE_LEVEL)
        keys = components.labels - components.extents * len(components.edges)  # largest first
        labels[row, components.edges] = np.unique(keys, return_inverse=True)[1] + 1
    return ClusterTests(p, labels)
