"""Detection of a table's participant, family, site and acquisition columns from their headings."""

import re
from collections.abc import Collection

import pandas as pd

from connectra.design.columns import is_missing, normalize_heading, parse_factor
from connectra.exceptions import InputError

# The patterns match the result of `normalize_heading`.
_PARTICIPANT_HEADING = re.compile(
    r"(src)?(sub|subj|subject|participant|person|patient|individual)(id|name|code|no|num|number)?"
)
_FAMILY_HEADING = re.compile(
    r"(rel)?(family|fam|household|pedigree|sibship|twinpair|twinset)(id|code|no|num|number)?|fid"
    r"|(mother|father|pair)id"
)
_SITE_HEADING = re.compile(
    r"(scan|scanning|imaging|f?mri?|study|acquisition|acq|recruit(ment|ing)|data|collection"
    r"|assessment|clinical|research|trial|test(ing)?|enroll?ment|medical)*"
    r"((site|cent(er|re)|scanner|hospital|institution|clinic)s?)+"
    r"(id|name|code|label|no|num|number|model|type|make|vendor|manufacturer|serial)*l?"
)
# Headings that may denote a site or something else, such as dataset, cohort and lesion_site.
_SITE_WORDS = re.compile(
    r"\b(site|cent(er|re)|scanner|hospital|institut(e|ion)|clinic|data ?(set|base)|cohort|study"
    r"|batch|vendor|manufacturer|protocol|coil)s?\b"
)
_FUNCTIONAL_SCAN = r"(func(tional)?|rest(ing)?|rs|f?mri|bold|epi|scan)*"
_REPETITION_TIME_HEADING = re.compile(
    rf"{_FUNCTIONAL_SCAN}(tr|repetitiontime){_FUNCTIONAL_SCAN}(in)?(m?s|m?secs?|(milli)?seconds)?"
)
# A count of volumes. Other headings, such as frames_ok, may describe another stage of processing.
_LENGTH_QUALIFIERS = (
    r"(n|nr|no|num|number|of|count|total|usable|used|kept|retained|remaining|valid|uncensored"
    r"|func|rest|rsfmri|fmri|bold|scan)*"
)
_LENGTH_HEADING = re.compile(
    rf"{_LENGTH_QUALIFIERS}((volume|vol|frame|timepoint|tr)(s|count)|n(vol|tr)){_LENGTH_QUALIFIERS}"
)
_VOLUME_COUNT_RANGE = (10, 20_000)  # of the median; outside it are visits and cubic millimetres
_MOTION_HEADING = re.compile(
    r"(func|rest|rsfmri|fmri|qc)?(mean|avg|average|median)?"
    r"(m?fd|(head)?motion|framewisedisplacement|rel(ative)?(mean)?rms)"
    r"(mean|avg|average|median)?(power|jenkinson)?(mm)?"
)


_MIN_IDENTIFIER_COUNT = 5


def split_heading(heading: object) -> str:
    """Return the words of a heading in lower case: "nVolumes_2" gives "n volumes 2"."""
    text = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", str(heading))
    return " ".join(re.findall(r"[^\W\d_]+|\d+", text.casefold()))


def has_site_word(heading: object) -> bool:
    """Return whether a word of `heading` may denote a site."""
    return bool(_SITE_WORDS.search(split_heading(heading)))


def list_trait_columns(participants: pd.DataFrame, site_columns: Collection[str]) -> list[str]:
    """Return the columns that are neither `site_columns` nor appear to describe the acquisition."""
    excluded = set(map(normalize_heading, site_columns))
    excluded.add(normalize_heading(find_repetition_time_column(participants)))
    return [
        name
        for name in participants.columns.drop_duplicates(keep=False)
        if normalize_heading(name) not in excluded and not has_site_word(name)
    ]


def find_participant_columns(participants: pd.DataFrame) -> list[str]:
    """Return the columns whose heading denotes a participant and whose values are identifiers."""
    return _select_identifiers(participants, _match_headings(participants, _PARTICIPANT_HEADING))


def find_family_columns(participants: pd.DataFrame) -> list[str]:
    """Return the columns whose heading denotes a family and whose values are identifiers."""
    return _select_identifiers(participants, _match_headings(participants, _FAMILY_HEADING))


def find_repetition_time_column(participants: pd.DataFrame) -> str | None:
    """Return the most complete column of positive numbers whose heading denotes a TR, or None."""
    names = _match_headings(participants, _REPETITION_TIME_HEADING)
    columns = {name: read_numbers(participants[name]) for name in names}
    counts = {name: len(x) for name, x in columns.items() if x is not None and (x > 0).all()}
    return max(counts, key=counts.__getitem__, default=None)


def find_length_column(participants: pd.DataFrame) -> str | None:
    """Return the column that counts each scan's volumes, or None if none does or all are equal.

    Of several, it is the one with the smallest counts, which are those after censoring.
    """
    totals = {}
    for name in _match_headings(participants, _LENGTH_HEADING):
        counts = read_numbers(participants[name])
        if counts is None or counts.nunique() < 2 or (counts % 1).any() or counts.min() < 0:
            continue
        if _VOLUME_COUNT_RANGE[0] <= counts.median() <= _VOLUME_COUNT_RANGE[1]:
            totals[name] = counts.mean()
    return min(totals, key=totals.__getitem__, default=None)


def find_site_columns(participants: pd.DataFrame) -> list[str]:
    """Return the columns whose heading denotes a site and that have two or more levels."""
    return [
        name
        for name in _match_headings(participants, _SITE_HEADING)
        if parse_factor(participants, name).nunique() > 1
    ]


def find_site_column(participants: pd.DataFrame) -> str | None:
    """Return the column that identifies each scan's site.

    Parameters
    ----------
    participants : pandas.DataFrame
        One row per scan.

    Returns
    -------
    str or None
        The site column that has the most levels and is the most complete, or None if there is none.

    Raises
    ------
    InputError
        If no site column determines all the others.
    """
    names = find_site_columns(participants)
    if not names:
        return None
    sites = pd.DataFrame({name: parse_factor(participants, name) for name in names})
    combinations = sites.dropna().drop_duplicates()
    if not (is_finest := combinations.nunique() == len(combinations)).any():
        raise InputError(
            f"The columns {', '.join(names)} each appear to identify the site, but they partition "
            "the scans differently. Name the site column with `site`.",
            "site",
        )
    return str(sites.count()[is_finest].idxmax())


def find_motion_columns(participants: pd.DataFrame) -> list[str]:
    """Return the numeric columns whose heading denotes head motion, in table order."""
    names = _match_headings(participants, _MOTION_HEADING)
    return [name for name in names if read_numbers(participants[name]) is not None]


def find_motion_column(participants: pd.DataFrame) -> str | None:
    """Return the first of `find_motion_columns`, or None if there is none."""
    return next(iter(find_motion_columns(participants)), None)


def read_numbers(cells: pd.Series) -> pd.Series | None:
    """Return the cells that are not missing, or None unless there are some and all are numbers."""
    numbers = pd.to_numeric(cells[~is_missing(cells)], errors="coerce")
    return numbers.astype(float) if len(numbers) and numbers.notna().all() else None


def _select_identifiers(participants: pd.DataFrame, names: list[str]) -> list[str]:
    """Omit the columns that contain a few categories, such as patient (yes or no)."""
    identifiers = []
    for name in names:
        values = parse_factor(participants, name).dropna()
        count = values.nunique()
        is_numbered = values.astype(str).str.contains(r"[^\W\d_][-_ ]?\d").all()
        is_named = normalize_heading(name).endswith("id")
        if count >= _MIN_IDENTIFIER_COUNT or (count > 1 and (is_numbered or is_named)):
            identifiers.append(name)
    return identifiers


def _match_headings(participants: pd.DataFrame, pattern: re.Pattern[str]) -> list[str]:
    return [
        name
        for name in participants.columns.drop_duplicates(keep=False)
        if pattern.fullmatch(normalize_heading(name))
    ]
