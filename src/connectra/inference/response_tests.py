"""Sign-flip tests of a response: of its values, of means of them, and of regions and clusters.

Each family is corrected over all of its members and all contrasts, separately from the others.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from scipy.stats import false_discovery_control

from connectra._utils.arrays import allocate_array, is_large, map_rows
from connectra._utils.parallel import Runner
from connectra.connectome.edge_set import EdgeSet
from connectra.inference.clusters import CLUSTER_STATISTICS, ClusterStatistic
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.intervals import Estimates, fit_least_squares
from connectra.inference.multiple_testing import (
    SIGNIFICANCE_LEVEL,
    compute_max_statistic_p,
)
from connectra.inference.partial_test import prepare_design
from connectra.inference.random_effects import RandomEffects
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
    compute_reciprocal,
    normalize_edges,
)


class FamilyTests(NamedTuple):
    """The results of one family. Each array has shape (contrasts, members).

    `estimate` is the least-squares contrast after the inverse link, with its 95% interval, and
    `effect_size` divides it by the residual standard deviation. `q` is adjusted within a contrast.
    `d_z` is the paired effect size, which is NaN until a caller that knows the persons sets it.
    """

    estimate: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    effect_size: np.ndarray
    t: np.ndarray
    p_fwer: np.ndarray
    q: np.ndarray
    d_z: np.ndarray


class ClusterTests(NamedTuple):
    """Each edge's family-wise `p` and cluster label, of shape (contrasts, M).

    A contrast's clusters are numbered from 1 by decreasing extent; other edges have the label 0.
    """

    p: np.ndarray
    labels: np.ndarray


class RegionTests(NamedTuple):
    """Each region's standardised sum of squares and its p-value, of shape (contrasts, K)."""

    statistic: np.ndarray
    p_fwer: np.ndarray


class ResponseTests(NamedTuple):
    """The result of `run_response_tests`. Only edges have `regions` and `clusters`."""

    families: dict[str, FamilyTests]
    regions: RegionTests | None
    clusters: dict[str, ClusterTests]


def run_response_tests(
    values: np.ndarray,
    design: np.ndarray,
    contrasts: Mapping[Hypothesis, np.ndarray],
    families: Mapping[str, np.ndarray | None],
    groups: np.ndarray | None = None,
    *,
    invert_link: Callable[[np.ndarray], np.ndarray] = np.asarray,
    edge_set: EdgeSet | None = None,
    cluster_thresholds: Mapping[str, float] | None = None,
    unharmonized: np.ndarray | None = None,
    flips: int = 9999,
    seed: int = 0,
    runner: Runner | None = None,
    label: str = "Sign flips",
) -> ResponseTests:
    """Test each hypothesis on a response, adjusting for all other columns of the design.

    Parameters
    ----------
    values : ndarray of shape (n, M)
        The response, on the scale of the tests.
    design : ndarray of shape (n, p)
        Of full rank, without an intercept.
    contrasts : mapping of Hypothesis to ndarray of shape (p,)
        Each null hypothesis, and the combination of coefficients that `estimate` reports for it.
    families : mapping of str to ndarray of shape (M,) or None
        For each family, the index of the member that averages each value; None if each value is
        a member.
    groups : ndarray of shape (n,) or (n, levels), optional
        As in `run_partial_test`.
    invert_link : callable, optional
        Converts `values` to the scale of the estimates, before they are averaged.
    edge_set : EdgeSet, optional
        The edges that the values measure, if they are edges. Regions are then tested too.
    cluster_thresholds : mapping of str to float, optional
        For edges, the threshold on t of each cluster statistic to compute, "nbs" or "tfce".
    unharmonized, flips, seed, runner
        As in `run_partial_test`, which draws the same flips.
    label : str
        The title of the progress bar.

    Returns
    -------
    ResponseTests
    """
    grouping = Groups(groups, len(values))
    design = prepare_design(design, grouping)
    edges, spans = range(values.shape[1]), _locate_families(values.shape[1], families)
    shape = len(values), max(span.stop for span in (edges, *spans.values()))
    normalized = allocate_array(shape)
    normalize_edges(values, grouping, normalized[:, : edges.stop])
    for name, codes in families.items():
        if codes is not None:
            out = normalized[:, spans[name].start : spans[name].stop]
            means = map_rows(partial(average_by_code, codes=codes), values, np.empty(out.shape))
            normalize_edges(means, grouping, out)

    def append_averages(rows: np.ndarray) -> np.ndarray:
        rows = invert_link(rows)
        return np.hstack([rows, *_average_families(rows, families)], dtype=values.dtype)

    estimated = values if unharmonized is None else unharmonized
    estimated = map_rows(append_averages, estimated, np.empty(shape, values.dtype))
    contrast_matrix = np.pad(list(contrasts.values()), [(0, 0), (0, 1)])
    random_effects = RandomEffects(normalized[:, : edges.stop], design, grouping)
    fit = fit_least_squares(estimated, random_effects, design, contrast_matrix, grouping)
    del estimated

    clusters = {
        name: [
            CLUSTER_STATISTICS[name](
                responses=edges,
                edge_set=edge_set,
                threshold=threshold,
                scale=key.compute_scale(design),
            )
            for key in contrasts
        ]
        for name, threshold in (cluster_thresholds or {}).items()
        if edge_set
    }
    region_sums: list[Statistic] = [RegionSumOfSquares(edges, edge_set)] if edge_set else []
    by_family = [kind(span) for span in spans.values() for kind in (MaxScore, ScoreHistogram)]
    hypotheses = {
        key: [*region_sums, *by_family, *(statistics[index] for statistics in clusters.values())]
        for index, key in enumerate(contrasts)
    }
    random_effects.whiten_inplace(normalized)
    design = random_effects.whiten_rows(design)
    # Weighting scans by their variance, as the partial test does, would find fewer edges.
    flip = partial(
        run_sign_flips,
        normalized,
        design,
        grouping,
        weights=compute_leverage_weights,
        seed=seed,
        runner=runner,
        uses_cosets=is_large(values.shape),
    )
    results = references = list(flip(hypotheses, flips=flips, label=label).values())
    if edge_set and 0 < flips < REFERENCE_FLIP_COUNT:
        regions_only = dict.fromkeys(contrasts, region_sums)
        references = list(flip(regions_only, flips=REFERENCE_FLIP_COUNT, label="Regions").values())
    return ResponseTests(
        {name: _test_family(results, fit, span) for name, span in spans.items()},
        _test_regions(results, references, edge_set) if edge_set else None,
        {name: _test_clusters(results, items) for name, items in clusters.items()},
    )


def average_by_code(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Average the columns of `values`, (n, M), that have equal `codes`, (M,)."""
    if not codes.any():  # `bincount` is slow when consecutive values have one code
        return values.mean(axis=1, dtype=np.float64, keepdims=True)
    return np.array([np.bincount(codes, row) for row in values]) / np.bincount(codes)


def _average_families(
    values: np.ndarray, families: Mapping[str, np.ndarray | None]
) -> list[np.ndarray]:
    return [average_by_code(values, codes) for codes in families.values() if codes is not None]


def _locate_families(
    value_count: int, families: Mapping[str, np.ndarray | None]
) -> dict[str, range]:
    """Return each family's columns in the values followed by the result of `_average_families`."""
    spans, start = dict.fromkeys(families, range(value_count)), value_count
    for name, codes in families.items():
        if codes is not None:
            spans[name] = range(start, start + codes.max() + 1)
            start = spans[name].stop
    return spans


def _test_family(results: Sequence[FlipResult], fit: Estimates, family: range) -> FamilyTests:
    span = slice(family.start, family.stop)
    t = np.array([result.t[span] for result in results])
    p_fwer, q = np.full((2, *t.shape), np.nan)
    if results[0].statistics:
        maxima = [r.scale.convert_to_t(np.sqrt(r.statistics[MaxScore(family)])) for r in results]
        p_fwer = compute_max_statistic_p(np.max(maxima, axis=0), np.abs(t))
        histogram = ScoreHistogram(family)
        pooled = [compute_pooled_p(r.statistics[histogram], r.scores[span]) for r in results]
        q = false_discovery_control(pooled, axis=1)
    estimate, margin = fit.estimate[:, span], fit.margin[:, span]
    effect_size = estimate * compute_reciprocal(fit.residual_sd[span])
    low, high, d_z = estimate - margin, estimate + margin, np.broadcast_to(np.nan, t.shape)
    return FamilyTests(estimate, low, high, effect_size, t, p_fwer, q, d_z)


def _test_regions(
    results: Sequence[FlipResult], references: Sequence[FlipResult], edge_set: EdgeSet
) -> RegionTests:
    if not results[0].statistics:
        missing = np.full((len(results), edge_set.region_count), np.nan)
        return RegionTests(missing, missing)
    statistic = RegionSumOfSquares(range(len(edge_set)), edge_set)
    sums = ([r.statistics[statistic] for r in rs] for rs in (results, references))
    observed, maxima = map(np.array, zip(*map(standardize_region_sums, *sums), strict=True))
    p_fwer = compute_max_statistic_p(maxima.max(axis=0).clip(0), observed.clip(0))
    return RegionTests(observed, p_fwer)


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
