"""Each tested column's effect, as a difference between two predicted connectomes."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from connectra.connectome.fisher import extract_lower_triangle, from_fisher
from connectra.design.columns import parse_variable
from connectra.design.formula import evaluate_numeric, iter_column_names
from connectra.design.matrix import Design
from connectra.design.terms import Term
from connectra.results.schema.regression import ContrastSpec

_PERCENTILES = (10, 90)


class Contrast(NamedTuple):
    """The low and the high `values`, shape (2, len(columns)), of some design `columns`."""

    columns: list[int]
    values: np.ndarray
    spec: ContrastSpec


def build_contrasts(design: Design, participants: pd.DataFrame) -> list[Contrast]:
    """Return one contrast per tested column. `participants` has the rows of the design."""
    contrasts = []
    for term, columns in zip(design.spec, design.terms.values(), strict=False):
        name, node = next(iter(term.items()))
        if len(term) == 1 and "levels" in node:
            reference, *levels = node["levels"]
            for level, row in zip(levels, np.eye(len(columns)), strict=True):
                spec = ContrastSpec("levels", name, reference, level)
                contrasts.append(Contrast(columns, np.array([0 * row, row]), spec))
        elif len(term) == 1 and len(columns) > 1:
            variable = next(iter_column_names(node))
            curve = _build_curve_contrast(design, columns, variable, participants)
            contrasts += [curve] * len(columns)
        else:
            slope_values = _get_interaction_slope_values(term, participants)
            for column in columns:
                variable = name if len(term) == 1 else design.columns[column]
                values = design.matrix[:, column] if slope_values is None else slope_values
                contrasts.append(_build_slope_contrast(values, column, variable))
    return contrasts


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


def _get_interaction_slope_values(term: Term, participants: pd.DataFrame) -> np.ndarray | None:
    """Return the numeric factor of an interaction with levels, if there is exactly one.

    The percentiles of the product itself would depend on the share of scans in each level.
    """
    numeric = [node for node in term.values() if "levels" not in node]
    if len(term) == 1 or len(numeric) != 1:
        return None
    values = evaluate_numeric(numeric[0], participants) - numeric[0].get("centre", 0.0)
    return values[:, 0] if values.shape[1] == 1 else None


def _build_slope_contrast(values: np.ndarray, column: int, variable: str) -> Contrast:
    low, high = np.percentile(values, _PERCENTILES).tolist()
    are_percentiles = low < high and len(np.unique(values)) > 2
    if not are_percentiles:
        low, high = float(values.min()), float(values.max())
    spec = ContrastSpec("slope", variable, low, high, are_percentiles)
    return Contrast([column], np.array([[low], [high]]), spec)


def _build_curve_contrast(
    design: Design, columns: list[int], variable: str, participants: pd.DataFrame
) -> Contrast:
    """Compare the rows nearest to two percentiles: a spline's columns change together."""
    values = parse_variable(participants, variable, check_codes=False).to_numpy(float)
    rows = np.abs(values[:, None] - np.percentile(values, _PERCENTILES)).argmin(axis=0)
    low, high = values[rows].tolist()
    spec = ContrastSpec("curve", variable, low, high, are_percentiles=True)
    return Contrast(columns, design.matrix[rows][:, columns], spec)
