"""Selection of one atlas, task and denoising strategy among a pipeline's outputs."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

from connectra._utils.text import format_truncated_list
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import ENTITY_SYNONYMS, ScanEntry
from connectra.io.readers.formats import FORMAT_SUFFIXES, get_format_suffix

_ENTITY_PARAMETERS = ("atlas", "task", "denoising")
# These must be equal across the cohort. Any other entity may differ between people.
_COHORT_ENTITIES = (*_ENTITY_PARAMETERS, "stat", "condition", "network", "hash")
_RUN_ENTITIES = ("run", "dir")
_CONTENT_PRIORITY = ("series", "correlation", "matrix", "fisher-z", "covariance")


def parse_entity_filters(
    select: Mapping[str, str] | Sequence[str] | None, **named_filters: str | None
) -> dict[str, str]:
    """Merge `select`, a mapping or ENTITY=VALUE strings, with the filters that are not None."""
    if not isinstance(select, Mapping):
        pairs = [select] if isinstance(select, str) else select or []
        if invalid := [pair for pair in pairs if "=" not in pair]:
            message = f"`select` takes ENTITY=VALUE, such as space=fsLR; got {invalid[0]!r}."
            raise InputError(message, "select")
        select = dict(pair.split("=", 1) for pair in pairs)
    filters = {**named_filters, **select}.items()
    return {ENTITY_SYNONYMS.get(k, k): str(value) for k, value in filters if value is not None}


def select_entries(
    entries: list[ScanEntry], filters: dict[str, str], kind: str | None, notes: list[str]
) -> list[ScanEntry]:
    """Return the entries of `kind` that pass `filters`; raise if alternatives remain."""
    entries = _select_content(entries, kind)
    for key, values in filters.items():
        entries = _apply_filter(entries, key, values)
    if all(entry.pipeline for entry in entries):
        entries = _select_format(entries)
    pooled_keys = {key for key, values in filters.items() if "," in values} - {"atlas"}
    _check_no_alternatives(entries, pooled_keys)
    for key in _ENTITY_PARAMETERS:
        if key in entries[0].entities:
            notes.append(f"The {key} is {format_truncated_list(_list_values(entries, key))}.")
    if entries[0].pipeline == "conn":  # the file of all subjects repeats the per-subject files
        return [entry for entry in entries if not entry.person] or entries
    return _drop_concatenated_runs(entries, notes)


def _select_content(entries: list[ScanEntry], kind: str | None) -> list[ScanEntry]:
    """Select a pipeline's outputs of `kind`, or else of the first content in priority order."""
    outputs = [entry for entry in entries if entry.pipeline]
    if not outputs:
        return entries
    for content in (kind, *_CONTENT_PRIORITY[1:], "series") if kind else _CONTENT_PRIORITY:
        if selected := [entry for entry in outputs if entry.content == content]:
            person_count = len({entry.person for entry in outputs})
            # A few names that resemble a pipeline's must not hide a directory of other scans.
            others = [e for e in entries if not e.pipeline and not e.person.startswith("sub-")]
            return selected + others if len(others) > 3 * person_count + 10 else selected
    raise InputError(
        f"{outputs[0].path} and the files with it hold confounds, partial correlations or other "
        "measures. Pass series or Pearson matrices; connectra extract computes series from images."
    )


def _select_format(entries: list[ScanEntry]) -> list[ScanEntry]:
    """Select one file of each scan that exists in several formats, in FORMAT_SUFFIXES order."""
    scans = defaultdict(list)
    for entry in entries:  # XCP-D may write den- in the name of the CIFTI file only
        scans[entry.path.parent, re.sub("_den-[^_]+", "", entry.stem)].append(entry)
    selected = []
    for group in scans.values():
        suffixes = [get_format_suffix(entry.path.name) for entry in group]
        preferred = next(suffix for suffix in FORMAT_SUFFIXES if suffix in suffixes)
        selected += [e for e, suffix in zip(group, suffixes, strict=True) if suffix == preferred]
    return selected


def _list_values(entries: Iterable[ScanEntry], key: str) -> list[str]:
    return sorted({entry.entities.get(key, "none") for entry in entries})


def _apply_filter(entries: list[ScanEntry], key: str, values: str) -> list[ScanEntry]:
    def normalize_value(value: str) -> str:
        return re.sub(rf"^({key}-)?0*(?=.)", "", value.strip().casefold())

    def list_labels(entry: ScanEntry) -> set[str]:
        value = entry.entities.get(key, "none")
        labels = [value, *value.split("+")]
        if key == "atlas" and key not in entry.entities:  # any whole field of the path can name it
            labels += re.split(r"[\W_]", f"{entry.directory}/{entry.stem}")
        return set(map(normalize_value, labels))

    labels = [list_labels(entry) for entry in entries]
    requested = {normalize_value(value): value for value in values.split(",")}
    if absent := sorted(requested.keys() - set().union(*labels)):
        raise InputError(
            f"No file has the {key} '{requested[absent[0]]}'. "
            f"The files have: {', '.join(_list_values(entries, key))}."
        )
    return [entry for entry, own in zip(entries, labels, strict=True) if own & requested.keys()]


def _check_no_alternatives(entries: list[ScanEntry], pooled_keys: set[str]) -> None:
    sessions = defaultdict(list)
    for entry in entries:
        sessions[entry.directory, entry.person, entry.entities.get("ses")].append(entry)
    keys = {key for entry in entries for key in entry.entities} - {"ses", *_RUN_ENTITIES}
    choices = []
    for key in sorted(keys - pooled_keys):
        groups = [entries] if key in _COHORT_ENTITIES else sessions.values()
        if any(len(_list_values(group, key)) > 1 for group in groups):
            values = _list_values(entries, key)
            parameter = key if key in _ENTITY_PARAMETERS else f"select={key}"
            choices.append(f"{key}: {', '.join(values)} (such as `{parameter}={values[0]}`)")
    if choices:
        raise InputError(
            f"{entries[0].path} and the files with it are alternative outputs. "
            f"Select the {'; and the '.join(choices)}.",
            *_ENTITY_PARAMETERS,
            "select",
        )


def _drop_concatenated_runs(entries: list[ScanEntry], notes: list[str]) -> list[ScanEntry]:
    """Drop the concatenations that XCP-D writes beside a session's single runs."""
    sessions = defaultdict(list)
    for entry in entries:
        entities = frozenset(
            item for item in entry.entities.items() if item[0] not in _RUN_ENTITIES
        )
        sessions[entry.directory, entry.person, entities].append(entry)
    dropped = set()
    for group in sessions.values():
        key_counts = {entry: len(entry.entities) for entry in group if entry.pipeline == "bids"}
        dropped |= {
            entry for entry, count in key_counts.items() if count < max(key_counts.values())
        }
    if dropped:
        notes.append(
            f"{len(dropped)} files of concatenated runs, such as "
            f"{min(entry.path.name for entry in dropped)}, were ignored for the single runs."
        )
    return [entry for entry in entries if entry not in dropped]
