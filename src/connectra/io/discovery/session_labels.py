"""Recognition of a session label by the other labels at its index in the paths."""

import re
from collections.abc import Iterator, Sequence

from connectra.data.participant_ids import parse_participant_id
from connectra.io.discovery.file_names import ScanEntry

_HCP_MODALITY = re.compile(r"[rt]fMRI_")


def assign_session_labels(entries: list[ScanEntry], ids: Sequence[str]) -> None:
    """Make sessions, in place, of the fields that replace a recognized session label.

    If 100206_REST1_ts is a session of 100206, then so is 100206_WM_ts. Nothing changes if the
    labels are part of the table's `ids`.
    """
    entries = [entry for entry in entries if "ses" not in entry.entities]
    fields = {entry: list(_iter_fields(entry)) for entry in entries}
    contexts, recognized = set(), set()
    for entry in entries:
        participant_fields = re.split(r"[/_]", parse_participant_id(_get_path(entry)))
        for field, context in fields[entry]:
            if field not in participant_fields and list(context[1]) == participant_fields:
                contexts.add(context)
                recognized.add((field, context[0]))
    labels = {(field, c[0]) for entry in entries for field, c in fields[entry] if c in contexts}
    id_fields = {field for name in ids for field in re.split(r"[\W_]", name.casefold())}
    if labels == recognized or any(field.casefold() in id_fields for field, _ in labels):
        return
    for entry in entries:
        for field, (index, _) in fields[entry]:
            if (field, index) in labels:
                entry.entities["ses"] = field
                pattern = rf"(^|[/_])({_HCP_MODALITY.pattern})?{re.escape(field)}(?=$|[/_])"
                entry.directory = re.sub(pattern, "", entry.directory).strip("/_")
                entry.participant = re.sub(pattern, "", entry.participant).strip("_")


def _get_path(entry: ScanEntry) -> str:
    return _HCP_MODALITY.sub("", entry.participant_path).strip("/")


def _iter_fields(entry: ScanEntry) -> Iterator[tuple[str, tuple[int, tuple[str, ...]]]]:
    """Yield each field of the path, with its context: its index and the other fields."""
    fields = re.split(r"[/_]", _get_path(entry))
    for index, field in enumerate(fields):
        yield field, (index, (*fields[:index], *fields[index + 1 :]))
