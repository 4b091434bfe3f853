"""Each scan's participant, group, site, length and repetition time, resolved once per analysis."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from connectra.data.cohort import Cohort
from connectra.data.groups import resolve_group_levels, resolve_groups
from connectra.data.nesting import PERSON_LEVEL, GroupLevels, append_person_level
from connectra.data.sites import SiteColumns, read_repetition_times


@dataclass(frozen=True)
class SampleStructure:
    """What makes the scans of a sample dependent or not comparable. Arrays have shape (n_scans,).

    Attributes
    ----------
    persons : ndarray of int or None
        Participant codes from 0, or None if no participant is known to be repeated.
    groups : ndarray of int or None
        The codes of the independent units, from 0, or None if all scans are independent.
    sites : ndarray of str or None
        The site labels. Each repetition time within a site has its own.
    lengths : ndarray of int or None
        Usable volumes.
    repetition_times : ndarray of float or None
        In seconds; NaN for a scan whose value is missing.
    site_columns : SiteColumns
        The columns from which `sites` was read.
    notes : list of str
        Sentences on the groups that were inferred.
    """

    persons: np.ndarray | None
    groups: np.ndarray | None
    sites: np.ndarray | None
    lengths: np.ndarray | None
    repetition_times: np.ndarray | None
    site_columns: SiteColumns
    notes: list[str]

    def take_rows(self, rows: np.ndarray) -> Self:
        """Return the structure of the scans `rows`, with codes that start from 0 again."""
        arrays = {k: v[rows] for k, v in vars(self).items() if isinstance(v, np.ndarray)}
        names = arrays.keys() & {"persons", "groups"}
        codes = {name: pd.factorize(arrays[name])[0] for name in names}
        return replace(self, **arrays | codes)


def resolve_levels(cohort: Cohort, groups: str | None, codes: np.ndarray | None) -> GroupLevels:
    """Return the nested levels of the option `groups`, whose outermost level has these `codes`."""
    if groups is not None or codes is None:
        return resolve_group_levels(cohort, groups)
    is_person = cohort.persons is not None and codes.max() == cohort.persons.max()
    return append_person_level({PERSON_LEVEL if is_person else "group": codes}, cohort.persons)


def resolve_structure(
    cohort: Cohort, groups: str | None, site_columns: SiteColumns
) -> SampleStructure:
    """Return the structure of `cohort`. `groups` is the option that `resolve_groups` describes."""
    codes, notes = resolve_groups(cohort, groups, site_columns.site)
    return SampleStructure(
        persons=cohort.persons,
        groups=codes,
        sites=site_columns.read_labels(cohort.participants),
        lengths=cohort.lengths,
        repetition_times=read_repetition_times(cohort.participants),
        site_columns=site_columns,
        notes=notes,
    )
