"""ComBat for a regression. It is fitted without the tested terms, and site stays in the model."""

from collections.abc import Mapping

import numpy as np
import pandas as pd

from connectra.connectome.combat import ComBat
from connectra.connreg.problem import ProjectedDesign
from connectra.data.cohort import Cohort
from connectra.data.exclusions import ExclusionCode
from connectra.design.columns import find_column, is_missing, parse_factor, quote_name
from connectra.design.formula import iter_column_names
from connectra.design.terms import Term
from connectra.exceptions import InputError
from connectra.workflows.regression.sample import Sample, select_sample

_SPAN_TOLERANCE = 1e-9  # on the unexplained fraction of a column's variance


def select_harmonized_sample(
    cohort: Cohort,
    test: str,
    adjust: str | None,
    reference: Mapping[str, object] | None,
    site: str,
    groups: str | None = None,
) -> Sample:
    """Apply `select_sample`, with the factor `site` added to `adjust` unless that implies it."""
    missing_rows = np.flatnonzero(is_missing(find_column(cohort.participants, site))).tolist()
    reasons = dict.fromkeys(missing_rows, f"{site} is missing")
    cohort = cohort.exclude_rows(reasons, ExclusionCode.MISSING_VALUE)
    sample = select_sample(cohort, test, adjust, reference, groups)
    if site.casefold() in _collect_column_names(sample.design.spec[: len(sample.design.terms)]):
        raise InputError(
            f"`harmonize` would remove the differences between the levels of '{site}', which "
            "`test` uses. Remove it from one of them.",
            *("harmonize", "test"),
        )
    sites = parse_factor(sample.cohort.participants, site)
    if not 2 <= sites.nunique() <= len(sites) / 2:
        raise InputError(
            f"`harmonize` needs a column with several sites and several scans per site, but "
            f"'{site}' has {sites.nunique():,} distinct values for {len(sites):,} scans.",
            "harmonize",
        )
    if is_factor_in_span(sites, sample.design.matrix[:, sample.design.n_tested :]):
        return sample
    adjust = " + ".join(filter(None, [adjust, f"C({quote_name(site)})"]))
    return select_sample(cohort, test, adjust, reference, groups)


def is_factor_in_span(factor: pd.Series, columns: np.ndarray) -> bool:
    """Return whether the intercept and `columns`, (n, q), fit every level of `factor`."""
    return bool(_find_spanned(pd.get_dummies(factor).to_numpy(float), columns).all())


def harmonize_edges(
    edges: np.ndarray, sample: Sample, site: str | None
) -> tuple[np.ndarray, ComBat | None]:
    """Return a harmonised copy of `edges`, (n, M), and the transformer; a no-op without `site`."""
    if site is None:
        return edges, None
    sites = parse_factor(sample.cohort.participants, site).to_numpy(str)
    covariates = sample.matrix[:, select_preserved_columns(sample, site)]
    combat = ComBat.fit(edges, sites, covariates)
    return combat.transform(edges, sites, covariates), combat


def select_preserved_columns(sample: Sample, site: str) -> np.ndarray:
    """Return the indices of the columns that vary within sites and read no tested variable."""
    design, is_preserved = sample.design, np.ones(sample.matrix.shape[1], bool)
    tested = _collect_column_names(design.spec[: len(design.terms)])
    is_untested = [not tested & _collect_column_names([term]) for term in design.spec]
    is_preserved[: len(design.columns)] = np.repeat(is_untested, design.widths)
    indicators = pd.get_dummies(parse_factor(sample.cohort.participants, site)).to_numpy(float)
    return np.flatnonzero(is_preserved & ~_find_spanned(sample.matrix, indicators))


def _find_spanned(values: np.ndarray, columns: np.ndarray) -> np.ndarray:
    residuals = ProjectedDesign(values[:, :0], columns).compute_residuals(values)
    return residuals.var(axis=0) <= _SPAN_TOLERANCE * values.var(axis=0)


def _collect_column_names(terms: list[Term]) -> set[str]:
    nodes = (node for term in terms for node in term.values())
    return {name.casefold() for node in nodes for name in iter_column_names(node)}
