"""`decode`: prediction of a continuous trait."""

from typing import Any

import pandas as pd
from msgspec.structs import replace

from connectra._utils.device import resolve_device
from connectra._utils.option_structs import expose_options
from connectra._utils.text import format_truncated_list
from connectra.design.columns import unwrap_raw
from connectra.design.target_columns import parse_numeric_target
from connectra.exceptions import InputError
from connectra.options import Execution, SupervisedOptions
from connectra.targets.continuous import ContinuousTarget
from connectra.targets.labels import Labels
from connectra.workflows.result import DecodingResult
from connectra.workflows.supervised.atlases import AtlasCohorts, Cohorts
from connectra.workflows.supervised.holdout import prepare_holdout
from connectra.workflows.supervised.sample import build_sample
from connectra.workflows.supervised.workflow import SupervisedTask, evaluate_models


@expose_options("target")
def decode(cohort: Cohorts, *, options: SupervisedOptions, execution: Execution) -> DecodingResult:
    """Evaluate BrainGNN and the baselines on a continuous trait, such as age or a symptom score.

    Site and scan length are removed from every model's features, and scans are compared within a
    site.

    Parameters
    ----------
    cohort : Cohort, or a list or dict of Cohort
        The scans and their participants table. Several cohorts are atlases of the same scans.

    Returns
    -------
    DecodingResult
        The tables `scores`, `fold_scores`, `predictions`, `regions`, `graph_edges` and `sparsity`,
        the held-out graphs (n_scans, n_regions, n_regions) in ``arrays["connectivity"]``, and a
        `model` trained on all scans outside `holdout`. Predictions, residuals and `mae` are in the
        unit of `target`.
    """
    target, options = options.target, replace(options, device=str(resolve_device(options.device)))
    cohorts = AtlasCohorts.from_input(cohort).align_scans()
    options = replace(options, target=unwrap_raw(cohorts.first.participants, target))
    cohorts = prepare_holdout(cohorts, options)
    values = parse_numeric_target(cohorts.first.participants, target)
    _check_continuous(values.dropna(), options.target)
    task = SupervisedTask(DecodingResult, _summarize_values, corrects_residuals=True)
    sample = build_sample(cohorts, ContinuousTarget(), options)
    return evaluate_models(task, sample, execution)


def _check_continuous(values: pd.Series, column: str) -> None:
    levels = sorted(map(str, values.unique()))
    if len(levels) < 2:
        content = f"is constant ({levels[0]})" if levels else "has no value"
        raise InputError(f"Column '{column}' {content}. Set `target` to another.", "target")
    if len(levels) == 2 or not pd.api.types.is_numeric_dtype(values):
        raise InputError(
            f"Column '{column}' contains classes ({format_truncated_list(levels)}). Use classify, "
            "or set `target` to a numeric column with three or more values.",
            "target",
        )


def _summarize_values(labels: Labels) -> dict[str, Any]:
    y = labels.y
    return {"mean": y.mean(), "sd": y.std(ddof=1), "minimum": y.min(), "maximum": y.max()}
