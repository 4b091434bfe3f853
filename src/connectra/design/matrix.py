"""Design matrices from formulas and a participants table."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from itertools import product

import numpy as np
import pandas as pd

from connectra.design.columns import describe_row, find_column, is_missing
from connectra.design.factors import evaluate_encoded_factor, fit_factors
from connectra.design.formula import Node, build_call_node, iter_column_names
from connectra.design.splines import add_spline_knots, build_spline_basis
from connectra.design.terms import Term, parse_formula
from connectra.exceptions import InputError

DesignSpec = list[Term]

# Rounding in a table perturbs an exact linear dependence by up to about this singular value.
_COLLINEARITY_TOLERANCE = 1e-5


@dataclass(frozen=True)
class Design:
    """A design matrix without an intercept. The tested columns come first.

    Attributes
    ----------
    matrix : ndarray of shape (n_complete_rows, n_columns)
        The covariates of the rows that are not in `excluded`.
    columns : list of str
        The name of each column of `matrix`.
    terms : dict of str to list of int
        The column indices of each tested term.
    widths : list of int
        The number of columns of each term of `spec`.
    excluded : dict of int to str
        The positions of the table's rows that lack a value, each with its reason.
    notes : list of str
        Statements on the coding, for the user.
    spec : list of dict
        JSON data from which `build_design_matrix` builds the same columns for new rows.
    """

    matrix: np.ndarray
    columns: list[str]
    terms: dict[str, list[int]]
    widths: list[int]
    excluded: dict[int, str]
    notes: list[str]
    spec: DesignSpec

    @property
    def n_tested(self) -> int:
        """The number of tested columns."""
        return sum(map(len, self.terms.values()))

    @property
    def spline_terms(self) -> list[str]:
        """The names of the adjustment terms that were given a spline."""
        return [name for term in self.spec for name, node in term.items() if "knots" in node]


def build_design(
    participants: pd.DataFrame,
    test: str | None,
    adjust: str | None = None,
    *,
    ids: Sequence[str],
    reference: Mapping[str, object] | None = None,
    spline_columns: Collection[str] = (),
    persons: np.ndarray | None = None,
) -> Design:
    """Build and validate the design of two formulas, for the rows that have every value.

    Parameters
    ----------
    participants : pandas.DataFrame
        One row per scan.
    test, adjust : str or None
        The formulas of the tested terms and of the adjustment terms.
    ids : sequence of str
        The ID of each row, for messages.
    reference : mapping of str to object, optional
        The reference level of a factor, by column name.
    spline_columns : collection of str
        The numeric columns that are fitted by a spline where `adjust` names them without a
        function.
    persons : ndarray of shape (n_rows,), optional
        Each row's person, for ``within()`` and ``between()``.

    Returns
    -------
    Design
        A design of full column rank.
    """
    tested = parse_formula(test, participants) if test else []
    adjusted = parse_formula(adjust, participants) if adjust else []
    if shared := set(map(frozenset, tested)) & set(map(frozenset, adjusted)):
        name = min(":".join(sorted(names)) for names in shared)
        raise InputError(f"'{name}' is in both `test` and `adjust`. Remove one.", "test", "adjust")
    factors = _merge_factors(tested + adjusted)
    excluded = _find_incomplete_rows(factors, participants)
    rows = [row for row in range(len(participants)) if row not in excluded]
    if not rows:
        raise InputError(f"No scan has every covariate; in the first row, {excluded.get(0)}.")
    table, row_ids = participants.iloc[rows], [ids[row] for row in rows]

    persons = None if persons is None else persons[rows]
    factors, notes = fit_factors(factors, table, row_ids, reference or {}, persons)
    notes += _centre_powers(tested + adjusted, factors)
    values = {name: evaluate_encoded_factor(name, node, table) for name, node in factors.items()}
    spec, centring_notes = _code_terms(tested + adjusted, factors, values)
    notes += add_spline_knots(spec, len(tested), values, spline_columns)
    widths = _count_columns(spec, values, len(rows))
    columns, matrix = _build_columns(spec, values, len(rows))
    _check_estimable(columns, matrix, row_ids)
    ends = np.cumsum([0, *widths])
    terms = {":".join(term): list(range(ends[i], ends[i + 1])) for i, term in enumerate(tested)}
    return Design(matrix, columns, terms, widths, excluded, notes + centring_notes, spec)


def build_design_matrix(spec: DesignSpec, participants: pd.DataFrame) -> np.ndarray:
    """Build the columns of a fitted design for new rows.

    Parameters
    ----------
    spec : list of dict
        `Design.spec`, or some of its terms.
    participants : pandas.DataFrame
        The new rows, which must have every value that `spec` uses.

    Returns
    -------
    ndarray of shape (n_rows, n_columns)
        The design matrix.
    """
    factors = {name: node for term in spec for name, node in term.items()}
    if incomplete := _find_incomplete_rows(factors, participants):
        row, reason = min(incomplete.items())
        raise InputError(
            f"The model needs every covariate, but for {describe_row(participants, row)} {reason}."
        )
    values = {name: evaluate_encoded_factor(name, factors[name], participants) for name in factors}
    _, matrix = _build_columns(spec, values, len(participants))
    if not np.isfinite(matrix).all():
        raise InputError("A covariate lies outside the range in which the model's terms exist.")
    return matrix


def _merge_factors(terms: list[Term]) -> dict[str, Node]:
    """Return each distinct factor by name. Labels given at one occurrence apply to all."""
    factors: dict[str, Node] = {}
    for term in terms:
        for name, node in term.items():
            previous = factors.get(name, {})
            if previous | node != node | previous:
                raise InputError(f"{name} has two different sets of labels. Keep one.")
            factors[name] = previous | node
    return factors


def _find_incomplete_rows(factors: dict[str, Node], table: pd.DataFrame) -> dict[int, str]:
    missing_columns: dict[int, list[str]] = {}
    fitted_levels: dict[str, list[str]] = {}  # They show whether a minus sign is a level.
    for node in factors.values():
        levels = node.get("cell_values") or node.get("levels") or []
        for name in iter_column_names(node):
            fitted_levels.setdefault(name, []).extend(map(str, levels))
    for name, levels in fitted_levels.items():
        for row in np.flatnonzero(is_missing(find_column(table, name), levels)):
            missing_columns.setdefault(int(row), []).append(name)
    return {
        row: f"{' and '.join(names)} is missing" for row, names in sorted(missing_columns.items())
    }


def _centre_powers(terms: list[Term], factors: dict[str, Node]) -> list[str]:
    """Centre the base of each power in `factors` whose lower powers are terms, and return notes.

    The model is the same, but its linear term becomes the slope at the mean instead of at zero.
    """
    powers = {name: _parse_power(name, node) for name, node in factors.items()}
    models = {frozenset(powers[name] for name in term) for term in terms}
    notes = []
    for name, (column, degree) in powers.items():
        if degree > 1 and all(
            term - {powers[name]} | {(column, lower_degree)} in models
            for term in models
            if powers[name] in term
            for lower_degree in range(1, degree)
        ):
            base, exponent = factors[name]["arguments"][0]["arguments"]
            centred = build_call_node("center", [base])
            factors[name]["arguments"][0]["arguments"] = [centred, exponent]
            notes.append(f"{column} is centred in {name}, so its slope is evaluated at its mean.")
    return notes


def _parse_power(name: str, node: Node) -> tuple[str, int]:
    """Return the column and degree of a power; any other factor is its `name` with degree 1."""
    match node:
        case {
            "call": "I",
            "arguments": [{"call": "Pow", "arguments": [base, {"value": int(degree)}]}],
        }:
            if "column" in base:
                return base["column"].casefold(), degree
        case {"column": column} | {"call": "I", "arguments": [{"column": column}]}:
            return column.casefold(), 1
    return name, 1


def _code_terms(
    terms: list[Term], factors: dict[str, Node], values: dict[str, np.ndarray]
) -> tuple[DesignSpec, list[str]]:
    """Return the coded terms, and a note for each centred factor.

    If the term without a factor is in the model too, that factor omits its reference level or, in
    an interaction, is centred.
    """
    margins = {frozenset(term) for term in [*terms, {}]}
    spec = [{name: dict(factors[name]) for name in term} for term in terms]
    notes = []
    for term in spec:
        for name, node in term.items():
            has_margin = frozenset(term) - {name} in margins
            if "of" in node:
                node["coded_from"] = int(has_margin)
            elif len(term) > 1 and has_margin:
                node["centre"] = values[name].mean(axis=0).tolist()
                notes.append(
                    f"{name} is centred in {':'.join(term)}, so the effects of the terms that it "
                    f"interacts with are evaluated at the mean of {name}."
                )
    return spec, notes


def _count_columns(spec: DesignSpec, values: dict[str, np.ndarray], row_count: int) -> list[int]:
    """Return each term's column count. Reject an oversized design before it is allocated."""
    widths = [
        math.prod(_count_factor_columns(node, values[name]) for name, node in term.items())
        for term in spec
    ]
    if widths and sum(widths) + 1 >= row_count:
        raise InputError(
            f"The design has {sum(widths):,} columns, more than {row_count:,} scans can "
            f"support; '{':'.join(spec[widths.index(max(widths))])}' has {max(widths):,} of them. "
            "Use fewer terms or levels."
        )
    return widths


def _count_factor_columns(node: Node, values: np.ndarray) -> int:
    if "of" in node:
        return len(node["levels"]) - node["coded_from"]
    return len(node["knots"]) - 1 if "knots" in node else values.shape[1]


def _build_factor_columns(name: str, node: Node, values: np.ndarray) -> dict[str, np.ndarray]:
    if "of" in node:
        prefix = "T." if node["coded_from"] else ""
        coded_levels = list(enumerate(node["levels"]))[node["coded_from"] :]
        return {f"{name}[{prefix}{level}]": values == index for index, level in coded_levels}
    values = values - node.get("centre", 0.0)
    if "knots" in node:
        values = build_spline_basis(values[:, 0], node["knots"])
    if values.shape[1] == 1:
        return {name: values[:, 0]}
    return {f"{name}[{i + 1}]": column for i, column in enumerate(values.T)}


def _build_columns(
    spec: DesignSpec, values: dict[str, np.ndarray], row_count: int
) -> tuple[list[str], np.ndarray]:
    names, columns = [], [np.empty((row_count, 0))]
    for term in spec:
        factors = [_build_factor_columns(name, term[name], values[name]).items() for name in term]
        for parts in product(*factors):
            names.append(":".join(name for name, _ in parts))
            columns.append(np.prod([column for _, column in parts], axis=0, dtype=float))
    return names, np.column_stack(columns)


def _check_estimable(names: list[str], matrix: np.ndarray, ids: list[str]) -> None:
    for name, values in zip(names, matrix.T, strict=True):
        if not np.isfinite(values).all():
            row_id = ids[int(np.argmin(np.isfinite(values)))]
            raise InputError(f"'{name}' is undefined for {row_id}. Correct the value or formula.")
        if np.ptp(values) <= 1e-12 * np.abs(values).max():
            raise InputError(f"'{name}' is constant over the scans. Remove it from the formula.")
    centred = matrix - matrix.mean(axis=0)
    _, singular_values, right_vectors = np.linalg.svd(
        centred / np.linalg.norm(centred, axis=0), full_matrices=False
    )
    null_space = right_vectors[singular_values < _COLLINEARITY_TOLERANCE]
    if len(null_space):
        dependent = [names[i] for i in np.flatnonzero(np.abs(null_space).max(axis=0) > 1e-3)]
        raise InputError(
            f"The design is collinear: these columns are linearly dependent: "
            f"{', '.join(dependent)}. Remove one of their terms."
        )
