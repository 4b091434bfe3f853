"""Tables of the scores of held-out predictions. The target defines the metrics."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from connectra.evaluation.splits import Fold
from connectra.targets.base import Target
from connectra.targets.estimates import HeldOut, Interval, compute_difference_interval
from connectra.targets.labels import Labels

# For each model, its predictions for the test rows of each fold.
Predictions = Mapping[str, Sequence[np.ndarray]]


def collect_held_out(labels: Labels, folds: Sequence[Fold]) -> HeldOut:
    """Return the test rows of all `folds`, concatenated in order."""
    scans = np.concatenate([fold.test for fold in folds])
    fold_indices = np.repeat(np.arange(len(folds)), [len(fold.test) for fold in folds])
    null_predictions = [
        np.array([labels.target.compute_null_prediction(labels.y[fold.train])] * len(fold.test))
        + labels.compute_offsets(fold.train, fold.test)
        for fold in folds
    ]
    return HeldOut(
        y=labels.y[scans],
        strata=labels.target.assign_strata(labels.y[scans]),
        scans=scans,
        units=labels.units[scans],
        folds=fold_indices,
        blocks=np.zeros_like(scans) if labels.blocks is None else labels.blocks[scans],
        null_predictions=np.concatenate(null_predictions),
        confounds=None if labels.confounds is None else labels.confounds[scans],
    )


def score_models(
    labels: Labels, folds: Sequence[Fold], predictions: Predictions, baselines: Sequence[str]
) -> tuple[pd.DataFrame, str]:
    """Score each model and compare it with the best baseline.

    Parameters
    ----------
    labels : Labels
        The target of every scan.
    folds : sequence of Fold
        The folds of all trials.
    predictions : mapping of str to sequence of ndarray
        For each model, its predictions for the test rows of each fold.
    baselines : sequence of str
        The models among which the best baseline is selected.

    Returns
    -------
    scores : DataFrame
        One row per model, with each metric and the bounds of its 95% confidence interval.
    best_baseline : str
        The baseline with the highest primary metric.
    """
    target, held_out = labels.target, collect_held_out(labels, folds)
    pooled = {model: np.concatenate(by_fold) for model, by_fold in predictions.items()}
    estimates = {model: target.estimate_primary_metric(held_out, pooled[model]) for model in pooled}
    best_baseline = max(baselines, key=lambda model: estimates[model].value)
    differences = {
        model: compute_difference_interval(estimate, estimates[best_baseline], held_out)
        for model, estimate in estimates.items()
    }
    return build_score_table(target, held_out, pooled, differences), best_baseline


def build_score_table(
    target: Target,
    held_out: HeldOut,
    predictions: Mapping[str, np.ndarray],
    differences: Mapping[str, Interval] | None = None,
) -> pd.DataFrame:
    """Return one row per model, with its metrics and any of `differences` in the primary one."""
    rows, primary = [], target.primary_metric
    for model, values in predictions.items():
        intervals = target.compute_metrics(held_out, values)
        if differences is not None:
            intervals[f"{primary}_difference"] = differences[model]
        row: dict[str, object] = {"model": model}
        for name, interval in intervals.items():
            row.update(zip((name, f"{name}_low", f"{name}_high"), interval, strict=True))
        row[f"{primary}_pooled"] = target.compute_pooled_metric(held_out.y, values)
        rows.append(row | {"scored_count": held_out.scored_count})
    return pd.DataFrame(rows)


def build_error_tables(
    target: Target, held_out: HeldOut, predictions: Mapping[str, np.ndarray]
) -> dict[str, pd.DataFrame]:
    """Return the tables of `Target.build_error_tables`, each stacked over the models."""
    parts: dict[str, list[pd.DataFrame]] = {}
    for model, values in predictions.items():
        for name, table in target.build_error_tables(held_out, values).items():
            table.insert(0, "model", model)
            parts.setdefault(name, []).append(table)
    return {name: pd.concat(tables, ignore_index=True) for name, tables in parts.items()}


def compare_models(
    labels: Labels,
    folds: Sequence[Fold],
    predictions: Sequence[np.ndarray],
    reference_predictions: Sequence[np.ndarray],
) -> Interval:
    """Return the paired difference of the primary metric between a model and a reference model."""
    held_out = collect_held_out(labels, folds)
    estimate, reference = (
        labels.target.estimate_primary_metric(held_out, np.concatenate(by_fold))
        for by_fold in (predictions, reference_predictions)
    )
    return compute_difference_interval(estimate, reference, held_out)


def score_folds(labels: Labels, folds: Sequence[Fold], predictions: Predictions) -> pd.DataFrame:
    """Return one row per model and fold. The metric is NaN if the fold has nothing to compare."""
    held_outs = [collect_held_out(labels, [fold]) for fold in folds]
    rows = []
    for model, by_fold in predictions.items():
        for fold, held_out, values in zip(folds, held_outs, by_fold, strict=True):
            score, low, high = labels.target.compute_primary_interval(held_out, values)
            rows.append((model, fold.trial, fold.name, score, len(fold.test), low, high))
    name = labels.target.primary_metric
    columns = ["model", "trial", "fold", name, "n", f"{name}_low", f"{name}_high"]
    return pd.DataFrame(rows, columns=columns)


def find_significant_folds(
    labels: Labels, folds: Sequence[Fold], predictions: Sequence[np.ndarray]
) -> list[str]:
    """Name the first trial's folds whose score is above chance, corrected for their number."""
    pairs = [pair for pair in zip(folds, predictions, strict=True) if pair[0].trial == 1]
    held_outs = [collect_held_out(labels, [fold]) for fold, _ in pairs]
    count = max(1, sum(held_out.is_scorable for held_out in held_outs))
    return [
        str(fold.name)
        for (fold, values), held_out in zip(pairs, held_outs, strict=True)
        if labels.target.compute_primary_interval(
            replace(held_out, comparison_count=count), values
        ).low
        > labels.target.chance
    ]
