"""``within(x)`` and ``between(x)``: x minus its person's mean over the scans, and that mean."""

import copy
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd

from connectra.design.columns import match_level, parse_factor, parse_variable
from connectra.design.formula import PERSON_FUNCTIONS, Node, build_call_node
from connectra.exceptions import InputError


def iter_person_calls(nodes: Iterable[Node]) -> Iterator[Node]:
    """Yield the calls of `PERSON_FUNCTIONS` in the trees `nodes`."""
    for node in nodes:
        yield from iter_person_calls([node["of"]] if "of" in node else node.get("arguments", []))
        if node.get("call") in PERSON_FUNCTIONS:
            yield node


def fit_person_calls(
    factors: Mapping[str, Node],
    table: pd.DataFrame,
    persons: np.ndarray | None,
    references: Mapping[str, object],
) -> dict[str, list[str]]:
    """Store the codes of `persons`, (n_rows,), in the state of each call in `factors`.

    An argument that is a factor becomes the indicator of its second level. Returns the two levels
    of each such column. `references` has reference levels by case-folded column name.
    """
    coded_columns = {}
    for node in iter_person_calls(factors.values()):
        if persons is None or len(np.unique(persons)) == len(persons):
            raise InputError(
                f"{node['call']}() needs repeated scans of a person in a regression, but no person "
                "has more than one analysed scan. Specify the person column as the last of "
                "`groups`, or remove the function from the formula.",
                "groups",
            )
        node["state"]["persons"] = persons.tolist()
        if (column := node["arguments"][0].get("column")) is None:
            continue
        values, reference = (
            parse_variable(table, column, check_codes=False),
            references.get(column.casefold()),
        )
        if reference is None and not isinstance(values.dtype, pd.CategoricalDtype):
            continue
        factor = parse_factor(table, column)
        levels = list(factor.cat.categories)
        if len(levels) > 2:
            raise InputError(
                f"{node['call']}() takes numbers or a factor with two levels, but '{column}' has "
                f"{len(levels)} levels. Write one term for each level but the first, such as "
                f"{node['call']}({column} == '{levels[1]}')."
            )
        if reference is not None and match_level(factor, reference) != levels[0]:
            levels.reverse()
        node["arguments"] = [build_call_node("Eq", [node["arguments"][0], {"value": levels[-1]}])]
        coded_columns[column] = levels
    return coded_columns


def is_person_indicator(node: Node) -> bool:
    """Return whether `node` is ``within()`` or ``between()`` of one level of a factor."""
    is_call = node.get("call") in PERSON_FUNCTIONS
    return is_call and node["arguments"][0].get("call") in ("Eq", "NotEq")


def remove_person_codes(spec: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Return a copy of a design's `spec` without the fitted scans' persons, for new rows."""
    spec = copy.deepcopy(spec)
    for node in iter_person_calls(node for term in spec for node in term.values()):
        node["state"].clear()
    return spec
