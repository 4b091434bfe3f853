"""Groups of scans that are not independent: one participant's, or one family's."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from connectra.data.cohort import Cohort
from connectra.data.nesting import GroupLevels, append_person_level, encode_nested_levels
from connectra.data.nuisance import (
    find_family_columns,
    find_participant_columns,
    find_site_columns,
    list_trait_columns,
)
from connectra.data.participant_ids import find_shared_stems, merge_labels, parse_participant_ids
from connectra.data.repeats import find_repeated_scans
from connectra.design.columns import has_column, parse_factor
from connectra.exceptions import InputError

NO_GROUPS = "none"


def resolve_groups(
    cohort: Cohort, groups: str | None, site: str | None = None
) -> tuple[np.ndarray | None, list[str]]:
    """Return the group of each scan, for resampling and cross-validation.

    Parameters
    ----------
    cohort : Cohort
        The scans.
    groups : str or None
        A column of the participants table, in which a blank cell denotes no relatives; several
        nested columns, separated by commas, of which the first and outermost defines the groups;
        "none" to treat all scans as independent; or None to group suspected relatives and repeats.
        Except with "none", the scans of one participant are in one group.
    site : str, optional
        The site column, if its heading does not identify it. A site is not a group.

    Returns
    -------
    codes : ndarray of shape (n_scans,) or None
        Group codes from 0, or None if all scans are independent.
    notes : list of str
        One sentence per kind of evidence that joined scans.
    """
    if groups is not None:
        return next(iter(resolve_group_levels(cohort, groups).values()), None), []
    codes = np.arange(len(cohort)) if cohort.persons is None else cohort.persons
    notes = []
    for labels, evidence in _iter_evidence(cohort, codes, site):
        merged = merge_labels(codes, labels)
        if merged.max() < codes.max():
            notes.append(_describe_merge(cohort.ids, codes, merged, evidence))
        codes = merged
    return codes if codes.max() + 1 < len(cohort) else None, notes


def resolve_group_levels(cohort: Cohort, groups: str | None) -> GroupLevels:
    """Return the levels that `groups` lists, and the participants if they subdivide the last."""
    table, persons = cohort.participants, cohort.persons
    labels = {name: _read_group_labels(table, name) for name in list_group_columns(groups, table)}
    if len(labels) > 1:
        return append_person_level(encode_nested_levels(labels, persons), persons)
    codes = np.arange(len(cohort)) if persons is None else persons
    levels = {name: merge_labels(codes, values) for name, values in labels.items()}
    return append_person_level(levels, persons) if levels else {}


def resolve_persons(cohort: Cohort, groups: str | None) -> np.ndarray | None:
    """Return the cohort's participants if they are a level of `groups`, or if it has no level.

    Otherwise the persons are its innermost level that has repeated scans.
    """
    persons, levels = cohort.persons, list(resolve_group_levels(cohort, groups).values())
    for codes in levels:
        if (
            persons is not None
            and codes.max() == persons.max() == merge_labels(codes, persons).max()
        ):
            return codes
    return next((codes for codes in levels[::-1] if codes.max() + 1 < len(codes)), persons)


def list_group_columns(groups: str | None, table: pd.DataFrame) -> list[str]:
    """Split `groups` at the commas that are not part of the name of a column of `table`."""
    if groups is None or str(groups).casefold() == NO_GROUPS:
        return []
    parts, names = str(groups).split(","), []
    while parts:
        ends = range(len(parts), 1, -1)
        end = next((end for end in ends if has_column(table, ",".join(parts[:end]))), 1)
        names.append(",".join(parts[:end]).strip())
        parts = parts[end:]
    if not all(names) or len({name.casefold() for name in names}) < len(names):
        raise InputError(f"`groups` must list distinct columns, got '{groups}'.", "groups")
    return names


def _read_group_labels(table: pd.DataFrame, column: str) -> pd.Series:
    """Read `column`. In a column of families, a placeholder such as 0, -9 or "none" is missing."""
    labels = parse_factor(table, column)
    counts = labels.value_counts()
    if len(counts) < 2 or not find_family_columns(labels.to_frame()):
        return labels
    is_number = counts.index.astype(str).str.match(r"(?!-\d).*[1-9]")
    is_placeholder = ~is_number & (counts > 2 * counts[is_number].max())
    return labels.mask(labels.isin(counts.index[is_placeholder]))


def _iter_evidence(
    cohort: Cohort, codes: np.ndarray, site: str | None
) -> Iterator[tuple[np.ndarray, str]]:
    """Yield labels (n_scans,) that are equal for suspected relatives or repeats, and the reason."""
    table = cohort.participants
    site_names = [*find_site_columns(table), *filter(None, [site])]
    sites = [pd.factorize(parse_factor(table, name))[0] for name in site_names]
    for name in [*find_participant_columns(table), *find_family_columns(table)]:
        codes = merge_labels(codes, _read_group_labels(table, name))
        yield codes, f"they have the same {name}"
    if (stems := find_shared_stems(parse_participant_ids(cohort.ids))) is not None:
        stem_codes = pd.factorize(np.array(stems))[0]
        if not any(np.array_equal(stem_codes, site_codes) for site_codes in sites):
            codes = merge_labels(codes, stem_codes)
            yield codes, "their IDs share a stem"
    rows = np.unique(codes, return_index=True)[1]  # one scan per group so far
    clusters = find_repeated_scans(
        cohort.matrices,
        rows,
        [site_codes[rows] for site_codes in sites],
        table.iloc[rows][list_trait_columns(table, site_names)],
        cohort.jobs,
    )
    yield clusters[codes], "their connectomes are far more similar than the others"


def _describe_merge(ids: list[str], before: np.ndarray, after: np.ndarray, evidence: str) -> str:
    rows = np.unique(before, return_index=True)[1]
    members = pd.Series(np.array(ids)[rows]).groupby(after[rows]).agg(list)
    members = members[members.map(len) > 1]
    examples = "; ".join(" and ".join(names[:2]) for names in members.iloc[:3])
    return (
        f"{np.isin(after, members.index).sum():,} scans were joined in {len(members):,} "
        f"{'group' if len(members) == 1 else 'groups'} as probable relatives or repeats, because "
        f"{evidence} ({examples}). The groups option overrides this."
    )
