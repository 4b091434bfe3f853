"""The scores of a saved model on new scans whose target is known."""

from dataclasses import dataclass, field
from functools import partial
from itertools import takewhile

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.data.cohort import Cohort
from connectra.data.groups import list_group_columns
from connectra.data.sites import NO_SITE, SiteColumns
from connectra.data.structure import resolve_structure
from connectra.design.columns import (
    encode_levels,
    find_column,
    has_column,
    is_missing,
)
from connectra.design.target_columns import parse_numeric_target
from connectra.evaluation.metrics import build_error_tables, build_score_table
from connectra.evaluation.residuals import build_residual_columns
from connectra.evaluation.splits import name_error_reference
from connectra.exceptions import InputError
from connectra.results.schema.supervised import PredictionOptions, ScoringFindings
from connectra.targets.base import Target
from connectra.targets.estimates import HeldOut
from connectra.workflows.supervised.blocks import drop_column, find_validation_blocks
from connectra.workflows.supervised.holdout import select_rows
from connectra.workflows.supervised.saved_model import (
    ModelConfig,
    build_new_covariates,
    get_offsets,
    match_sites,
)


@dataclass
class Validation:
    """What a known target adds to a `predict` result. Every part is empty without one.

    Attributes
    ----------
    columns : DataFrame
        Further columns of the predictions, indexed by the rows whose target is known.
    tables : dict of str to DataFrame
    findings : ScoringFindings or None
        None unless the model was scored.
    notes : list of str
    """

    columns: pd.DataFrame = field(default_factory=pd.DataFrame)
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    findings: ScoringFindings | None = None
    notes: list[str] = field(default_factory=list)


def validate_predictions(
    cohort: Cohort,
    config: ModelConfig,
    target: Target,
    options: PredictionOptions,
    predictions: np.ndarray,
    confounds: np.ndarray,
    is_training: np.ndarray,
) -> Validation:
    """Score `predictions` if the participants table has the target, except where `is_training`.

    The predictions do not depend on the target, so a target that cannot be scored is reported in a
    note. It is an error only if `options` names it.
    """
    validation, table = Validation(), cohort.participants
    if is_training.any():
        validation.notes.append(
            f"{is_training.sum():,} of these scans match training scans or participants, so their "
            "predictions overstate the model's accuracy. They are not scored."
        )
    column = options.target or _keep_if_present(table, config.target_column)
    if column is None:
        return validation
    try:
        has_value, y = _read_target(table, column, config)
        _list_unscored_scans(validation, cohort, column, has_value, is_training)
        is_known, y = has_value & ~is_training, y[~is_training[has_value]]
        columns = target.build_observed_columns(y)
        if config.residual_correction is not None:
            correction = np.array(config.residual_correction)
            arguments = confounds[is_known], predictions[is_known], correction
            columns |= build_residual_columns(y, *arguments)
        validation.columns = pd.DataFrame(columns, np.flatnonzero(is_known))
        if len(np.unique(y)) < 2:
            raise InputError(
                f"A score needs scans outside the training set with two or more values of "
                f"'{column}' that the model knows, and these scans have {len(np.unique(y))}."
            )
        known = select_rows(cohort, is_known)
        _score_scans(validation, known, column, config, target, options, y, predictions[is_known])
    except InputError as error:
        if options.target or options.groups:
            raise
        reason = str(error).replace("`", "")
        validation.notes.append(f"The model was not scored. {reason}")
    # Integer codes stay integers beside the missing values of the other scans.
    integers = validation.columns.select_dtypes("integer")
    validation.columns = validation.columns.astype(dict.fromkeys(integers, "Int64"))
    return validation


def _keep_if_present(table: pd.DataFrame, column: str | None) -> str | None:
    """Return an option of the training run if it applies to `table`."""
    if column is not None and (column.casefold() == NO_SITE or has_column(table, column)):
        return column
    return None


def _read_target(
    table: pd.DataFrame, column: str, config: ModelConfig
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mask (n_scans,) of the scans with a usable value, and their encoded values."""
    if "classes" in config.target:
        codes = encode_levels(find_column(table, column), config.target["classes"])
        return codes >= 0, codes[codes >= 0]
    values = parse_numeric_target(table, column)
    if not pd.api.types.is_numeric_dtype(values):
        raise InputError(f"Column '{column}' contains text, and the model predicts a number.")
    return values.notna().to_numpy(), values.dropna().to_numpy()


def _list_unscored_scans(
    validation: Validation,
    cohort: Cohort,
    column: str,
    has_value: np.ndarray,
    is_training: np.ndarray,
) -> None:
    values = find_column(cohort.participants, column)
    is_unseen = ~has_value & ~is_missing(values).to_numpy()
    unscored = {
        "participant_id": cohort.ids,
        "value": values.astype(str).where(is_unseen),
        "reason": np.select(
            [is_unseen, is_training],
            ["the model never saw this class", "used for training"],
            f"{column} is missing",
        ),
    }
    is_unscored = ~has_value | is_training
    validation.tables["unscored"] = pd.DataFrame(unscored)[is_unscored].reset_index(drop=True)
    if is_unseen.any():
        classes = format_truncated_list(sorted(set(values[is_unseen].astype(str))))
        ids = format_truncated_list(np.array(cohort.ids)[is_unseen].tolist())
        validation.notes.append(
            f"{is_unseen.sum():,} scans ({ids}) have a class that the model never saw ({classes}). "
            "They are not scored, and unscored.tsv lists them."
        )


def _score_scans(
    validation: Validation,
    cohort: Cohort,
    column: str,
    config: ModelConfig,
    target: Target,
    options: PredictionOptions,
    y: np.ndarray,
    predictions: np.ndarray,
) -> None:
    """Add the scores of `cohort`, whose scans all have a usable target, to `validation`."""
    table, rows = cohort.participants, np.arange(len(y))
    group_column = options.groups or _keep_if_present(table, config.groups_option)
    if group_column is None:  # the outer levels of nested groups, as far as the table has them
        names = list_group_columns(config.groups_option, table)
        group_column = ",".join(takewhile(partial(has_column, table), names)) or None
    site = _keep_if_present(table, config.site_option)
    harmonize = _keep_if_present(table, config.harmonized_column)
    site_columns = SiteColumns.from_table(drop_column(table, column), site, harmonize)
    structure = resolve_structure(cohort, group_column, site_columns)
    groups = structure.groups
    validation.notes += structure.notes
    blocks = find_validation_blocks(cohort, structure, target.build_response(y), column, site)
    held_out = HeldOut(
        y=y,
        strata=target.assign_strata(y),
        scans=rows,
        units=rows if groups is None else groups,
        folds=np.zeros_like(rows),
        blocks=blocks.codes,
        null_predictions=np.array([config.null_prediction] * len(y)) + get_offsets(table, config),
        confounds=build_new_covariates(table, config) if config.design_spec else None,
    )
    if not held_out.is_scorable:
        raise InputError(
            f"Too few participants with distinct values of '{column}' share a site and a length."
        )
    if np.ptp(blocks.codes):
        validation.columns["block"] = blocks.codes
    by_model = {"braingnn": predictions}
    validation.tables["scores"] = build_score_table(target, held_out, by_model)
    validation.tables |= build_error_tables(target, held_out, by_model)
    validation.findings = ScoringFindings(
        target=column,
        classes=config.target.get("classes", []),
        architecture=config.network["settings"]["architecture"],
        scan_count=len(y),
        groups=None if groups is None else len(np.unique(groups)),
        group_column=group_column,
        adjusted=[":".join(term) for term in config.design_spec],
        site_column=blocks.site_column,
        length_bin_count=blocks.length_bin_count,
        error_reference=name_error_reference(
            pd.Series(match_sites(table, config), rows).isin(config.site_offsets).to_numpy()
        ),
    )
