"""Selection of a cohort's rows by an expression or a Boolean mask."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connectra.data.exclusions import ExclusionCode
from connectra.data.quality_control import ExclusionCauses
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
