"""The description of a sample: a paper's Table 1, and exclusions by cause, group and site."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import stats

from connectra.data.cohort import Cohort
from connectra.data.nuisance import (
    find_motion_column,
    find_repetition_time_column,
    find_site_columns,
)
from connectra.data.sites import read_repetition_times
from connectra.design.columns import find_column, parse_factor, parse_variable
from connectra.design.factors import evaluate_encoded_factor
from connectra.design.formula import iter_column_names
from connectra.design.matrix import DesignSpec
from connectra.results.schema.record import PERSON_COUNT, SCAN_COUNT

ALL_SCANS = "all scans"
_TEXT_COLUMNS = ("variable", "level", "group", "test")
# Welch's test is inaccurate if the skewness of a difference of means exceeds about this.
_MAX_SKEWNESS = 0.2
_COLUMNS = (
    *("variable", "level", "group", "count", "percent"),
    *("mean", "sd", "minimum", "maximum", "missing", "test", "p"),
)


class Association(NamedTuple):
    """The name of a test and its p-value; None and NaN if the data allow no test."""

    test: str | None = None
    p: float = np.nan


def is_factor(values: pd.Series) -> bool:
    """Return whether `values` is categorical."""
    return isinstance(values.dtype, pd.CategoricalDtype)


def read_variable(participants: pd.DataFrame, column: str) -> pd.Series:
    """Return a column under its heading, as a factor if it contains text or two distinct values."""
    values = parse_variable(participants, column, check_codes=False)
    return parse_factor(participants, column) if values.nunique() == 2 else values


def read_design_variables(spec: DesignSpec, participants: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the columns that `spec` reads. A factor has the design's levels and display names."""
    variables = {}
    for name, node in (factor for term in spec for factor in term.items()):
        for column in iter_column_names(node):
            if "column" in node.get("of", {}):
                codes = evaluate_encoded_factor(name, node, participants)
                levels = pd.Categorical.from_codes(codes, node["levels"])
                variables[column] = pd.Series(levels, participants.index, name=column)
            elif column not in variables:
                variables[column] = read_variable(participants, column)
    return variables


def find_nuisance_variables(participants: pd.DataFrame) -> dict[str, pd.Series]:
    """Return the table's site and motion columns, if any, under the keys "site" and "motion"."""
    variables = {}
    if sites := find_site_columns(participants):
        variables["site"] = parse_factor(participants, sites[0])
    if motion := find_motion_column(participants):
        variables["motion"] = parse_variable(participants, motion, check_codes=False)
    return variables


def describe_sample(
    cohort: Cohort,
    columns: Iterable[str | pd.Series],
    group: pd.Series | None,
    groups: np.ndarray | None = None,
) -> dict[str, pd.DataFrame]:
    """Build the tables that describe the analysed and the excluded scans.

    Parameters
    ----------
    cohort : Cohort
        The analysed scans.
    columns : iterable of str or pandas.Series
        The variables to describe: column names, or named values with one entry per scan. The
        table's site, motion and repetition time columns are added.
    group : pandas.Series or None
        A categorical with one entry per scan, named after the column from which it derives.
    groups : ndarray of shape (n_scans,), optional
        The independent units of the tests of balance. By default they are the persons.

    Returns
    -------
    dict of str to pandas.DataFrame
        "demographics", with one row per variable, level and group, and
        "details/exclusion_counts", with one row per exclusion code, group and site. If persons
        are repeated, "demographics" counts each once, and begins with the two sample sizes.
    """
    nuisance = find_nuisance_variables(cohort.participants)
    given = [read_variable(cohort.participants, c) if isinstance(c, str) else c for c in columns]
    variables: dict[str, pd.Series] = {}
    for values in [*([] if group is None else [group]), *given, *nuisance.values()]:
        variables.setdefault(str(values.name).casefold(), values)
    times = pd.Series(read_repetition_times(cohort.participants), dtype=float)
    if times.nunique() > 1:
        name = str(find_repetition_time_column(cohort.participants))
        levels = times.astype("category").cat.rename_categories("{:g} s".format)
        variables.setdefault(name.casefold(), levels.rename(name))
    rows = [] if cohort.persons is None else list(_count_persons(cohort.persons, group))
    for values in variables.values():
        association, units = Association(), cohort.persons if groups is None else groups
        is_unit = units is not None and is_factor(values) and values.nunique() == units.max() + 1
        if group is not None and values is not group and not is_unit:
            association = compute_balance(values, group, units)
        summaries = _summarize_by_group(values, group, cohort.persons)
        rows += [row | association._asdict() for row in summaries]
    demographics = pd.DataFrame(rows, columns=_COLUMNS).astype(dict.fromkeys(_TEXT_COLUMNS, object))
    site = variables.get(str(nuisance["site"].name).casefold()) if "site" in nuisance else None
    return {
        "demographics": demographics,
        "details/exclusion_counts": _count_exclusions(cohort, group, site),
    }


def compute_balance(first: pd.Series, second: pd.Series, units: np.ndarray | None) -> Association:
    """Apply `compute_association` to the independent `units`, (n,), on ranks if Welch's would fail.

    That is the case for a skewed variable, such as motion, in levels of unequal size.
    """
    if is_factor(first) != is_factor(second):
        values, factor = (second, first) if is_factor(first) else (first, second)
        codes = pd.Series(np.arange(len(values)) if units is None else units, values.index)
        sizes = codes.groupby(factor, observed=True).nunique()
        if abs(values.skew()) * (sizes.min() ** -0.5 - sizes.max() ** -0.5) > _MAX_SKEWNESS:
            test, p = compute_association(values.rank(), factor, units)
            return Association(f"{test} on ranks" if str(test).startswith("Welch") else test, p)
    return compute_association(first, second, units)


def compute_association(
    first: pd.Series, second: pd.Series, persons: np.ndarray | None = None
) -> Association:
    """Test whether two variables, each a factor or numeric, are associated.

    The scans of one of `persons` that share their levels count once, with their mean values.
    """
    table = pd.DataFrame({"first": first, "second": second})
    factors = [name for name, values in table.items() if is_factor(values)]
    if persons is not None:
        keys = ["person", *factors]
        table = table.assign(person=persons).groupby(keys, observed=True).mean().reset_index()
    table = table[["first", "second"]].dropna()
    if len(table) < 3 or table.nunique().min() < 2:
        return Association()
    if not factors:
        return Association("Spearman correlation", stats.spearmanr(table).pvalue)
    if len(factors) == 1:
        return _compare_means(table.drop(columns=factors).iloc[:, 0], table[factors[0]])
    counts = pd.crosstab(table["first"].astype(str), table["second"].astype(str))
    if counts.shape == (2, 2):
        return Association("Fisher's exact test", stats.fisher_exact(counts).pvalue)
    return Association("chi-squared test", stats.chi2_contingency(counts).pvalue)


def _compare_means(values: pd.Series, factor: pd.Series) -> Association:
    """Apply Welch's test, or Kruskal-Wallis if `values` is constant in a level.

    Welch's test omits the levels with one value, which have no variance.
    """
    samples = [sample for _, sample in values.groupby(factor, observed=True)]
    replicated = [sample for sample in samples if len(sample) > 1]
    if len(replicated) < 2 or any(sample.nunique() == 1 for sample in replicated):
        return Association("Kruskal-Wallis test", stats.kruskal(*samples).pvalue)
    name = "Welch's t-test" if len(replicated) == 2 else "Welch's ANOVA"
    return Association(name, stats.f_oneway(*replicated, equal_var=False).pvalue)


def _count_persons(persons: np.ndarray, group: pd.Series | None) -> Iterator[dict[str, Any]]:
    for variable, units in ((PERSON_COUNT, persons), (SCAN_COUNT, np.arange(len(persons)))):
        for name, subset in _split_by_group(pd.Series(units), group):
            yield {"variable": variable, "group": name, "count": subset.nunique(), "missing": 0}


def _split_by_group(values: pd.Series, group: pd.Series | None) -> list[tuple[str, pd.Series]]:
    subsets = [] if group is None else values.groupby(group, observed=True)
    return [(ALL_SCANS, values), *((str(name), subset) for name, subset in subsets)]


def _collapse_persons(values: pd.Series, persons: np.ndarray) -> tuple[pd.Series, int]:
    """Return each person's mean or distinct levels, and the number of persons with a value."""
    by_person = values.groupby(persons)
    count = int((by_person.count() > 0).sum())
    if not is_factor(values):
        return by_person.mean().dropna(), count
    return values[~pd.DataFrame({"level": values, "person": persons}).duplicated()].dropna(), count


def _summarize_by_group(
    values: pd.Series, group: pd.Series | None, persons: np.ndarray | None
) -> Iterator[dict[str, Any]]:
    persons = np.arange(len(values)) if persons is None else persons
    for name, scans in _split_by_group(
        values.reset_index(drop=True), None if values is group else group
    ):
        subset, count = _collapse_persons(scans, persons[scans.index])
        missing_count = len(np.unique(persons[scans.index])) - count
        common = {"variable": values.name, "group": name, "missing": missing_count}
        if is_factor(values):
            for level, size in subset.value_counts(sort=False).items():
                percent = 100 * size / count if count else np.nan
                yield common | {"level": level, "count": size, "percent": percent}
        else:
            moments = {"count": count, "mean": subset.mean(), "sd": subset.std()}
            yield common | moments | {"minimum": subset.min(), "maximum": subset.max()}


def _count_exclusions(
    cohort: Cohort, group: pd.Series | None, site: pd.Series | None
) -> pd.DataFrame:
    table = cohort.exclusions[["kind", "code"]].assign(
        group=_label_exclusions(cohort, group), site=_label_exclusions(cohort, site)
    )
    scans = table[table["kind"] == "subject"].drop(columns="kind").astype(object)
    counts = scans.groupby(["code", "group", "site"], dropna=False).size()
    return counts.reset_index(name="count")


def _label_exclusions(cohort: Cohort, factor: pd.Series | None) -> np.ndarray | None:
    """Return each exclusion's level of `factor`, by display name if an analysed scan has it."""
    if factor is None:
        return None
    name = str(factor.name)
    tables = cohort.participants, cohort.excluded_participants
    cells = pd.concat([find_column(t, name).astype(object) for t in tables], ignore_index=True)
    levels = parse_factor(cells.to_frame(), name).tolist()
    display_names = dict(zip(levels[: len(factor)], factor, strict=True))
    return np.array([display_names.get(level, level) for level in levels[len(factor) :]], object)
