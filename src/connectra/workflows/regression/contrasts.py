"""Each tested column's effect, as a difference between two predicted connectomes."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from msgspec.structs import replace

from connectra.connectome.fisher import extract_lower_triangle, from_fisher
from connectra.design.columns import encode_levels, parse_variable
from connectra.design.factors import evaluate_encoded_factor
from connectra.design.formula import Node, evaluate_cells, iter_column_names
from connectra.design.matrix import Design
from connectra.design.persons import is_person_indicator
from connectra.design.terms import Term
from connectra.results.schema.contrasts import Condition, ContrastSpec

_PERCENTILES = (10, 90)
# Independent values in two scans per person have 0.5; age in a short follow-up has about 0.
_MIN_WITHIN_FRACTION = 0.25


class Contrast(NamedTuple):
    """The low and the high `values`, shape (2, len(columns)), of some design `columns`."""

    columns: list[int]
    values: np.ndarray
    spec: ContrastSpec


def build_contrasts(
    design: Design, participants: pd.DataFrame, persons: np.ndarray | None = None
) -> list[Contrast]:
    """Return one contrast per tested column. The other arguments have the rows of `design`."""
    contrasts = []
    for term, columns in zip(design.spec, design.terms.values(), strict=False):
        node = next(iter(term.values()))
        if len(term) == 1 and "levels" not in node and len(columns) > 1:
            variable = next(iter_column_names(node))
            curve = _build_curve_contrast(design, columns, variable, participants, persons)
            found = [curve] * len(columns)
        else:
            factors = [_iter_parts(name, term[name], participants, persons) for name in term]
            found = [
                _combine_parts(parts, term, column, design)
                for column, parts in zip(columns, product(*factors), strict=True)
            ]
        if len(term) == 1 and "levels" in node:  # the factor's other indicators are 0 at both ends
            found = [
                Contrast(columns, np.array([0 * row, row]), contrast.spec)
                for contrast, row in zip(found, np.eye(len(columns)), strict=True)
            ]
        conditions = find_conditions(design, term)
        contrasts += [
            c._replace(spec=replace(c.spec, conditions=c.spec.conditions + conditions))
            for c in found
        ]
    return contrasts


def find_conditions(design: Design, term: Term) -> tuple[Condition, ...]:
    """Return the values of other variables at which the interactions that contain `term` are 0."""
    conditions: dict[str, Condition] = {}
    for other in sorted((t for t in design.spec if set(term) < set(t)), key=len):
        zeros = {name: _find_zero(name, other[name]) for name in other if name not in term}
        if not any(zero and conditions.get(name) == zero for name, zero in zeros.items()):
            conditions |= {n: zero for n, zero in zeros.items() if zero and n not in conditions}
    return tuple(conditions.values())


def is_within_variable(values: np.ndarray | pd.DataFrame, persons: np.ndarray | None) -> bool:
    """Return whether much of the variance of `values`, (n, k), is within `persons`."""
    if persons is None:
        return False
    table = pd.DataFrame(values, dtype=float)
    deviations = table - table.groupby(persons).transform("mean")
    return bool(deviations.var().sum() > _MIN_WITHIN_FRACTION * table.var().sum())


def compute_differences(
    contrasts: list[Contrast], tested: np.ndarray, coef: np.ndarray, mean_edges: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return each contrast's change in Fisher and in correlation space, shape (contrasts, M).

    The columns of `tested`, shape (n, p), that a contrast does not set are held at their means.
    """
    means = tested.mean(axis=0)
    delta_z, delta_r = np.zeros((2, len(contrasts), coef.shape[1]))
    for row, (columns, values, _) in enumerate(contrasts):
        shifts = (values - means[columns]) @ coef[columns]
        delta_z[row] = shifts[1] - shifts[0]
        if delta_z[row].any():
            low, high = extract_lower_triangle(from_fisher(mean_edges + shifts))
            delta_r[row] = high - low
    return delta_z, delta_r


def _find_zero(name: str, node: Node) -> Condition | None:
    """Return the value at which a coded factor is 0; None if every level has an indicator."""
    if "levels" in node:
        return Condition(name, node["levels"][0]) if node["coded_from"] else None
    centre, *others = node.get("centre", [0.0])
    value = None if others else round(centre, 12) + 0.0
    return Condition(name, value, is_mean="centre" in node)


def _iter_parts(
    name: str, node: Node, participants: pd.DataFrame, persons: np.ndarray | None
) -> Iterator[ContrastSpec | Condition]:
    """Yield the meaning of each column of a coded factor: a difference, or a single level."""
    values = evaluate_encoded_factor(name, node, participants)
    if "levels" not in node:
        for index, column in enumerate(values.T, 1):
            variable = name if values.shape[1] == 1 else f"component {index} of {name}"
            is_within = is_within_variable(column, persons)
            ends = (
                _name_ends(node, participants)
                if is_person_indicator(node)
                else _select_ends(column)
            )
            yield replace(ContrastSpec("slope", variable, *ends), is_within=is_within)
    elif node["coded_from"]:
        reference, *levels = node["levels"]
        is_within = is_within_variable(np.eye(len(levels) + 1)[values], persons)
        yield from (ContrastSpec("levels", name, reference, x, is_within=is_within) for x in levels)
    else:
        yield from (Condition(name, level) for level in node["levels"])


def _name_ends(node: Node, participants: pd.DataFrame) -> tuple[str, str, bool]:
    """Return the levels that are 0 and 1 in ``within()`` or ``between()`` of an indicator."""
    comparison = node["arguments"][0]
    operand, level = comparison["arguments"][0], comparison["arguments"][1]["value"]
    cells = evaluate_cells(operand, participants)
    others = cells[encode_levels(cells, [str(level)]) < 0].unique()
    ends = (str(others[0]) if len(others) == 1 else "the other levels"), str(level)
    low, high = ends if comparison["call"] == "Eq" else ends[::-1]
    return low, high, False


def _select_ends(values: np.ndarray) -> tuple[float, float, bool]:
    """Return the low and the high end of a slope, and whether they are percentiles."""
    low, high = np.percentile(values, _PERCENTILES).tolist()
    if low < high and len(np.unique(values)) > 2:
        return low, high, True
    return float(values.min()), float(values.max()), False


def _combine_parts(
    parts: tuple[ContrastSpec | Condition, ...], term: Term, column: int, design: Design
) -> Contrast:
    """Return the contrast of the `column` that is the product of `parts`.

    Its ends are those of the numeric factors. The percentiles of the product itself would depend
    on the share of scans in each level, and would be no difference of differences.
    """
    differences = [part for part in parts if isinstance(part, ContrastSpec)]
    first, *others = sorted(differences, key=lambda p: (not p.is_within, p.kind == "levels"))
    conditions = tuple(part for part in parts if isinstance(part, Condition))
    slopes = [
        (0.0, 1.0) if p.has_levels else (float(p.low), float(p.high))
        for p in differences
        if p.kind == "slope"
    ]
    centres = [x for node in term.values() if "levels" not in node for x in node.get("centre", [0])]
    if not slopes:
        ends = np.array([0.0, 1.0])
    elif len(slopes) == len(centres) == 1:
        ends = np.subtract(slopes[0], centres[0])
    else:
        width = math.prod(high - low for low, high in slopes)
        ends = design.matrix[:, column].mean() + np.array([-0.5, 0.5]) * width
    return Contrast(
        [column], ends[:, None], replace(first, by=tuple(others), conditions=conditions)
    )


def _build_curve_contrast(
    design: Design,
    columns: list[int],
    variable: str,
    participants: pd.DataFrame,
    persons: np.ndarray | None,
) -> Contrast:
    """Compare the rows nearest to two percentiles: a spline's columns change together."""
    values = parse_variable(participants, variable, check_codes=False).to_numpy(float)
    rows = np.abs(values[:, None] - np.percentile(values, _PERCENTILES)).argmin(axis=0)
    low, high = values[rows].tolist()
    is_within = is_within_variable(values, persons)
    spec = ContrastSpec("curve", variable, low, high, are_percentiles=True, is_within=is_within)
    return Contrast(columns, design.matrix[rows][:, columns], spec)
