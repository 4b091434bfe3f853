"""Selection of a cohort's scans by an expression or a Boolean mask, and of its regions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connectra.data.exclusions import ExclusionCode
from connectra.data.quality_control import ExclusionCauses
from connectra.design.columns import TABLE_TITLE
from connectra.design.expressions import evaluate_condition
from connectra.exceptions import InputError


@dataclass(frozen=True)
class RowFilter:
    """The record of one filter, for the methods paragraph.

    Attributes
    ----------
    expression : str or None
        The condition that the scans had to meet, or None for a Boolean mask.
    input_count, excluded_count : int
        The number of scans that were tested, and the number that failed.
    """

    expression: str | None
    input_count: int
    excluded_count: int


def apply_filter(
    condition: str | ArrayLike, participants: pd.DataFrame, rows: Sequence[int]
) -> tuple[ExclusionCauses, RowFilter]:
    """Return those of `rows` in `participants` that fail `condition`, and the filter's record."""
    if isinstance(condition, str):
        table = participants.iloc[rows].reset_index(drop=True)
        expression, mask = condition, evaluate_condition(condition, table, "where")
        reason = f"does not meet the condition {condition}"
    else:
        expression, mask = None, _validate_mask(condition, len(rows))
        reason = "not selected by the mask"
    if not mask.any():
        raise InputError(f"`where` selects none of the {len(rows):,} scans.", "where")
    causes = {rows[i]: (ExclusionCode.FILTERED, reason) for i in np.flatnonzero(~mask).tolist()}
    return causes, RowFilter(expression, len(rows), len(causes))


def apply_region_filter(
    condition: str, atlas: pd.DataFrame, excluded: ExclusionCauses
) -> ExclusionCauses:
    """Return the `excluded` regions, and the rows of `atlas` that fail `condition`."""
    failing = np.flatnonzero(~match_regions(condition, atlas, "keep_regions")).tolist()
    cause = ExclusionCode.FILTERED, f"does not meet the condition {condition}"
    excluded = {**excluded, **dict.fromkeys(failing, cause)}
    if (count := len(atlas) - len(excluded)) < 2:
        raise InputError(
            f"`keep_regions` leaves {count} of {len(atlas):,} regions with a signal, and a "
            "connectome needs at least 2.",
            "keep_regions",
        )
    return excluded


def match_regions(condition: str, atlas: pd.DataFrame, parameter: str) -> np.ndarray:
    """Return the mask (n_regions,) of the rows of `atlas`, at least one, that meet `condition`."""
    first, last = atlas["region"].iloc[[0, -1]]
    example = f"region in {[first, last]}"
    if not isinstance(condition, str):
        raise InputError(f'`{parameter}` must be a condition, such as "{example}".', parameter)
    table = atlas.copy()
    table.attrs = {TABLE_TITLE: "atlas"}
    mask = evaluate_condition(condition, table, parameter, example)
    if not mask.any():
        empty = atlas.columns[atlas.isna().all()]
        hint = f" The atlas has no values for {', '.join(empty)}." if len(empty) else ""
        raise InputError(
            f"`{parameter}` matches none of the {len(atlas):,} regions.{hint}", parameter
        )
    return mask


def _validate_mask(condition: ArrayLike, scan_count: int) -> np.ndarray:
    mask = np.asarray(condition)
    if mask.dtype != bool or mask.shape != (scan_count,):
        raise InputError(
            f"`where` must be an expression or {scan_count:,} Boolean values, one per scan, but it "
            f"has the type {mask.dtype} and the shape {mask.shape}.",
            "where",
        )
    if isinstance(condition, pd.Series) and not condition.index.equals(pd.RangeIndex(scan_count)):
        raise InputError(
            "The index of `where` differs from that of the cohort's participants. Compute it from "
            "cohort.participants, or pass an array in the order of the scans.",
            "where",
        )
    return mask
