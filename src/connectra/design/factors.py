"""The encoding of each factor of a formula: as numbers, or as levels in a fixed order."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.design.columns import (
    encode_levels,
    find_column,
    match_level,
    parse_variable,
    quote_name,
)
from connectra.design.formula import (
    Node,
    evaluate_cells,
    evaluate_factor,
    evaluate_numeric,
    iter_column_names,
)
from connectra.design.persons import fit_person_calls
from connectra.exceptions import InputError

# Both patterns are searched in a heading's lower-case words, joined by spaces.
_CATEGORY_HEADING = re.compile(
    r"\b(site|scanner|hospital|clinic|cent(er|re)|batch|group|family|race|ethnicity|diagnosis|"
    r"category|type|version|module)(id|code|no|num)?\b|\b(id|code)$"
)
_QUANTITY_HEADING = re.compile(
    r"\b(ages?|years|yrs|months|days|weeks|hours|minutes|duration|onset|edu|educ|education|"
    r"(f|fs|v|p|nv)?iq|scores?|scaled|total|sum|count|percent|percentile|severity|dose|mg|"
    r"weight|height|bmi|volumes?|frames|length|timepoints|ageat\w+|symptoms?|rating|accuracy|"
    r"errors|anxiety|depression|memory|sleep|"
    r"ados|adi|srs|scq|aq|mmse|moca|panss|bdi|bai|hamd|madrs|phq|gad|stai|updrs|wisc|wais)\b"
    r"|\b(n|num|number) "
)
# Under an unknown heading, whole numbers may be codes only within both limits.
_MIN_ROWS_PER_CODE = 3
_MAX_CODE_COUNT = 40


def fit_factors(
    factors: dict[str, Node],
    table: pd.DataFrame,
    ids: list[str],
    reference: Mapping[str, object],
    persons: np.ndarray | None = None,
) -> tuple[dict[str, Node], list[str]]:
    """Decide which factors are categorical, and fix their levels with the reference level first.

    Parameters
    ----------
    factors : dict of str to dict
        The parsed expression trees, by name.
    table : pandas.DataFrame
        The rows that have every value.
    ids : list of str
        The ID of each row.
    reference : mapping of str to object
        Reference levels by column name. A numeric column named here is categorical.
    persons : ndarray of shape (n_rows,), optional
        Each row's person, for ``within()`` and ``between()``.

    Returns
    -------
    factors : dict of str to dict
        The trees, with ``"levels"`` in the categorical ones.
    notes : list of str
        One note per factor that has a level with a single row.
    """
    references = {str(find_column(table, name).name).casefold(): v for name, v in reference.items()}
    unused_references, fitted, notes = set(references), dict(factors), []
    for column, levels in fit_person_calls(factors, table, persons, references).items():
        unused_references.discard(column.casefold())
        notes.append(
            f"In within() and between(), {column} is 0 for {levels[0]} and 1 for {levels[-1]}."
        )
    for name, node in factors.items():
        column = next(iter_column_names(node)).casefold()
        is_bare_column = set(node) == {"column"}
        if is_bare_column and (column in references or _is_categorical(table, node["column"])):
            node = {"of": node}
        if "of" not in node:
            continue
        unused_references.discard(column)
        with _translate_errors(name):
            factor = evaluate_factor(node["of"], table)
        labels = _resolve_labels(factor, node.get("labels", []))
        levels = _order_levels(factor, labels, node, references.get(column))
        fitted[name] = {"of": node["of"], "levels": [labels[level] for level in levels]}
        if "labels" in node:
            fitted[name]["cell_values"] = levels
        singleton_rows = np.flatnonzero(~factor.duplicated(keep=False))
        if singletons := [f"{ids[row]} ({factor.iloc[row]})" for row in singleton_rows]:
            notes.append(
                f"These scans are alone in their level of {name}, so they do not affect the "
                f"other estimates: {format_truncated_list(singletons, 10)}."
            )
    if unused_references:
        raise InputError(
            f"`reference` names '{min(unused_references)}', which is not a factor in the formulas.",
            "reference",
        )
    return fitted, notes


def evaluate_encoded_factor(name: str, node: Node, table: pd.DataFrame) -> np.ndarray:
    """Return a fitted factor's level indices (n_rows,), or its values (n_rows, n_columns)."""
    with _translate_errors(name):
        if "of" not in node:
            return evaluate_numeric(node, table)
        cells = evaluate_cells(node["of"], table)
    levels = node.get("cell_values") or node["levels"]
    codes = encode_levels(cells, levels)
    if (codes < 0).any():
        raise InputError(
            f"The model has not seen the level '{cells.iloc[np.argmin(codes)]}' of {name}. "
            f"Its levels are: {format_truncated_list(levels, 30)}."
        )
    return codes


@contextmanager
def _translate_errors(name: str) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except (ValueError, TypeError, LookupError, ArithmeticError) as error:
        raise InputError(f"Cannot compute the term '{name}': {error}") from None


def _resolve_labels(factor: pd.Series, pairs: list[list]) -> dict[str, str]:
    """Map each level to its display name, given (value, display name) `pairs`."""
    levels = list(factor.cat.categories)
    codes = encode_levels(pd.Series([value for value, _ in pairs], dtype=object), levels)
    given = {levels[code]: name for code, (_, name) in zip(codes, pairs, strict=True) if code >= 0}
    # A codebook may cover levels that these rows lack; with a level unlabelled, that is a typo.
    if len(given) < len(levels):
        for value, _ in pairs:
            match_level(factor, value)
    labels = {level: given.get(level, level) for level in levels}
    has_duplicates = given and len({name.casefold() for name in labels.values()}) < len(levels)
    if has_duplicates or len(given) < np.count_nonzero(codes >= 0):
        raise InputError(f"The labels of '{factor.name}' must give each level one distinct name.")
    return labels


def _order_levels(
    factor: pd.Series, labels: dict[str, str], node: Node, reference: object
) -> list[str]:
    def find_level(value: object) -> str:
        (index,) = encode_levels(pd.Series([value], dtype=object), list(labels.values()))
        return list(labels)[index] if index >= 0 else match_level(factor, value)

    levels = list(factor.cat.categories)
    if len(levels) < 2:
        raise InputError(
            f"'{factor.name}' is constant: every scan has '{levels[0]}'. "
            "Remove it from the formula."
        )
    ordered = [find_level(level) for level in node.get("order", [])]
    if "order" in node and sorted(ordered) != sorted(levels):
        raise InputError(
            f"levels={node['order']} must list each value of column '{factor.name}' once: "
            f"{format_truncated_list(levels, 30)}."
        )
    first = {find_level(value) for value in (reference, node.get("reference")) if value is not None}
    if len(first) > 1:
        raise InputError(
            f"`reference` and the formula give '{factor.name}' different reference levels: "
            f"'{reference}' and '{node['reference']}'. Remove one.",
            "reference",
        )
    return list(dict.fromkeys([*first, *ordered, *levels]))


def _is_categorical(table: pd.DataFrame, column: str) -> bool:
    """Return whether `column` is a factor. Raise `InputError` if its integers could be codes."""
    values = parse_variable(table, column)
    if isinstance(values.dtype, pd.CategoricalDtype):
        return True
    distinct = np.unique(values)
    if len(distinct) < 3 or (distinct % 1).any():
        return False
    heading = " ".join(re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+", column)).lower()
    is_repeated = len(distinct) <= min(_MAX_CODE_COUNT, len(values) / _MIN_ROWS_PER_CODE)
    if _CATEGORY_HEADING.search(heading) or (is_repeated and not _QUANTITY_HEADING.search(heading)):
        name = quote_name(column)
        raise InputError(
            f"Column '{column}' contains whole numbers "
            f"({format_truncated_list([int(value) for value in distinct], 6)}) that could be "
            f"codes or quantities. Write C({name}) for categories, or I({name}) for a slope."
        )
    return False
