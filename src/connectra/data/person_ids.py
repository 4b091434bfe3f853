"""The person that a scan ID refers to."""

import re
from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

MAX_SCANS_PER_PERSON = 6
_BIDS_SUBJECT = re.compile(r"sub-[^\W_]+_(?:ses|task|run)-")
_PERSON_PREFIXES = ("", "sub", "subj", "subject")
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


def parse_person_id(scan_id: str) -> str:
    """Return `scan_id` without the fields that denote a session, run or condition.

    Examples
    --------
    >>> [parse_person_id(name) for name in ("sub-01_ses-1", "P07_post", "12_visit2", "NYU_3")]
    ['sub-01', 'P07', '12', 'NYU_3']
    """
    person_id = _VISIT_FIELD.sub("", scan_id).strip("-_./ ")
    return scan_id if person_id.casefold() in _PERSON_PREFIXES else person_id


def parse_person_ids(scan_ids: Sequence[str]) -> list[str]:
    """Apply `parse_person_id` to a cohort's IDs, except where the field numbers the persons.

    In HC_rest_001, HC_rest_002 and so on, the remainder HC has too many scans to be a person.
    """
    person_ids = [parse_person_id(scan_id) for scan_id in scan_ids]
    counts = Counter(person_ids)
    max_count = max(MAX_SCANS_PER_PERSON, len(counts))
    return [
        person_id if counts[person_id] <= max_count or _BIDS_SUBJECT.match(scan_id) else scan_id
        for scan_id, person_id in zip(scan_ids, person_ids, strict=True)
    ]


def encode_persons(scan_ids: Sequence[str], file_persons: Sequence[str] | None) -> np.ndarray:
    """Return one code per scan, equal for scans whose IDs or file names denote one person."""
    id_codes = pd.factorize(np.array(parse_person_ids(scan_ids)))[0]
    if file_persons is None:
        return id_codes
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    file_codes = pd.factorize(np.array(parse_person_ids(file_persons)))[0]
    # Each scan is an edge of a bipartite graph between the two kinds of code.
    count = len(scan_ids)
    graph = coo_array((np.ones(count), (id_codes, count + file_codes)), shape=(2 * count,) * 2)
    return connected_components(graph, directed=False)[1][id_codes]


def find_shared_stems(scan_ids: Sequence[str]) -> list[str] | None:
    """Return each ID's stem if the IDs appear to be stems with a few recurring suffixes.

    P01_a and P01_b may be two scans of one person or two members of a family, so a shared stem
    is weaker evidence than a field that `parse_person_id` recognizes. A site prefix, as in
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
