"""Nested levels of groups, such as the scans of people in families."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from connectra.data.nuisance import find_family_columns, find_participant_columns, find_site_columns
from connectra.data.participant_ids import merge_labels
from connectra.exceptions import InputError

GroupLevels = dict[str, np.ndarray]  # each level's codes, (n_scans,), by name; outermost first

PERSON_LEVEL = "participant"  # the name of a level that no listed column defines


def encode_nested_levels(
    labels: Mapping[str, pd.Series], persons: np.ndarray | None
) -> GroupLevels:
    """Return codes from 0 that are unique across outer groups, for factors listed outermost first.

    A scan with a missing label shares its group only with the scans of its entry in `persons`.
    Raises `InputError` if the factors are in the wrong order or are crossed.
    """
    table = pd.DataFrame(labels)
    names, codes = list(table), [values.cat.codes.to_numpy(int) for values in labels.values()]
    for index, name in enumerate(names[1:], 1):
        if _has_local_labels(table[[names[index - 1], name]], codes[index - 1], codes[index]):
            is_known = (codes[index - 1] >= 0) & (codes[index] >= 0)
            codes[index] = np.where(is_known, _combine_codes(*codes[index - 1 : index + 1]), -1)
            if find_participant_columns(table[[name]]) and find_family_columns(
                table[names[:index]]
            ):
                persons = None  # they were read from numbers that restart in each family
    levels: GroupLevels = {}
    inner = np.arange(len(table))
    for name, level in zip(names[::-1], codes[::-1], strict=True):
        parts = [inner, np.where(level < 0, np.nan, level)]
        if persons is not None:
            is_split = _find_divided_rows(persons, level)
            if is_split.any() and (
                name == names[0] or _find_divided_rows(level, persons)[is_split].any()
            ):
                raise InputError(
                    f"`groups` must be nested, but '{name}' is crossed with the participants: one "
                    "participant's scans have several of its values, which other participants "
                    f"share. Remove '{name}' from `groups`, and add it to `adjust`.",
                    *("groups", "adjust"),
                )
            parts += [] if is_split.any() else [persons]
        levels[name] = inner = merge_labels(*parts)
    return dict(reversed(levels.items()))


def append_person_level(levels: GroupLevels, persons: np.ndarray | None) -> GroupLevels:
    """Return `levels`, followed by `persons` if they subdivide the innermost level."""
    innermost = list(levels.values())[-1]
    if (
        persons is None
        or persons.max() <= innermost.max()
        or _find_divided_rows(persons, innermost).any()
    ):
        return levels
    return levels | {PERSON_LEVEL: persons}


def _has_local_labels(table: pd.DataFrame, outer: np.ndarray, inner: np.ndarray) -> bool:
    """Return whether the `inner` labels restart in each `outer` group. `table` has both columns."""
    if not _find_divided_rows(inner, outer).any():
        return False
    outer_name, inner_name = table
    if not _find_divided_rows(outer, inner).any():
        raise InputError(
            f"`groups` lists the outermost level first, but each '{outer_name}' lies within one "
            f"'{inner_name}'. Specify {inner_name},{outer_name}.",
            "groups",
        )
    pairs = pd.DataFrame({"outer": outer, "inner": inner})[(outer >= 0) & (inner >= 0)]
    spreads = pairs.groupby("inner")["outer"].nunique()
    is_family = find_family_columns(table) == [inner_name] and not find_site_columns(table)
    # Labels that restart, such as twin 1 and 2, occur in a large fraction of the outer groups.
    if is_family or spreads.max() < pairs["outer"].nunique() / 3 or (spreads > 1).mean() < 0.25:
        raise InputError(
            f"`groups` must be nested, outermost first, but they are crossed: '{inner_name}' = "
            f"{table[inner_name].cat.categories[spreads.idxmax()]} occurs with {spreads.max():,} "
            f"values of '{outer_name}'. Correct the order or the labels, or move one column from "
            "`groups` to `adjust`.",
            *("groups", "adjust"),
        )
    return True


def _find_divided_rows(codes: np.ndarray, others: np.ndarray) -> np.ndarray:
    """Return a mask of the rows whose code occurs with several `others`. -1 is a missing code."""
    known = pd.Series(others).where((codes >= 0) & (others >= 0))
    return known.groupby(codes).transform("nunique").to_numpy() > 1


def _combine_codes(outer: np.ndarray, inner: np.ndarray) -> np.ndarray:
    return pd.factorize(outer * (inner.max() + 1) + inner)[0]
