"""`classify`: prediction of a categorical trait."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from connectra._utils.device import resolve_device
from connectra._utils.text import format_truncated_list
from connectra.data.exclusions import ExclusionCode
from connectra.design.columns import match_level, parse_factor, unwrap_raw
from connectra.design.target_columns import check_class_codes
from connectra.evaluation.baselines import CLASS_BASELINES
from connectra.evaluation.splits import MIN_TRAINING_UNITS, Labels
from connectra.exceptions import InputError
from connectra.results.schema.supervised import ClassificationOptions
from connectra.targets.binary import BinaryTarget
from connectra.targets.multiclass import MulticlassTarget
from connectra.workflows.result import ClassificationResult
from connectra.workflows.supervised.atlases import AtlasCohorts, Cohorts
from connectra.workflows.supervised.holdout import find_held_out_scans, prepare_holdout
from connectra.workflows.supervised.sample import build_sample
from connectra.workflows.supervised.workflow import Execution, Task, evaluate_models

MAX_CLASSES = 30


def classify(
    cohort: Cohorts,
    target: str,
    positive: object = None,
    negative: object = None,
    *,
    architecture: str = "regional",
    groups: str | None = None,
    site: str | None = None,
    harmonize: str | None = None,
    leave_out: str | None = None,
    holdout: str | None = None,
    adjust: str | None = None,
    folds: int = 10,
    trials: int = 1,
    validation_size: int | None = None,
    train_per_class: int | None = None,
    max_epochs: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    checkpoints: Path | str | None = None,
    progress: bool = False,
) -> ClassificationResult:
    """Evaluate BrainGNN and four baselines on two or more classes of scans.

    Site and scan length are removed from every model's features, and scans are compared within a
    site.

    Parameters
    ----------
    cohort : Cohort, or a list or dict of Cohort
        The scans and their participants table. Several cohorts are atlases of the same scans, named
        by the dict's keys or by their files.
    target : str
        The column that holds the classes. A class such as 999 is an error, unless `positive` or
        `negative` names it or the column is written as ``"raw(group)"``.
    positive : str or number, optional
        The value of `target` for the positive one of two classes. Without it, every value of a
        `target` that has three or more is a class.
    negative : str or number, optional
        The value for the negative class. Required with `positive` if there are other values.
    architecture : {"regional", "paper"}
        The BrainGNN architecture. "paper" requires time series.
    groups : str, optional
        The column that identifies dependent scans, which stay in one fold, or "none". By default
        the scans of one person are a group.
    site : str, optional
        The column that identifies the site, or "none". By default it is found by its heading.
    harmonize : str, optional
        A column of sites whose effects ComBat removes, fitted inside each training set.
    leave_out : str, optional
        A column whose values define the folds, in place of `folds`.
    holdout : str, optional
        A condition, such as ``"release == 'Validation'"``. Every model is trained on the other
        scans and scored once on these, in place of cross-validation.
    adjust : str, optional
        A formula of further confounds, which are regressed out inside each fold.
    folds, trials : int
        The number of stratified folds, and of repetitions with new folds.
    validation_size : int, optional
        The number of training scans reserved for calibration and early stopping.
    train_per_class : int, optional
        The number of scans of each class on which a fold trains. By default, all.
    max_epochs : int, optional
        The maximum number of passes over the training scans.
    seed : int
        The seed of all random draws.
    jobs : int, optional
        The number of cores to use. By default, all.
    scheduler : str, optional
        The address of a Dask scheduler on which to run the folds.
    device : {"cpu", "cuda"}, optional
        By default "cpu".
    checkpoints : path, optional
        A directory in which to store finished folds, so that a restart skips them.
    progress : bool
        Whether to show progress bars.

    Returns
    -------
    ClassificationResult
        The tables `scores`, `fold_scores`, `predictions`, `confusion`, `regions`, `graph_edges` and
        `sparsity`, the held-out graphs (n_scans, n_regions, n_regions) in
        ``arrays["connectivity"]``, and a `model` trained on all scans outside `holdout`.
    """
    options = ClassificationOptions(
        target=target,
        positive=None,
        negative=None,
        architecture=architecture,
        groups=groups,
        site=site,
        harmonize=harmonize,
        leave_out=leave_out,
        holdout=holdout,
        adjust=adjust,
        folds=folds,
        trials=trials,
        validation_size=validation_size,
        train_per_class=train_per_class,
        max_epochs=max_epochs,
        seed=seed,
        device=str(resolve_device(device)),
    )
    cohorts = AtlasCohorts.from_input(cohort).align_scans()
    options = replace(options, target=unwrap_raw(cohorts.first.participants, target))
    cohorts = prepare_holdout(cohorts, options)
    values = parse_factor(cohorts.first.participants, target)
    if negative is None:
        named = [] if positive is None else [match_level(values, positive)]
        check_class_codes(cohorts.first.participants, target, values, named)
    training_values = values[~find_held_out_scans(cohorts.first, holdout)]
    classes = _select_classes(training_values, options.target, positive, negative)
    cohorts = cohorts.exclude_rows(
        _list_unused_levels(values, training_values, options.target, classes),
        ExclusionCode.UNUSED_LEVEL,
    )
    if len(classes) == 2:
        options = replace(options, negative=classes[0], positive=classes[1])
    class_target = BinaryTarget(classes) if len(classes) == 2 else MulticlassTarget(classes)
    task = Task(ClassificationResult, CLASS_BASELINES, _count_classes, corrects_residuals=False)
    sample = build_sample(cohorts, class_target, options)
    return evaluate_models(task, sample, Execution(jobs, scheduler, checkpoints, progress))


def _select_classes(
    values: pd.Series, column: str, positive: object, negative: object
) -> tuple[Any, ...]:
    """Return the classes among the factor `values`, in the table's spellings; negative first."""
    levels = list(values.cat.remove_unused_categories().cat.categories)
    description = (
        f"Column '{column}' has {len(levels)} values ({format_truncated_list(levels, 10)})"
    )
    if len(levels) < 2:
        content = f"one class only, '{levels[0]}'," if levels else "no value"
        raise InputError(
            f"Column '{column}' has {content} among the {len(values)} scans for training. Set "
            "`target` to a column with two or more classes, and check that they have scans.",
            "target",
        )
    if positive is None:
        if len(levels) == 2 or negative is not None:
            raise InputError(f"{description}. Set `positive` to the positive class.", "positive")
        if len(levels) > min(MAX_CLASSES, len(values) / MIN_TRAINING_UNITS):
            raise InputError(
                f"{description}, too many to be classes. For a continuous `target`, use decode.",
                "target",
            )
        return tuple(levels)
    positive = match_level(values, positive)
    if negative is not None:
        negative = match_level(values, negative)
    elif len(levels) == 2:
        negative = next(level for level in levels if level != positive)
    else:
        raise InputError(
            f"{description}. Set `negative` to the one to compare with '{positive}', or omit "
            "`positive` to use them all.",
            *("negative", "positive"),
        )
    if negative == positive:
        raise InputError(
            f"`positive` and `negative` are both '{positive}'. Give two different classes.",
            *("positive", "negative"),
        )
    return negative, positive


def _list_unused_levels(
    values: pd.Series, training_values: pd.Series, column: str, classes: tuple[Any, ...]
) -> dict[int, str]:
    """Return the reason for excluding each scan whose value is none of `classes`, by row."""
    reasons, training_levels = {}, set(training_values)
    for row, level in enumerate(values):
        if pd.notna(level) and level not in classes:
            cause = "" if level in training_levels else ", which no training scan has"
            reasons[row] = f"{column} is {level}{cause}"
    return reasons


def _count_classes(labels: Labels) -> dict[str, Any]:
    names, counts = labels.target.stratum_names, np.bincount(labels.y).tolist()
    if len(names) > 2:
        return {"class_counts": dict(zip(names, counts, strict=True))}
    keys = ("negative", "positive", "n_negative", "n_positive")
    return dict(zip(keys, [*names, *counts], strict=True))
