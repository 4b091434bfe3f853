"""The participant that a scan ID refers to."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse

from connectra.data.nuisance import find_participant_columns, find_site_columns
from connectra.design.columns import parse_factor

# Without a digit, a remainder with more scans than this may be a site or a diagnosis.
_MAX_AMBIGUOUS_SCANS = 6
_SESSION_FIELD = re.compile(
    r"(?<![^\W\d_])((ses|task|run)-|(ses|sess|session|visit|wave|day|week|month)[-_ ]?\d)",
    re.IGNORECASE,
)
_PARTICIPANT_PREFIXES = ("", "sub", "subj", "subject")
# A field that denotes a session, run or condition, together with the separators before it.
_VISIT_FIELD = re.compile(
    r"(?:^|[\W_]+|(?<=\d))"
    r"(?:(?:ses|run|task|acq|dir)-[^\W_]+"
    r"|(?:ses|sess|session|visit|run|rest|time|timepoint|tp|wave|day|week|month|year|follow[-_]?up)"
    r"[-_ ]?\d{1,3}"
    r"|(?:pre|post)(?:op|test|treatment)?|baseline|follow[-_]?up|before|after|retest|rescan)"
    r"(?![^\W_])",
    re.IGNORECASE,
)
# A stem that contains a digit, followed by a date, a last field, or letters after a digit.
_STEM_AND_SUFFIX = re.compile(
    r"(?P<stem>.*?\d.*?)"
    r"(?:[\W_]+(?P<date>(?:19|20)\d\d-?[01]\d-?[0-3]\d)|[\W_]+[^\W_]+|(?<=\d)[^\W\d_]+\d{0,2})"
)


def parse_participant_id(scan_id: str) -> str:
    """Return `scan_id` without the fields that denote a session, run or condition.

    Examples
    --------
    >>> [parse_participant_id(name) for name in ("sub-01_ses-1", "P07_post", "12_visit2", "NYU_3")]
    ['sub-01', 'P07', '12', 'NYU_3']
    """
    participant_id = _VISIT_FIELD.sub("", scan_id).strip("-_./ ")
    return scan_id if participant_id.casefold() in _PARTICIPANT_PREFIXES else participant_id


def parse_participant_ids(scan_ids: Sequence[str]) -> list[str]:
    """Apply `parse_participant_id` to all IDs, except where the field numbers the participants.

    In HC_rest_001, HC_rest_002 and so on, the remainder HC has too many scans to be a participant.
    A remainder that has a digit, or that is followed by a session, can have any number of scans.
    """
    participant_ids = [parse_participant_id(scan_id) for scan_id in scan_ids]
    counts = Counter(participant_ids)
    max_count = max(_MAX_AMBIGUOUS_SCANS, len(counts))
    return [
        participant_id
        if counts[participant_id] <= max_count
        or re.search(r"\d", participant_id)
        or _SESSION_FIELD.search(scan_id)
        else scan_id
        for scan_id, participant_id in zip(scan_ids, participant_ids, strict=True)
    ]


def encode_participants(
    scan_ids: Sequence[str], file_ids: Sequence[str] | None, table: pd.DataFrame
) -> np.ndarray:
    """Return one code per scan, equal if the IDs, file names or `table` denote one participant."""
    labels: list[ArrayLike] = [np.array(parse_participant_ids(scan_ids))]
    if file_ids is not None:
        labels.append(np.array(parse_participant_ids(file_ids)))
    for name in find_participant_columns(table):
        if any(not table.duplicated([name, site]).any() for site in find_site_columns(table)):
            continue  # Each site may number its own participants.
        cells = parse_factor(table, name).dropna()
        ids = pd.Series(parse_participant_ids(cells.tolist()), cells.index, dtype=object)
        labels.append(ids.reindex(table.index))
    return merge_labels(*labels)


def merge_labels(*labelings: ArrayLike) -> np.ndarray:
    """Return codes from 0 that are equal for scans that are connected by equal labels.

    Each of `labelings` has one label per scan. A missing label connects nothing.
    """
    pairs = []
    for labels in labelings:
        rows = pd.Series(np.arange(len(np.asarray(labels))))
        first_rows = rows.groupby(np.asarray(labels)).transform("first").fillna(rows)
        pairs.append(np.column_stack([rows, first_rows]).astype(int))
    return connect_pairs(np.concatenate(pairs), len(rows))


def connect_pairs(pairs: np.ndarray, count: int) -> np.ndarray:
    """Return the connected component of each of `count` indices, given `pairs` (n_pairs, 2)."""
    graph = sparse.coo_array((np.ones(len(pairs)), tuple(pairs.T)), shape=(count, count))
    return pd.factorize(sparse.csgraph.connected_components(graph, directed=False)[1])[0]


def find_shared_stems(scan_ids: Sequence[str]) -> list[str] | None:
    """Return each ID's stem if the IDs appear to be stems with a few recurring suffixes.

    P01_a and P01_b may be two scans of one participant or two members of a family, so a shared stem
    is weaker evidence than a field that `parse_participant_id` recognizes. A site prefix, as in
    UM_1_0050272, is no evidence: it has more distinct suffixes than stems.

    Returns
    -------
    list of str or None
        One stem per ID, or None if the IDs have no such structure.
    """
    rows: list[tuple[str, str | None]] = []
    prefixes = {match["stem"] for match in map(_STEM_AND_SUFFIX.fullmatch, scan_ids) if match}
    for scan_id in scan_ids:
        match = _STEM_AND_SUFFIX.fullmatch(scan_id)
        if match is None or scan_id in prefixes:
            rows.append((scan_id, None))
        else:
            rows.append((match["stem"], "date" if match["date"] else scan_id[match.end("stem") :]))
    table = pd.DataFrame(rows, columns=["stem", "suffix"])
    shared = table[table["stem"].duplicated(keep=False)]
    if 0 < shared["suffix"].nunique() <= shared["stem"].nunique():
        return table["stem"].tolist()
    return None
