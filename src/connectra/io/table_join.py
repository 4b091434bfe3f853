"""Joining scans to the rows of the participants table."""

import re
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

import pandas as pd

from connectra._utils.text import format_truncated_list
from connectra.data.exclusions import Exclusion, ExclusionCode
from connectra.data.participant_ids import parse_participant_id
from connectra.data.provenance import Provenance
from connectra.design.columns import normalize_heading
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import ScanEntry
from connectra.io.id_matching import (
    are_numbers_shifted,
    are_numeric_keys,
    build_id_keys,
    find_counter_start,
    match_names,
    normalize_id,
)
from connectra.io.row_selection import select_rows
from connectra.io.tables.participants import describe_table, list_ids

# These match the result of `normalize_heading`.
SESSION_HEADINGS = ("sessionid", "session", "ses")
VISIT_HEADINGS = (*SESSION_HEADINGS, "visit", "timepoint", "eventname")
# These tools number their inputs by position, starting at the given value.
_FIRST_NUMBERS = {"fsl": 0, "conn": 1, "gift": 1}


@dataclass
class Session:
    """The runs of one session, the index of their table row, and a key of their participant."""

    row: int
    runs: list[ScanEntry]
    participant: str


def normalize_session(value: object) -> str:
    """Return a key that is equal for ses-01, session_1 and 1."""
    return normalize_id(str(value), prefix="ses|sess|session|visit|timepoint")


def join_table(
    entries: list[ScanEntry],
    table: pd.DataFrame | None,
    id: str,
    provenance: Provenance,
    where: str | None = None,
) -> tuple[pd.DataFrame, list[Session]]:
    """Return the table, built from the scans' names if None, and the sessions in its row order.

    Rows without a scan and scans without a row are added to `provenance.exclusions`. If a scan
    matches several rows, the condition `where` selects among them.
    """
    names = _list_names(entries, _are_directories_needed(entries))
    if table is None:
        names = [name or str(index + 1) for index, name in enumerate(names)]
        rows, unique_names = pd.factorize(pd.Series(names))
        return pd.DataFrame({id: unique_names}), _group_runs(entries, rows, names)
    ids = list_ids(table, id)
    if entries[0].scan and [entry.stem for entry in entries] == ids:
        return table, _group_runs(entries, range(len(ids)), names)
    is_numbered = all(entry.pipeline in _FIRST_NUMBERS for entry in entries)
    has_subject_numbers = any(re.search(r"(?i)subject[\W_]*\d+$", name) for name in ids)
    if not entries[0].stem or (is_numbered and not has_subject_numbers):
        provenance.notes.append("The scans have no IDs, and were joined to the table by row order.")
        return table, _join_by_position(entries, table, ids)
    return table, _join_by_id(entries, table, id, ids, provenance, where)


def _join_by_position(
    entries: list[ScanEntry], table: pd.DataFrame, ids: list[str]
) -> list[Session]:
    rows = list(range(len(entries)))
    first_number = _FIRST_NUMBERS.get(entries[0].pipeline or "", 0)
    if is_numbered := all(entry.participant for entry in entries):
        rows = [int(re.findall(r"\d+", entry.participant)[-1]) - first_number for entry in entries]
    hint = f"Set `id` to a column of positions: Subject{first_number}, Subject{first_number + 1}..."
    if set(rows) != set(range(len(table))):
        raise InputError(
            f"{entries[0].path}: there are {len(set(rows))} scans without IDs, at positions up to "
            f"{max(rows) + 1}, but {describe_table(table)} has {len(table)} rows. "
            + (hint if is_numbered else "Provide one row per scan, in the same order."),
            "id",
        )
    numbers = [
        int(m[1] or 0) for name in ids if (m := re.fullmatch(r"\D*<(\d*)>", normalize_id(name)))
    ]
    could_be_ids = len(set(numbers)) == len(table) and min(numbers) <= len(table)
    if is_numbered and could_be_ids and numbers != sorted(numbers):
        raise InputError(
            f"{entries[0].path} is numbered by position, from {first_number}, but the IDs of "
            f"{describe_table(table)} are in another order ({format_truncated_list(ids)}). {hint}",
            "id",
        )
    return _group_runs(entries, rows, list(map(str, rows)))


def _join_by_id(
    entries: list[ScanEntry],
    table: pd.DataFrame,
    id: str,
    ids: list[str],
    provenance: Provenance,
    where: str | None,
) -> list[Session]:
    names, participant_keys, candidates = _find_candidate_rows(entries, ids)
    if not any(candidates):
        raise InputError(_describe_no_overlap(entries, table, id), "id")
    for entry, own_rows in zip(entries, candidates, strict=True):
        if own_rows and parse_participant_id(ids[own_rows[0]]) == ids[own_rows[0]]:
            _parse_session_label(entry)
    matches = select_rows(
        entries, _match_sessions(entries, candidates, table, id), table, id, where
    )
    rows = [matched_rows[0] if matched_rows else None for matched_rows in matches]
    sessions = _group_runs(entries, rows, participant_keys)
    scan_list = format_truncated_list([entry.stem for entry in entries])
    if not sessions:
        raise InputError(
            f"The sessions of the files ({scan_list}) differ from those that "
            f"{describe_table(table)} lists for these participants. Check its session column."
        )
    unused_rows = sorted(set(range(len(ids))).difference(*matches))
    example, example_id = sessions[0].runs[0], ids[sessions[0].row]
    example_name = names[entries.index(example)]
    if not all(candidates) and _are_positions(names, ids, example_name, example_id):
        raise InputError(
            f"The files ({scan_list}) appear to be numbered by position: their numbers do not "
            f"all match the {id} of {describe_table(table)} "
            f"({format_truncated_list(ids)}). Set `id` to a column of the files' names.",
            "id",
        )
    if not all(candidates) and unused_rows and are_numbers_shifted(names, ids):
        raise InputError(
            f"The numbers of the files ({scan_list}) and of the {id} of {describe_table(table)} "
            f"({format_truncated_list(ids)}) appear to differ by one, because only one of them "
            "starts at 0. Set `id` to a column of the files' names. If equal numbers are one "
            "participant, remove the file or row numbered 0.",
            "id",
        )
    provenance.exclusions += _list_rows_without_scan(unused_rows, ids, sessions)
    for entry, name, matched_row in zip(entries, names, rows, strict=True):
        if matched_row is None:
            reason = f"has a scan ({entry.path}), but is not in the table"
            provenance.exclusions.append(
                Exclusion("subject", name, ExclusionCode.NOT_IN_TABLE, reason)
            )
    note = f"Scans were joined to the table by {id}"
    note += "." if example.stem == example_id else f": {example.stem} is {example_id}."
    if len(unused_rows) or None in rows:
        note += (
            f" Rows without a scan: {len(unused_rows):,}; "
            f"scans without a row: {rows.count(None):,}."
        )
    provenance.notes.append(note)
    return sessions


def _list_rows_without_scan(
    rows: list[int], ids: list[str], sessions: list[Session]
) -> list[Exclusion]:
    """Return one exclusion per ID without a scan, and one per other row of a scanned ID."""
    scanned_ids = {ids[session.row] for session in sessions}
    names = [
        f"{ids[row]} (row {row + 1} of the table)"
        if ids[row] in scanned_ids
        else ids[row] or f"row {row + 1} of the table"
        for row in rows
    ]
    reason = "in the table, but has no scan"
    return [Exclusion("subject", n, ExclusionCode.NO_SCAN, reason) for n in dict.fromkeys(names)]


def _parse_session_label(entry: ScanEntry) -> None:
    """Set the session of an entry that has none from a field such as _pre or visit2/, in place."""
    path = entry.participant_path
    participant_fields = re.split(r"[\W_]", parse_participant_id(path))
    fields = re.split(r"[\W_]", path)
    if label := "".join(field for field in fields if field not in participant_fields):
        entry.entities.setdefault("ses", label)


def _are_positions(names: list[str], ids: list[str], example_name: str, example_id: str) -> bool:
    """Return whether partly matched `names` count the scans, so that a match may be accidental."""
    names = list(dict.fromkeys(names))
    start = find_counter_start(names)
    if start is None or (example_id in example_name and not example_id.isdecimal()):
        return False
    is_shifted = (start == 0) != (normalize_id("0") in map(normalize_id, ids))
    return is_shifted or (
        len(names) == len(ids) and not example_name.startswith(("sub-", example_id))
    )


def _are_directories_needed(entries: list[ScanEntry]) -> bool:
    """Return whether only directories distinguish participants, as in s01/rest.txt."""
    names = {entry.participant for entry in entries}
    if all(name.startswith("sub-") for name in names):
        return False
    return "" in names or len(names) < len({(e.directory, e.participant) for e in entries})


def _list_names(entries: list[ScanEntry], with_directories: bool) -> list[str]:
    names = (e.participant_path if with_directories else e.participant for e in entries)
    return [name.strip("/") or entry.stem for name, entry in zip(names, entries, strict=True)]


def _find_candidate_rows(
    entries: list[ScanEntry], ids: list[str]
) -> tuple[list[str], list[str], list[list[int]]]:
    """Return each entry's name, a key of its participant, and the rows whose ID matches it."""
    rows_by_key = defaultdict(list)
    for row, name in enumerate(ids):
        rows_by_key[normalize_id(name)].append(row)
    rows_by_key.pop("", None)
    for entry in entries:
        labels = re.findall(r"/sub-0*([a-z]*\d[^\W_]*)", f"/{entry.participant_path}".casefold())
        if len(set(labels)) > 1:
            raise InputError(
                f"{entry.path} is in the directory {entry.directory}, of another participant."
            )
    for with_directories in (_are_directories_needed(entries), True):
        names = _list_names(entries, with_directories)
        matches = match_names(names, rows_by_key)
        participant_keys, candidates = [], []
        for entry, name in zip(entries, names, strict=True):
            run_keys = [key for key in _list_run_keys(entry, name) if key in rows_by_key]
            rows = [row for key in run_keys[:1] or matches[name] for row in rows_by_key[key]]
            if all(ids[row] in matches for row in rows):  # sub-1 and sub-01 each have a file
                rows = [row for row in rows if ids[row] == name] or rows
            participant_keys.append(ids[rows[0]] if rows and not run_keys else name)
            candidates.append(rows)
        if any(candidates):
            break
    return names, participant_keys, candidates


def _list_run_keys(entry: ScanEntry, name: str) -> list[str]:
    """Return the keys of IDs that name the entry's run or session, the most specific first."""
    fields = entry.stem.split("_") if entry.entities else []
    ids = ["_".join(fields[:n]) for n in range(len(fields), entry.participant.count("_") + 1, -1)]
    if "ses" in entry.entities:
        ids.append(f"{name}_ses-{entry.entities['ses']}")
        if not name[-1].isalpha():
            ids.append(f"{name}_{entry.entities['ses']}")
    return list(map(normalize_id, ids))


def _find_row_sessions(entries: list[ScanEntry], table: pd.DataFrame, id: str) -> list[str] | None:
    """Return each row's session, from the first column with the entries' session labels."""
    labels = {e.entities["ses"] for e in entries if "ses" in e.entities}
    if not labels:
        return None
    keys = set(map(normalize_session, labels))
    # Words such as pre and post identify a column under any heading, but 1 and 2 do not.
    are_distinctive = not table[id].is_unique and not are_numeric_keys(keys)
    superset = None  # A column may have more sessions than were selected.
    for name, values in table.items():
        sessions = list(map(normalize_session, values))
        if normalize_heading(name) in VISIT_HEADINGS and keys.intersection(sessions):
            if len(set(sessions)) == len(keys) and set(sessions) != keys:
                raise InputError(
                    f"The files have the sessions {format_truncated_list(sorted(labels))}, but the "
                    f"column '{name}' of {describe_table(table)} has "
                    f"{format_truncated_list(list(values.unique()))}. Use the files' labels in it."
                )
            return sessions
        if are_distinctive and keys == set(sessions):
            return sessions
        if are_distinctive and keys < set(sessions) and not table.duplicated([id, name]).any():
            superset = superset or sessions
    return superset


def _match_sessions(
    entries: list[ScanEntry], candidates: list[list[int]], table: pd.DataFrame, id: str
) -> list[list[int]]:
    """Return the `candidates` of each entry that have its session, if the table has sessions."""
    row_sessions = _find_row_sessions(entries, table, id)
    return [
        [row for row in rows if row_sessions[row] == normalize_session(entry.entities["ses"])]
        if row_sessions and "ses" in entry.entities
        else rows
        for entry, rows in zip(entries, candidates, strict=True)
    ]


def _group_runs(
    entries: list[ScanEntry], rows: Iterable[int | None], participant_keys: list[str]
) -> list[Session]:
    sessions: dict[tuple[int, str], Session] = {}
    for entry, row, participant in zip(entries, rows, participant_keys, strict=True):
        if row is not None:
            key = row, normalize_session(entry.entities.get("ses", ""))
            sessions.setdefault(key, Session(row, [], participant)).runs.append(entry)
    return sorted(sessions.values(), key=lambda session: session.row)


def _describe_no_overlap(entries: list[ScanEntry], table: pd.DataFrame, id: str) -> str:
    names = _list_names(entries[:50], with_directories=True)
    options = []
    for column, values in table.items():
        matches = match_names(names, build_id_keys(map(str, values.dropna())))
        if len(set().union(*matches.values())) > min(len(matches), len(table)) / 2:
            options.append(f"`id={column}`")
    hint = "Set `id` to the column of IDs; pass a stack of all scans as a single file."
    hint = f"Try {' or '.join(options[:4])}." if options else hint
    scans = format_truncated_list([e.stem if e.scan else e.path for e in entries])
    if id not in table:
        return (
            f"There is no column '{id}' in {describe_table(table)} to match {scans}. "
            f"Its columns are {format_truncated_list(list(table.columns), 12)}. {hint}"
        )
    return (
        f"No scan is in {describe_table(table)}. The scans are {scans}; the table's {id} has "
        f"{format_truncated_list(table[id].dropna().tolist()) or 'no values'}. {hint}"
    )
