"""`classify`: prediction of a categorical trait."""

from typing import Any

import numpy as np
import pandas as pd
from msgspec.structs import replace

from connectra._utils.device import resolve_device
from connectra._utils.option_structs import expose_options
from connectra._utils.text import format_truncated_list
from connectra.data.exclusions import ExclusionCode
from connectra.design.columns import match_level, parse_factor, unwrap_raw
from connectra.design.target_columns import check_class_codes
from connectra.evaluation.splits import MIN_TRAINING_UNITS
from connectra.exceptions import InputError
from connectra.options import ClassificationOptions, Execution
from connectra.targets.binary import BinaryTarget
from connectra.targets.labels import Labels
from connectra.targets.multiclass import MulticlassTarget
from connectra.workflows.result import ClassificationResult
from connectra.workflows.supervised.atlases import AtlasCohorts, Cohorts
from connectra.workflows.supervised.holdout import find_held_out_scans, prepare_holdout
from connectra.workflows.supervised.sample import build_sample
from connectra.workflows.supervised.workflow import SupervisedTask, evaluate_models

MAX_CLASSES = 30


@expose_options("target", "positive", "negative")
def classify(
    cohort: Cohorts, *, options: ClassificationOptions, execution: Execution
) -> ClassificationResult:
    """Evaluate BrainGNN and the baselines on two or more classes of scans.

    Site and scan length are removed from every model's features, and scans are compared within a
    site.

    Parameters
    ----------
    cohort : Cohort, or a list or dict of Cohort
        The scans and their participants table. Several cohorts are atlases of the same scans, named
        by the dict's keys or by their files.

    Returns
    -------
    ClassificationResult
        The tables `scores`, `fold_scores`, `predictions`, `confusion`, `regions`, `graph_edges` and
        `sparsity`, the held-out graphs (n_scans, n_regions, n_regions) in
        ``arrays["connectivity"]``, and a `model` trained on all scans outside `holdout`.
    """
    target, positive, negative = options.target, options.positive, options.negative
    cohorts = AtlasCohorts.from_input(cohort).align_scans()
    options = replace(
        options,
        target=unwrap_raw(cohorts.first.participants, target),
        positive=None,
        device=str(resolve_device(options.device)),
    )
    cohorts = prepare_holdout(cohorts, options)
    values = parse_factor(cohorts.first.participants, target)
    if negative is None:
        named = [] if positive is None else [match_level(values, positive)]
        check_class_codes(cohorts.first.participants, target, values, named)
    training_values = values[~find_held_out_scans(cohorts.first, options.holdout)]
    classes = _select_classes(training_values, options.target, positive, negative)
    cohorts = cohorts.exclude_rows(
        _list_unused_levels(values, training_values, options.target, classes),
        ExclusionCode.UNUSED_LEVEL,
    )
    if len(classes) == 2:
        options = replace(options, negative=classes[0], positive=classes[1])
    class_target = BinaryTarget(classes) if len(classes) == 2 else MulticlassTarget(classes)
    task = SupervisedTask(ClassificationResult, _count_classes, corrects_residuals=False)
    sample = build_sample(cohorts, class_target, options)
    return evaluate_models(task, sample, execution)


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
            f"`positive` and `negative` are both '{positive}'. Specify two classes.",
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
