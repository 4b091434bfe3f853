"""Groups of scans that are not independent."""

import numpy as np
import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.data.cohort import Cohort
from connectra.data.nuisance import find_person_columns, find_site_columns
from connectra.data.person_ids import MAX_SCANS_PER_PERSON, find_shared_stems, parse_person_ids
from connectra.data.repeats import find_repeated_scans
from connectra.design.columns import encode_groups, parse_factor
from connectra.exceptions import InputError

NO_GROUPS = "none"


def resolve_groups(cohort: Cohort, groups: str | None) -> np.ndarray | None:
    """Return the group of each scan, for resampling and cross-validation.

    Parameters
    ----------
    cohort : Cohort
        The scans.
    groups : str or None
        A column of the participants table, "none" to treat all scans as independent, or None to
        group by `cohort.persons`.

    Returns
    -------
    ndarray of shape (n_scans,) or None
        Group codes from 0, or None if all scans are independent.

    Raises
    ------
    InputError
        If `groups` is None and the IDs or connectomes indicate further repeated scans.
    """
    if isinstance(groups, str) and groups.casefold() == NO_GROUPS:
        return None
    if groups is None and (evidence := describe_ungrouped_repeats(cohort)):
        raise InputError(
            f"{evidence} Set `groups` to a column that identifies the person or family, or set "
            "`groups=none` if the scans are independent.",
            "groups",
        )
    return encode_groups(cohort.participants, groups, cohort.persons)


def describe_ungrouped_repeats(cohort: Cohort) -> str | None:
    """Describe the evidence for repeated scans that `cohort.persons` omits, or return None."""
    persons = np.arange(len(cohort)) if cohort.persons is None else cohort.persons
    rows = np.unique(persons, return_index=True)[1]  # one scan per known person
    table = cohort.participants.iloc[rows]
    if match := _find_possible_persons(table, [cohort.ids[row] for row in rows]):
        labels, evidence = match
        first_rows = pd.Series(rows).groupby(labels).transform("first").to_numpy()
        pairs = np.column_stack([first_rows, rows])[first_rows != rows]
    else:
        pairs = find_repeated_scans(cohort.correlations, rows, _count_site_scans(table))
        evidence = "their connectomes are far more similar than the others"
    if not len(pairs):
        return None
    examples = dict.fromkeys(" and ".join(cohort.ids[i] for i in sorted(pair)) for pair in pairs)
    description = (
        f"Some scans appear to be of one person or family, because {evidence} "
        f"({'; '.join(list(examples)[:3])})."
    )
    if columns := _find_grouping_columns(cohort.participants, pairs):
        description += f" Columns that match these pairs: {format_truncated_list(columns)}."
    return description


def _find_possible_persons(table: pd.DataFrame, ids: list[str]) -> tuple[np.ndarray, str] | None:
    """Return each scan's possible person and the evidence, or None if all scans differ."""
    for name in find_person_columns(table):
        values = parse_factor(table, name)
        cells = values.astype(object).where(values.notna(), pd.Series(ids, table.index))
        labels = np.array(parse_person_ids(list(cells)))
        # A column such as patient (yes or no) has too few values to identify persons.
        if max(2, len(labels) / MAX_SCANS_PER_PERSON - 1) < len(set(labels)) < len(labels):
            return labels, f"the column '{name}' repeats"
    stems = find_shared_stems(parse_person_ids(ids))
    if stems is None:
        return None
    codes = pd.factorize(np.array(stems))[0]
    sites = (pd.factorize(parse_factor(table, name))[0] for name in find_site_columns(table))
    if any(np.array_equal(codes, site_codes) for site_codes in sites):
        return None
    return codes, "their IDs share a stem"


def _count_site_scans(participants: pd.DataFrame) -> np.ndarray:
    """Return the size of each scan's site, with one column per site column."""
    sites = [parse_factor(participants, name) for name in find_site_columns(participants)]
    sizes = [site.groupby(site.cat.codes).transform("size") for site in sites]
    return np.reshape(sizes, (len(sites), len(participants))).T


def _find_grouping_columns(participants: pd.DataFrame, pairs: np.ndarray) -> list[str]:
    """Return the columns that have many distinct values and are equal within most `pairs`."""
    names = []
    for name, values in participants.items():
        codes, levels = pd.factorize(values.astype(str))
        is_equal = codes[pairs[:, 0]] == codes[pairs[:, 1]]
        if len(levels) * MAX_SCANS_PER_PERSON >= len(codes) and is_equal.mean() >= 0.8:
            names.append(str(name))
    return names
