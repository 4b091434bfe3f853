"""Reading of the target column, with checks for outliers and missing-value codes."""

import shlex

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.design.columns import describe_row, find_sentinel_codes, parse_variable, unwrap_raw
from connectra.exceptions import InputError

_MIN_OUTLIER_RATIO = 5
_MIN_INLIER_COUNT = 10


def parse_numeric_target(participants: pd.DataFrame, target: str) -> pd.Series:
    """Read `target` as `parse_variable` does. Reject codes and outliers, except in ``raw(x)``."""
    values = parse_variable(participants, target, check_codes=False)
    if pd.api.types.is_numeric_dtype(values):
        is_suspect = find_sentinel_codes(values) | _find_outliers(values.to_numpy())
        low, high = values[~is_suspect].agg(["min", "max"])
        cause = f"far outside its other values ({low:g} to {high:g})"
        _reject_cells(participants, target, values[is_suspect].map("{:.12g}".format), cause)
    return values


def check_class_codes(
    participants: pd.DataFrame, target: str, classes: pd.Series, named_levels: list[str]
) -> None:
    """Reject a code such as 999 among `classes`, except in `named_levels` and in ``raw(x)``."""
    levels = classes.dropna().astype(str)
    numbers = pd.to_numeric(levels, errors="coerce").astype(float)
    # Classes that are named by text have no range, so they count as 0.
    is_code = find_sentinel_codes(numbers.fillna(0)) & ~levels.isin(named_levels)
    if levels.nunique() == 2:  # two classes are often coded -1 and 1
        is_code &= numbers.abs() > 1
    _reject_cells(participants, target, levels[is_code], "which looks like a missing-value code")


def _find_outliers(values: np.ndarray) -> np.ndarray:
    """Return a mask of at most 5% of `values`, or three, that a gap separates from the rest.

    Among the sorted distances from the median, a gap is a ratio of neighbours above
    `_MIN_OUTLIER_RATIO` and above the ratio of the smaller neighbour to a typical distance. The
    second bound is high in a skewed or heavy-tailed distribution, where large gaps are expected.
    """
    present = values[~np.isnan(values)]
    distances = np.abs(values - np.median(present if len(present) else 0))
    ordered = np.sort(distances[distances > 0])
    quantile = 0.75 if len(present) >= 100 else 0.5  # the gaps in a small sample are larger
    start = max(_MIN_INLIER_COUNT, len(ordered) - max(3, len(present) // 20))
    for index in range(start, len(ordered)):
        inlier, outlier = ordered[index - 1 : index + 1]
        if outlier > _MIN_OUTLIER_RATIO * inlier and outlier / inlier > inlier / np.quantile(
            ordered[:index], quantile
        ):
            return distances >= outlier
    return np.zeros(len(values), dtype=bool)


def _reject_cells(participants: pd.DataFrame, target: str, cells: pd.Series, cause: str) -> None:
    if cells.empty or unwrap_raw(participants, target) != target:
        return
    rows = participants.index.get_indexer(cells.index)
    listed = [
        f"{c} for {describe_row(participants, row)}" for row, c in zip(rows, cells, strict=True)
    ]
    raise InputError(
        f"Column '{target}' has {format_truncated_list(listed, 5)}, {cause}. Correct the value or "
        f"replace it with n/a; if it is valid, set `target={shlex.quote(f'raw({target})')}`.",
        "target",
    )
