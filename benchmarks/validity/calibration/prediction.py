"""The outcomes of `classify` and `decode` on one data set.

The sample, the folds, the views, the tests and the scores are the product's. Ridge regression at
one penalty replaces the models, because training the neural network would take most of the time:

- The headline model reads the tangent view, and two baselines each read half of the correlations.
- The graph whose sparsity is tested is the softmax of the tangent view, scaled by the size of that
  fold's ridge weights, as BrainGNN's graph is by the size of its own.
- The variant "holdout" scores a fixed function of one edge on all scans, as `holdout` and `predict`
  score a saved model.
"""

from dataclasses import replace
from functools import partial

import numpy as np
from scipy.special import softmax

from benchmarks.validity.calibration.datasets import Dataset
from benchmarks.validity.calibration.regress import measure_balance
from benchmarks.validity.calibration.table import LEVEL, Bounds, Output
from connectra import Cohort, InputError
from connectra.connectome.confounds import build_confound_solver
from connectra.evaluation import metrics
from connectra.evaluation.interpretation import compute_sparsity
from connectra.evaluation.splits import Fold, assign_test_folds
from connectra.features.views import extract_features, fit_views
from connectra.inference.view_tests import TargetTest
from connectra.options import SupervisedOptions
from connectra.targets.base import Target
from connectra.targets.binary import BinaryTarget
from connectra.targets.continuous import ContinuousTarget
from connectra.targets.estimates import HeldOut, compute_difference_interval
from connectra.targets.labels import Labels
from connectra.targets.multiclass import MulticlassTarget
from connectra.workflows.supervised.atlases import AtlasCohorts
from connectra.workflows.supervised.sample import SupervisedSample, build_sample
from connectra.workflows.supervised.tables import compute_sparsity_p

FLIP_COUNT, FOLD_COUNT, PENALTY, GRAPH_GAIN = 99, 10, 1.0, 0.3
MIN_LEFT_OUT_SITES = 6
# The designs that are also run with the thirds of `score` as classes.
THREE_CLASS_DESIGNS = ("independent", "families", "unlike_sites")
# One class has larger scores on some edges, so its graphs are in fact sparser.
UNEQUAL_SPARSITY_DESIGNS = ("noisier_edges", "noisier_regions")
# The true scores without signal. Any other score's truth is its mean over the data sets.
NULL_SCORES = {"auc": 0.5, "balanced_accuracy": 0.5, "r": 0.0, "r_partial": 0.0}
Outcomes = dict[Output, float | Bounds]


def measure_classification(dataset: Dataset, seed: int) -> Outcomes:
    outcomes = _measure_target(dataset, BinaryTarget(("a", "b")), "label", seed)
    if dataset.design_name in THREE_CLASS_DESIGNS:
        table = dataset.cohort.participants
        thirds = np.array(list("abc"))[(3 * table["score"].rank(pct=True) - 1e-9).astype(int)]
        cohort = Cohort(None, dataset.cohort.correlations, table.assign(label=thirds))
        target = MulticlassTarget(tuple("abc"))
        found = _measure_target(replace(dataset, cohort=cohort), target, "label", seed)
        for output, outcome in found.items():
            outcomes[output._replace(variant=f"three classes {output.variant}".strip())] = outcome
    return outcomes


def measure_decoding(dataset: Dataset, seed: int) -> Outcomes:
    return _measure_target(dataset, ContinuousTarget(), "score", seed)


def _measure_target(dataset: Dataset, target: Target, column: str, seed: int) -> Outcomes:
    options = SupervisedOptions(
        target=column,
        groups=dataset.groups or "none",
        site="site" if "site" in dataset.cohort.participants else "none",
        harmonize=dataset.harmonize,
        adjust=" + ".join(dataset.confounds) or None,
        seed=seed,
    )
    try:
        sample = build_sample(AtlasCohorts.from_input(dataset.cohort), target, options)
    except InputError:
        return {}
    labels, confounds = sample.labels, sample.build_confounds()
    matrix = np.empty((len(labels.y), 0)) if confounds is None else confounds.matrix
    views = fit_views(sample.prepare_scans(), matrix, shrinkage=sample.shrinkage)
    response = target.build_response(labels.y)
    test = TargetTest(response, labels.groups, [labels.blocks], matrix, seed, FLIP_COUNT)
    significance = test.test_views(views.iter_unscaled())
    (atlas,) = significance.atlases
    outcomes: Outcomes = {
        Output("regions.tsv", "p_fwer"): float(atlas.region_p_fwer.min() <= LEVEL),
        Output("graph_edges.tsv", "p_fwer"): float(atlas.edge_p_fwer.min() <= LEVEL),
        Output("run.json", "graph_difference_p"): float(significance.p <= LEVEL),
    }
    outcomes |= _measure_folds(sample, views, confounds) | _measure_holdout(sample, views)
    if isinstance(target, BinaryTarget):
        balance = Output("demographics.tsv", "p")
        outcomes[balance] = measure_balance(dataset, labels.groups, seed)[balance]
    if column == "label" and dataset.design_name in UNEQUAL_SPARSITY_DESIGNS:
        outcomes.pop(Output("run.json", "sparsity_p"), None)
    return outcomes


def _measure_folds(sample: SupervisedSample, views, confounds) -> Outcomes:
    labels, target = sample.labels, sample.labels.target
    fold_count = min(FOLD_COUNT, labels.find_smallest_stratum()[0])
    indices = assign_test_folds(labels, fold_count, np.random.default_rng(sample.options.seed))
    folds = _build_folds(indices)
    if any(labels.take_rows(fold.train).find_smallest_stratum()[0] < 3 for fold in folds):
        return {}  # the product refuses these folds
    # Unlike the views, these features have not had the confounds of all scans regressed out.
    tangent, edges = views.tangent_features, sample.cohorts.first.correlations
    edges = edges[:, *np.tril_indices(edges.shape[1], -1)]
    features = {"headline": tangent, "even": edges[:, ::2], "odd": edges[:, 1::2]}
    features["motion"] = sample.cohorts.first.participants[["mean_fd"]].to_numpy(float)
    predictions, sparsity = {name: [] for name in features}, []
    for fold in folds:
        fitted = _fit_ridge_models(labels, fold, features, confounds)
        offsets = labels.compute_offsets(fold.train, fold.test)
        for name, (values, _) in fitted.items():
            predictions[name].append(values + offsets)
        scales = np.zeros(views.atlases[0]["tangent"].shape[1:])
        scales[np.tril_indices(len(scales))] = np.linalg.norm(fitted["headline"][1], axis=1)
        scales = np.maximum(scales, scales.T) / np.sqrt(2 * np.mean(scales**2))
        scores = views.atlases[0]["tangent"][fold.test].float().numpy() * scales
        sparsity.append(compute_sparsity(softmax(GRAPH_GAIN * scores, axis=-1)))
    held_out = metrics.collect_held_out(labels, folds)
    if not held_out.is_scorable or len(held_out.unit_counts) < len(target.stratum_names):
        return {}
    pooled = {name: np.concatenate(values) for name, values in predictions.items()}
    scores = {name: target.estimate_primary_metric(held_out, pooled[name]) for name in pooled}
    best = max(scores["even"], scores["odd"], key=lambda estimate: estimate.value)
    gain, nuisance_gain = (
        compute_difference_interval(scores["headline"], other, held_out)
        for other in (best, scores["motion"])
    )
    metric, first = target.primary_metric, metrics.collect_held_out(labels, folds[:1])
    outcomes = _measure_scores(target, held_out, pooled["headline"], "")
    outcomes[Output("scores.tsv", f"{metric}_difference_low")] = _covers(gain, 0)
    if "mean_fd" not in (sample.options.adjust or ""):
        outcomes[Output("run.json", "nuisance_difference_low")] = _covers(nuisance_gain, 0)
    interval = target.compute_primary_interval(first, predictions["headline"][0])
    outcomes[Output("fold_scores.tsv", f"{metric}_low")] = _covers(interval, target.chance)
    if (sites := sample.structure.sites) is not None and len(set(sites)) >= MIN_LEFT_OUT_SITES:
        folds, features = _build_folds(sites), {"headline": tangent}
        fitted = [_fit_ridge_models(labels, f, features, confounds)["headline"][0] for f in folds]
        significant = metrics.find_significant_folds(labels, folds, fitted)
        outcomes[Output("run.json", "significant_folds")] = float(bool(significant))
    p = compute_sparsity_p(sample, held_out, np.concatenate(sparsity), FLIP_COUNT)
    return outcomes | {Output("run.json", "sparsity_p"): float(p <= LEVEL)}


def _build_folds(names: np.ndarray) -> list[Fold]:
    masks = {name: names == name for name in np.unique(names)}
    return [Fold(1, n, *map(np.flatnonzero, (~m, m)), np.empty(0), 0) for n, m in masks.items()]


def _fit_ridge_models(labels: Labels, fold: Fold, features: dict, confounds) -> dict:
    """Return each model's test predictions and weights. The first is calibrated on inner folds."""
    target, train = labels.target, fold.train
    matrix = None if confounds is None else confounds.adapt_test_rows(train, fold.test)
    solver = build_confound_solver(None if matrix is None else matrix[train], len(train))
    design = np.column_stack([np.ones(len(labels.y)), *([] if matrix is None else [matrix])])
    response = target.build_response(labels.y[train])
    response, results = response - design[train] @ (solver @ response), {}
    for name, values in features.items():
        values = values - design @ (solver @ values[train])
        values /= np.sqrt(np.sum(values[train] ** 2) / len(train)) or 1
        fit = partial(_solve_ridge, values[train], response)
        weights = fit(np.ones(len(train), bool))
        if not results:
            splits = np.unique(labels.units[train], return_inverse=True)[1] % 3
            outputs = np.empty_like(response)
            for split in range(3):
                outputs[splits == split] = values[train[splits == split]] @ fit(splits != split)
            calibration = target.fit_calibration(outputs, labels.y[train])
        outputs = target.apply_calibration(values[fold.test] @ weights, calibration)
        results[name] = target.compute_predictions(outputs), weights
    return results


def _solve_ridge(features: np.ndarray, response: np.ndarray, mask: np.ndarray) -> np.ndarray:
    x, y = features[mask], response[mask]
    if x.shape[1] < len(x):
        return np.linalg.solve(x.T @ x + PENALTY * np.eye(x.shape[1]), x.T @ y)
    return x.T @ np.linalg.solve(x @ x.T + PENALTY * np.eye(len(x)), y)


def _measure_holdout(sample: SupervisedSample, views) -> Outcomes:
    labels, rows = sample.labels, np.arange(len(sample.labels.y))
    held_out = metrics.collect_held_out(labels, [Fold(1, 1, rows, rows, rows[:0], 0)])
    outputs = extract_features(views.atlases[0]["pearson"])[:, [1, 3, 4]].astype(float)
    outputs = 0.5 * outputs[:, : labels.target.output_size]
    if isinstance(labels.target, ContinuousTarget):
        if labels.sites is None:
            held_out = replace(held_out, null_predictions=np.zeros(len(rows)))
        predictions = held_out.null_predictions + outputs[:, 0]
    else:
        predictions = labels.target.compute_predictions(outputs)
        held_out = replace(
            held_out, null_predictions=labels.target.compute_predictions(0 * outputs)
        )
    return _measure_scores(labels.target, held_out, predictions, "holdout")


def _measure_scores(target: Target, held_out: HeldOut, predictions, variant: str) -> Outcomes:
    outcomes: Outcomes = {}
    truths = NULL_SCORES | {"balanced_accuracy": 1 / len(target.stratum_names), "auc_class_a": 0.5}
    for name, interval in target.compute_metrics(held_out, predictions).items():
        if name not in ("auc_class_b", "auc_class_c"):
            output = Output("scores.tsv", f"{name}_low", variant)
            outcomes[output] = (
                _covers(interval, truths[name]) if name in truths else Bounds(*interval)
            )
    return outcomes


def _covers(interval, truth: float) -> float:
    return np.nan if np.isnan(interval.low) else float(interval.low <= truth <= interval.high)
