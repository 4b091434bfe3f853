"""`decode`: prediction of a continuous trait."""

from pathlib import Path
from typing import Any

import pandas as pd
from msgspec.structs import replace

from connectra._utils.device import resolve_device
from connectra._utils.text import format_truncated_list
from connectra.design.columns import unwrap_raw
from connectra.design.target_columns import parse_numeric_target
from connectra.evaluation.baselines import VALUE_BASELINES
from connectra.evaluation.splits import Labels
from connectra.exceptions import InputError
from connectra.results.schema.supervised import SupervisedOptions
from connectra.targets.continuous import ContinuousTarget
from connectra.workflows.result import DecodingResult
from connectra.workflows.supervised.atlases import AtlasCohorts, Cohorts
from connectra.workflows.supervised.holdout import prepare_holdout
from connectra.workflows.supervised.sample import build_sample
from connectra.workflows.supervised.workflow import Execution, Task, evaluate_models


def decode(
    cohort: Cohorts,
    target: str,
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
    max_epochs: int | None = None,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    device: str | None = None,
    checkpoints: Path | str | None = None,
    progress: bool = False,
) -> DecodingResult:
    """Evaluate BrainGNN and four baselines on a continuous trait, such as age or a symptom score.

    Site and scan length are removed from every model's features, and scans are compared within a
    site.

    Parameters
    ----------
    cohort : Cohort, or a list or dict of Cohort
        The scans and their participants table. Several cohorts are atlases of the same scans.
    target : str
        The numeric column to predict. A value far outside the others is an error, unless the column
        is written as ``"raw(age)"``.
    holdout : str, optional
        A condition, such as ``"release == 'Validation'"``. Every model is trained on the other
        scans and scored once on these. `folds` of the other scans then fit the residual correction.
    architecture, groups, site, harmonize, leave_out, adjust, folds, trials, validation_size
        As for `classify`.
    max_epochs, seed, jobs, scheduler, device, checkpoints, progress
        As for `classify`.

    Returns
    -------
    DecodingResult
        The tables `scores`, `fold_scores`, `predictions`, `regions`, `graph_edges` and `sparsity`,
        the held-out graphs (n_scans, n_regions, n_regions) in ``arrays["connectivity"]``, and a
        `model` trained on all scans outside `holdout`. Predictions, residuals and `mae` are in the
        unit of `target`.
    """
    options = SupervisedOptions(
        target=target,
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
        max_epochs=max_epochs,
        seed=seed,
        device=str(resolve_device(device)),
    )
    cohorts = AtlasCohorts.from_input(cohort).align_scans()
    options = replace(options, target=unwrap_raw(cohorts.first.participants, target))
    cohorts = prepare_holdout(cohorts, options)
    values = parse_numeric_target(cohorts.first.participants, target)
    _check_continuous(values.dropna(), options.target)
    task = Task(DecodingResult, VALUE_BASELINES, _summarize_values, corrects_residuals=True)
    sample = build_sample(cohorts, ContinuousTarget(), options)
    return evaluate_models(task, sample, Execution(jobs, scheduler, checkpoints, progress))


def _check_continuous(values: pd.Series, column: str) -> None:
    levels = sorted(map(str, values.unique()))
    if len(levels) < 2:
        content = f"is constant ({levels[0]})" if levels else "has no value"
        raise InputError(f"Column '{column}' {content}. Set `target` to another.", "target")
    if len(levels) == 2 or not pd.api.types.is_numeric_dtype(values):
        raise InputError(
            f"Column '{column}' holds classes ({format_truncated_list(levels)}). Use classify, or "
            "set `target` to a numeric column with three or more values.",
            "target",
        )


def _summarize_values(labels: Labels) -> dict[str, Any]:
    y = labels.y
    return {"mean": y.mean(), "sd": y.std(ddof=1), "minimum": y.min(), "maximum": y.max()}
