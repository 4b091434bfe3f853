"""The outcomes of `regress` on one data set.

`regress` selects the sample and runs its tests as usual. The assembly of its tables would take
most of the time, so the outcomes are read from the arrays that fill them.
"""

import re
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from unittest.mock import MagicMock, patch

import numpy as np
from msgspec.structs import replace
from nilearn.connectome import prec_to_partial

from benchmarks.validity.calibration.datasets import Dataset
from benchmarks.validity.calibration.table import LEVEL, Output
from connectra import regress
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle, to_fisher
from connectra.inference.clusters import CLUSTER_STATISTICS
from connectra.inference.partial_test import PartialTest
from connectra.inference.response_tests import ResponseTests, average_by_code
from connectra.results.schema.families import EDGES, MEAN, NETWORK_PAIRS
from connectra.workflows.demographics import compute_balance
from connectra.workflows.regression.analysis import RegressionRun
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.responses.correlation import Correlation

FLIP_COUNT, PERMUTATION_COUNT = 99, 19
CLUSTER_THRESHOLDS = {name: kind.default_threshold for name, kind in CLUSTER_STATISTICS.items()}
SUMMARY_DESIGNS = ("independent", "pairwise", "group_by_time")  # none of them has an effect
CLAIM = re.compile(r"^[^.]* is associated with|significant for|\) (is|are) significant")
Outcomes = dict[Output, float]


def measure_outcomes(dataset: Dataset, seed: int, **options) -> Outcomes:
    """Compare each p-value and interval of `regress`, with further `options`, with the truth."""
    with ExitStack() as stack:
        for name, value in dataset.overrides.items():
            stack.enter_context(patch(name, value))
        return _measure_dataset(dataset, seed, **options)


def measure_seed_outcomes(dataset: Dataset, seed: int, **options) -> Outcomes:
    """Test the edges of one seed region, or in half of the data sets those of two."""
    condition = f"region in {dataset.cohort.regions[1 : 2 + seed % 2]}"
    return measure_outcomes(dataset, seed, seed_regions=condition, **options)


measure_partial_outcomes = partial(measure_outcomes, measure="partial")
measure_seed_partial_outcomes = partial(measure_seed_outcomes, measure="partial")


def prepare_run(*arguments, **options) -> RegressionRun:
    """Return the run that `regress` prepares for these arguments, before any of its steps."""
    runs = []
    with patch.object(
        RegressionRun, "compute_result", lambda run, _: runs.append(run) or MagicMock()
    ):
        regress(*arguments, **options)
    return runs[0]


def _measure_dataset(dataset: Dataset, seed: int, **options) -> Outcomes:
    run_regression = partial(
        regress,
        dataset.cohort,
        dataset.test,
        " + ".join(dataset.adjust) or None,
        groups=dataset.groups or "none",
        harmonize=dataset.harmonize,
        pairwise=dataset.pairwise,
        permutations=0,
        bootstraps=0,
        flips=FLIP_COUNT,
        seed=seed,
        jobs=1,
        **options,
    )
    outcomes = _measure_run(prepare_run(*run_regression.args, **run_regression.keywords), dataset)
    if dataset.design_name in SUMMARY_DESIGNS:
        # The summary needs the whole result. It has no claim to make unless some test rejects.
        has_rejection = any(o == 1 for key, o in outcomes.items() if "_low" not in key.column)
        summary = run_regression(cluster="tfce").summary() if has_rejection else []
        outcomes[Output("summary", "any_claim")] = bool(CLAIM.search(" ".join(summary)))
    return outcomes


def _measure_run(run: RegressionRun, dataset: Dataset) -> Outcomes:
    edges, _, partial_tests = run.test_fisher_edges(1)
    response = run.correlation
    outcomes = {}
    for family, fisher in zip(run.families, partial_tests, strict=True):
        tests = response.run_tests(family, runner=run.runner, cluster_thresholds=CLUSTER_THRESHOLDS)
        found = _measure_fisher_edges(family, fisher, dataset, run.edge_set)
        found |= _measure_correlations(response, family, tests, dataset)
        prefix = "pairwise " if family.is_pairwise else ""
        outcomes |= {o._replace(variant=(prefix + o.variant).strip()): v for o, v in found.items()}
    outcomes[Output("covariates.tsv", "p_paper")] = _measure_paper_p(run, edges, dataset)
    return outcomes | measure_balance(dataset, run.units, run.options.seed)


def _measure_paper_p(run: RegressionRun, edges: np.ndarray, dataset: Dataset) -> float:
    """Test the global null hypothesis. An omission for unequal variances counts as no rejection."""
    if dataset.effects or run.groups is not None:
        return np.nan
    if not run.fit_sparse_model(edges).fit.coef.any():  # p = 1, whatever the permutations select
        return 0.0
    run.options = replace(run.options, permutations=PERMUTATION_COUNT)
    return float((run.fit_sparse_model(edges).compute_term_p(run.families[0]) <= LEVEL).any())


def _compute_effect(dataset: Dataset, column: str, transform: Callable) -> np.ndarray:
    """Return the change per unit of `column` in the edges that `transform` gives for matrices."""
    steps = np.multiply.outer([-0.5, 0.5], build_symmetric_matrix(dataset.effects[column]))
    low, high = transform(dataset.cohort.correlations.mean(axis=0) + steps)
    return high - low


def _compute_partial_edges(matrices: np.ndarray) -> np.ndarray:
    return extract_lower_triangle(np.array([prec_to_partial(p) for p in np.linalg.inv(matrices)]))


def _measure_fisher_edges(
    family: Family, tests: PartialTest, dataset: Dataset, edge_set: EdgeSet
) -> Outcomes:
    truth = np.zeros_like(tests.t)
    for row, column in enumerate(family.columns):
        if column in dataset.effects:
            truth[row] = _compute_effect(dataset, column, to_fisher)[edge_set.indices]
    is_null_term = [term not in dataset.effects for term in family.terms]
    proportions = [_compute_fdp(tests.q[rows], truth[rows]) for rows in family.column_indices]
    return {
        Output("covariates.tsv", "p"): _test_any(tests.p[is_null_term]),
        Output("edges.tsv", "p_fwer"): _test_any(tests.p_fwer[truth == 0]),
        Output("edges.tsv", "q"): np.mean(proportions),
        Output("edges.tsv", "ci_low"): _compute_coverage(tests.ci_low, tests.ci_high, truth),
    }


def _measure_correlations(
    response: Correlation, family: Family, tests: ResponseTests, dataset: Dataset
) -> Outcomes:
    """Count a region as null if all its edges are, and a cluster if its column has no effect."""
    truth = np.zeros_like(tests.families["edges"].t)
    for row, (spec, _, _) in enumerate(family.effects):
        if spec.name in dataset.effects:
            effect = dataset.effects[spec.name]
            if response.options.measure == "partial":
                effect = _compute_effect(dataset, spec.name, _compute_partial_edges)
            truth[row] = effect[response.edge_set.indices] * (
                spec.contrast.high - spec.contrast.low
            )
    is_null_region = ~build_symmetric_matrix(response.edge_set.expand_columns(truth)).any(axis=2)
    outcomes = {Output("regions.tsv", "p_fwer"): _test_any(tests.regions.p_fwer[is_null_region])}
    for spec in (EDGES, NETWORK_PAIRS, MEAN):
        codes, level = response.list_members()[spec.table].codes, tests.families[spec.table]
        values, file = (
            truth if codes is None else average_by_code(truth, codes),
            f"{spec.table}.tsv",
        )
        measures = {
            "ci_low": _compute_coverage(level.ci_low, level.ci_high, values),
            "p_fwer": _test_any(level.p_fwer[values == 0]),
            "q": np.mean(list(map(_compute_fdp, level.q, values))),
        }
        outcomes |= {Output(file, c): measures[n] for n, c in spec.columns.items() if n in measures}
    # `p_mean` and a cluster's `p_fwer` are minima of the other column, so both reject together.
    outcomes[Output("covariates.tsv", "p_mean")] = outcomes[Output(file, "p_fwer")]
    for name, clusters in tests.clusters.items():
        is_rejected = _test_any(clusters.p[~truth.any(axis=1)])
        outcomes[Output("edges.tsv", "r_p_cluster", name)] = is_rejected
        outcomes[Output("clusters.tsv", "p_fwer", name)] = is_rejected
    return outcomes


def measure_balance(dataset: Dataset, units: np.ndarray | None, seed: int) -> Outcomes:
    """Test `label` against motion, `score`, or `score` in two levels; one kind per data set."""
    table, p = dataset.cohort.participants, np.nan
    variables = [table[name] for name in ("mean_fd", "score") if name not in dataset.imbalanced]
    if "score" not in dataset.imbalanced:
        variables.append((table["score"] > table["score"].median()).astype("category"))
    if variables:
        values = variables[seed % len(variables)]
        p = compute_balance(values, table["label"].astype("category"), units).p
    outputs = Output("demographics.tsv", "p"), Output("run.json", "imbalances.p")
    return dict.fromkeys(outputs, _test_any(np.array([p])))


def _test_any(p: np.ndarray) -> float:
    return np.nan if np.isnan(p).all() else float((p <= LEVEL).any())


def _compute_coverage(low: np.ndarray, high: np.ndarray, truth: np.ndarray) -> float:
    is_covered = ((low <= truth) & (truth <= high))[np.isfinite(low)]
    return is_covered.mean() if len(is_covered) else np.nan


def _compute_fdp(q: np.ndarray, truth: np.ndarray) -> float:
    """Return the false discovery proportion of one family."""
    is_false = truth[q <= LEVEL] == 0
    return np.nan if np.isnan(q).all() else is_false.sum() / max(len(is_false), 1)
