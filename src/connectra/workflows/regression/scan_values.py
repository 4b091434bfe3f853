"""Each scan's adjusted correlation, for the figures of the top findings and of interactions."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connectra._utils.arrays import iter_row_slices
from connectra.connectome.confounds import build_confound_solver
from connectra.design.terms import Term
from connectra.inference.multiple_testing import SIGNIFICANCE_LEVEL
from connectra.inference.response_tests import ResponseTests
from connectra.results.schema.contrasts import format_value, format_variable
from connectra.results.schema.families import MEAN
from connectra.workflows.regression.contrasts import is_within_variable
from connectra.workflows.regression.families import Family, TestedEffect
from connectra.workflows.regression.responses.base import Response
from connectra.workflows.regression.sample import Sample
from connectra.workflows.regression.variables import match_conditions, read_factor

_MAX_FINDINGS = 48
_MAX_DISTINCT_VALUES = 4  # A numeric moderator with more is split at its median.
_FINDING_COLUMNS = ("term", "family", "name_a", "name_b", "participant_id")
_SCAN_COLUMNS = (*_FINDING_COLUMNS, "level", "value", "adjusted_r", "person")
_INTERACTION_COLUMNS = (*_SCAN_COLUMNS, "variable", "is_curve", "group", "facet")


class _Finding(NamedTuple):
    """The member of `family` that has the largest |t| for `effect`."""

    p_fwer: float
    magnitude: float
    effect: TestedEffect
    family: str
    names: Sequence[str | None]
    edge_indices: np.ndarray


class ScanValues:
    """Builds the tables of single scans from `correlations`, (n, M), the values of `response`."""

    def __init__(
        self,
        correlations: np.ndarray,
        response: Response,
        results: Sequence[tuple[Family, ResponseTests]],
        persons: np.ndarray | None,
    ) -> None:
        self.correlations, self.sample, self.persons = correlations, response.sample, persons
        self.centred = self.sample.matrix - self.sample.matrix.mean(axis=0)
        self.solver = build_confound_solver(self.centred, len(self.centred))[1:]
        self.findings = [item for result in results for item in _iter_findings(response, *result)]
        self.terms = dict(zip(self.sample.design.terms, self.sample.design.spec, strict=False))

    def build_findings_table(self) -> pd.DataFrame:
        """Return the scans of the significant top findings, without the other terms' fit."""
        significant = (item for item in self.findings if item.p_fwer <= SIGNIFICANCE_LEVEL)
        tables = []
        for finding in sorted(significant, key=lambda item: item.p_fwer)[:_MAX_FINDINGS]:
            spec, _, contrast = finding.effect
            term = self.terms[spec.term]
            if len(term) > 1 or contrast.spec.kind == "slope":
                predictor = pd.Series(self.sample.matrix[:, contrast.columns[0]])
            else:
                predictor = read_factor(self.sample, next(iter(term)))
            is_compared = match_conditions(self.sample, contrast.spec.conditions)
            tables.append(
                self._build_rows(spec.name, finding, predictor, contrast.columns, is_compared)
            )
        return _concatenate_tables(tables, _SCAN_COLUMNS)

    def build_interactions_table(self) -> pd.DataFrame:
        """Return the scans of each tested interaction, with the fit of its own factors retained.

        Each has the mean connectivity, and the top member of every other family if it is
        significant. Rows are sorted by `facet` and `group`, in the order of their levels.
        """
        design, tables = self.sample.design, []
        for name, term in self.terms.items():
            if len(term) == 1:
                continue
            is_retained = np.repeat(
                [set(other) <= set(term) for other in design.spec], design.widths
            )
            predictor, labels = _split_factors(self.sample, term, self.persons)
            order = labels.sort_values(["facet", "group"], kind="stable").index
            findings = [
                f
                for f in self.findings
                if f.effect.spec.term == name and not f.effect.spec.is_pairwise
            ]
            for family in dict.fromkeys(finding.family for finding in findings):
                top = max((f for f in findings if f.family == family), key=lambda f: f.magnitude)
                if family == MEAN.scan_key or top.p_fwer <= SIGNIFICANCE_LEVEL:
                    rows = self._build_rows(name, top, predictor, np.flatnonzero(is_retained))
                    tables.append(
                        rows.join(labels.astype({"group": object, "facet": object})).loc[order]
                    )
        return _concatenate_tables(tables, _INTERACTION_COLUMNS)

    def _build_rows(
        self,
        name: str,
        finding: _Finding,
        predictor: pd.Series,
        retained_columns: Any,
        is_included: np.ndarray | slice = slice(None),
    ) -> pd.DataFrame:
        """Return one row per included scan. The `value` of a level is its index in the design."""
        values = np.concatenate(
            [
                self.correlations[rows].take(finding.edge_indices, 1).mean(axis=1, dtype=np.float64)
                for rows in iter_row_slices(self.correlations.shape)
            ]
        )
        coef = self.solver @ values
        coef[retained_columns] = 0
        fit = self.centred @ coef
        cohort, has_levels = self.sample.cohort, predictor.dtype == "category"
        cells = (
            *(name, finding.family, *finding.names, cohort.ids),
            *((predictor.astype(object), predictor.cat.codes) if has_levels else (None, predictor)),
            *(values - fit + fit[is_included].mean(), self.persons),
        )
        return pd.DataFrame(dict(zip(_SCAN_COLUMNS, cells, strict=True)))[is_included]


def _concatenate_tables(tables: list[pd.DataFrame], columns: tuple[str, ...]) -> pd.DataFrame:
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=columns)
    return table.fillna(np.nan).astype({"value": float, "adjusted_r": float, "person": "Int64"})


def _iter_findings(response: Response, family: Family, tests: ResponseTests) -> Iterator[_Finding]:
    """Yield each effect's top member of each family that has a `scan_key`."""
    members = response.list_members()
    for (row, effect), spec in product(enumerate(family.effects), response.families):
        if spec.scan_key is None:
            continue
        (labels, codes), results = members[spec.table], tests.families[spec.table]
        top = np.abs(results.t[row]).argmax()
        names = [column[top] for column in labels.values()] or [None, None]
        indices = np.array([top]) if codes is None else np.flatnonzero(codes == top)
        p, magnitude = results.p_fwer[row, top], abs(results.t[row, top])
        yield _Finding(p, magnitude, effect, spec.scan_key, names, indices)


def _split_factors(
    sample: Sample, term: Term, persons: np.ndarray | None
) -> tuple[pd.Series, pd.DataFrame]:
    """Return the factor of the x axis, and each scan's line (`group`) and panel (`facet`).

    The x axis has a factor that varies within persons if there is one, or else a numeric one.
    """

    def rank_factor(values: pd.Series) -> tuple[bool, bool]:
        is_within = is_within_variable(pd.get_dummies(values.to_frame()), persons)
        return not is_within, values.dtype == "category"

    predictor, *others = sorted((read_factor(sample, name) for name in term), key=rank_factor)
    group, *facets = map(_label_levels, others)
    facet = pd.Series(None, group.index, dtype=object)
    if facets:
        cells = pd.concat(facets, axis=1, ignore_index=True)
        facet = cells.astype(str).agg(", ".join, axis=1)
        facet = facet.astype(pd.CategoricalDtype(facet[cells.sort_values([*cells]).index].unique()))
    variable, is_curve = format_variable(str(predictor.name)), predictor.name not in term
    labels = {"variable": variable, "is_curve": is_curve, "group": group, "facet": facet}
    return predictor, pd.DataFrame(labels)


def _label_levels(values: pd.Series) -> pd.Series:
    """Return categories such as "arm = drug" or, for a numeric variable, "age > 41.5"."""
    name = format_variable(str(values.name))
    if values.dtype == "category" or values.nunique() <= _MAX_DISTINCT_VALUES:
        return values.astype("category").cat.rename_categories(
            lambda level: f"{name} = {level if isinstance(level, str) else f'{level:.10g}'}"
        )
    threshold = min(values.median(), values[values < values.max()].max())
    labels = [
        f"{name} {sign} {format_value(threshold)}" for sign in ("\N{LESS-THAN OR EQUAL TO}", ">")
    ]
    return pd.Series(pd.Categorical.from_codes((values > threshold).astype(int), labels))
