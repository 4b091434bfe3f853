"""Natural cubic splines for adjustment terms whose effect need not be linear."""

from collections.abc import Collection, Sequence

import numpy as np
from scipy.interpolate import CubicSpline

from connectra.design.formula import iter_column_names
from connectra.design.terms import Term

_BOUNDARY_QUANTILE = 0.025  # the spline is linear beyond it, so an outlier has no own coefficient


def add_spline_knots(
    spec: list[Term], tested_count: int, values: dict[str, np.ndarray], columns: Collection[str]
) -> list[str]:
    """Add ``"knots"`` to the adjustment terms of `spec` that are one of `columns`; return notes.

    A column keeps its slope if a tested term reads it, or if another term is a function of it.

    Parameters
    ----------
    spec : list of dict
        The coded terms, of which the first `tested_count` are tested.
    tested_count : int
    values : dict of str to ndarray
        The values (n_rows, n_columns) of each factor.
    columns : collection of str
        Column names, in any letter case.
    """
    eligible = {str(column).casefold() for column in columns} - {
        column.casefold()
        for index, term in enumerate(spec)
        for node in term.values()
        if index < tested_count or "column" not in node
        for column in iter_column_names(node)
    }
    main_effects = (item for term in spec if len(term) == 1 for item in term.items())
    nodes = {
        name: node
        for name, node in main_effects
        if node.get("column", "").casefold() in eligible and len(np.unique(values[name])) > 2
    }
    notes = []
    for name, node in nodes.items():
        # The approximation error must shrink faster than the standard error as the rows increase.
        knots = _select_knots(values[name], round(np.cbrt(len(values[name]) / len(nodes))))
        if len(knots) > 2:
            node["knots"] = knots.tolist()
            notes.append(
                f"{name} is adjusted for by a natural cubic spline with {len(knots)} knots at its "
                "quantiles. I() in the formula gives a slope instead."
            )
    return notes


def _select_knots(values: np.ndarray, count: int) -> np.ndarray:
    """Return `count` quantiles. Tied ones are replaced by the most frequent other values."""
    quantiles = np.linspace(_BOUNDARY_QUANTILE, 1 - _BOUNDARY_QUANTILE, count)
    distinct, frequencies = np.unique(values, return_counts=True)
    is_quantile = np.isin(distinct, np.quantile(values, quantiles, method="nearest"))
    return np.sort(distinct[np.lexsort([-frequencies, ~is_quantile])[:count]])


def build_spline_basis(values: np.ndarray, knots: Sequence[float]) -> np.ndarray:
    """Return natural cubic splines (n_rows, n_knots - 1), each 1 at one knot and 0 at the rest.

    The first knot's spline is omitted, because all of them sum to the intercept.
    """
    splines = CubicSpline(knots, np.eye(len(knots))[:, 1:], bc_type="natural")
    clipped = values.clip(knots[0], knots[-1])
    return splines(clipped) + splines(clipped, 1) * (values - clipped)[:, None]
