"""Detection of a table's person, site and head motion columns from their headings."""

import re

import pandas as pd

from connectra.design.columns import is_missing, normalize_heading, parse_factor
from connectra.exceptions import InputError

# The patterns match the result of `normalize_heading`.
_PERSON_HEADING = re.compile(
    r"(src)?(sub|subj|subject|participant|person|patient|individual)(id|name|code|no|num|number)?"
)
_SITE_HEADING = re.compile(
    r"(scan|scanning|imaging|mri|study|acquisition|acq|recruitment|data|collection)?"
    r"(site|cent(er|re)|scanner|hospital|institution|clinic)(id|name|code|label|no|num|number)?l?"
)
_MOTION_HEADING = re.compile(
    r"(func|rest|rsfmri|fmri|qc)?(mean|avg|average|median)?"
    r"(m?fd|(head)?motion|framewisedisplacement|rel(ative)?(mean)?rms)"
    r"(mean|avg|average|median)?(power|jenkinson)?(mm)?"
)


def find_person_columns(participants: pd.DataFrame) -> list[str]:
    """Return the columns whose heading denotes a person."""
    return _match_headings(participants, _PERSON_HEADING)


def find_site_columns(participants: pd.DataFrame) -> list[str]:
    """Return the columns whose heading denotes a site and that have two or more levels."""
    return [
        name
        for name in _match_headings(participants, _SITE_HEADING)
        if parse_factor(participants, name).nunique() > 1
    ]


def find_site_column(participants: pd.DataFrame, parameter: str) -> str | None:
    """Return the column that identifies each scan's site.

    Parameters
    ----------
    participants : pandas.DataFrame
        One row per scan.
    parameter : str
        The caller's parameter that names the site column explicitly, for the error message.

    Returns
    -------
    str or None
        The most complete of the site columns, or None if there is none.

    Raises
    ------
    InputError
        If several site columns partition the scans differently.
    """
    names = find_site_columns(participants)
    if not names:
        return None
    sites = pd.DataFrame({name: parse_factor(participants, name) for name in names})
    combinations = sites.dropna().drop_duplicates()
    if (combinations.nunique() < len(combinations)).any():
        raise InputError(
            f"The columns {', '.join(names)} each appear to identify the site, but they partition "
            f"the scans differently. Name the site column with `{parameter}`.",
            parameter,
        )
    return str(sites.count().idxmax())


def find_motion_columns(participants: pd.DataFrame) -> list[str]:
    """Return the numeric columns whose heading denotes head motion, in table order."""
    names = []
    for name in _match_headings(participants, _MOTION_HEADING):
        values = participants[name][~is_missing(participants[name])]
        if len(values) and pd.to_numeric(values, errors="coerce").notna().all():
            names.append(name)
    return names


def find_motion_column(participants: pd.DataFrame) -> str | None:
    """Return the first of `find_motion_columns`, or None if there is none."""
    return next(iter(find_motion_columns(participants)), None)


def _match_headings(participants: pd.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    return [
        name
        for name in participants.columns.drop_duplicates(keep=False)
        if pattern.fullmatch(normalize_heading(name))
    ]
