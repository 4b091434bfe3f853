"""Selection of one atlas, task and denoising strategy among a pipeline's outputs."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path

from connectra._utils.text import format_truncated_list
from connectra.data.participant_ids import parse_participant_id
from connectra.exceptions import InputError
from connectra.io.discovery.auxiliary_files import drop_auxiliary_files, match_ids
from connectra.io.discovery.file_names import (
    ENTITY_SYNONYMS,
    TASK_NAMES,
    ScanEntry,
    parse_run_directories,
)
from connectra.io.discovery.session_labels import assign_session_labels
from connectra.io.readers.edge_vectors import find_session_labels
from connectra.io.readers.formats import FORMAT_SUFFIXES, get_format_suffix

_ENTITY_PARAMETERS = ("atlas", "task", "denoising")
# These must be equal across the cohort. Any other entity may differ between participants.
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


def pop_row_session(entries: list[ScanEntry], filters: dict[str, str]) -> str | None:
    """Remove and return a session filter that no path matches, since the rows of a stack may."""
    if "ses" in filters and not any("ses" in entry.entities for entry in entries):
        try:
            _apply_filter(entries, "ses", filters["ses"])
        except InputError:
            return filters.pop("ses")
    return None


def select_row_session(entries: list[ScanEntry], session: str) -> list[ScanEntry]:
    """Return the scans of stacks that have one of the comma-separated labels in `session`."""
    labels: dict[Path, list[str] | None] = {}
    for entry in entries:
        if entry.scan and entry.path not in labels:
            labels[entry.path] = find_session_labels(entry.scan.vectors)
        if entry.scan and (own_labels := labels[entry.path]):
            entry.entities.setdefault("ses", own_labels[entry.scan.position])
    return _apply_filter(entries, "ses", session)


def select_entries(
    entries: list[ScanEntry],
    filters: dict[str, str],
    kind: str | None,
    variable: str | None,
    ids: Sequence[str],
    notes: list[str],
) -> list[ScanEntry]:
    """Return the scans of `kind` that pass `filters`; raise if alternatives remain.

    `ids` are those of the participants table, and are empty without one.
    """
    entries = _select_content(entries, kind)
    parse_run_directories(entries, ids)
    for key, values in filters.items():
        entries = _apply_filter(entries, key, values)
    entries = drop_auxiliary_files(entries, kind, variable, ids, notes)
    if all(entry.pipeline for entry in entries):
        entries = _select_format(entries)
    assign_session_labels(entries, ids)
    resolved_keys = {key for key, values in filters.items() if key != "atlas" or "," not in values}
    id_fields = {field for name in ids for field in re.split(r"[\W_]", name)}
    id_fields |= {field.rstrip("0123456789") for field in id_fields}
    if id_fields.issuperset(_list_values(entries, "task")):  # each task has its own rows
        resolved_keys.add("task")
    _check_no_alternatives(entries, resolved_keys, filters)
    for key in _ENTITY_PARAMETERS:
        if key in entries[0].entities:
            notes.append(f"The {key} is {format_truncated_list(_list_values(entries, key))}.")
    if entries[0].pipeline == "conn":  # the stack repeats the single participants' files
        return [entry for entry in entries if not entry.participant] or entries
    return _drop_concatenated_runs(entries, notes)


@contextmanager
def suggest_path_filter(
    entries: list[ScanEntry], ids: Sequence[str], filters: dict[str, str]
) -> Iterator[None]:
    """Add to an error that mentions `atlas` an option and value that separate the files."""
    try:
        yield
    except InputError as error:
        used_keys = {*filters, *(key for entry in entries for key in entry.entities)}
        key = next((key for key in ("atlas", "denoising", "task") if key not in used_keys), None)
        if "atlas" not in error.parameters or not key:
            raise
        fields = _find_separating_fields(entries, ids)
        if not (fields := [field for field in fields if key == "atlas" or not field.isdecimal()]):
            raise
        if "task" not in used_keys and re.match(TASK_NAMES, fields[0].upper()):
            key = "task"
        message = (
            f"{error} A participant's files differ in the fields "
            f"{format_truncated_list(fields, 6)}, of which `{key}={fields[0]}` selects one."
        )
        raise InputError(message, *error.parameters, key) from None


def _find_separating_fields(entries: list[ScanEntry], ids: Sequence[str]) -> list[str]:
    """Return the fields that most participants have in some of their paths, but not in all.

    Those of the largest files are first, so that the suggestion is not a file of regressors.
    """
    paths = defaultdict(list)
    examples: dict[str, Path] = {}
    for entry, keys in match_ids(entries, ids).items():
        path = parse_participant_id(entry.participant_path)
        # A number alone could also select an ID, so the next field is appended too.
        fields = re.findall(r"[^/_.]+", path) + re.findall(r"(?<![^/_])\d+_[^\W\d_]+", path)
        paths[tuple(keys)].append(set(fields))
        examples |= dict.fromkeys(fields, entry.path)
    counts = Counter(f for own in paths.values() for f in set.union(*own) - set.intersection(*own))
    fields = sorted(field for field, count in counts.items() if 2 * count > len(paths))
    return sorted(fields, key=lambda field: (field.isdecimal(), -examples[field].stat().st_size))


def _select_content(entries: list[ScanEntry], kind: str | None) -> list[ScanEntry]:
    """Select a pipeline's outputs of `kind`, or else of the first content in priority order."""
    outputs = [entry for entry in entries if entry.pipeline]
    if not outputs:
        return entries
    for content in (kind, *_CONTENT_PRIORITY[1:], "series") if kind else _CONTENT_PRIORITY:
        if selected := [entry for entry in outputs if entry.content == content]:
            participant_count = len({entry.participant for entry in outputs})
            # A few names that resemble a pipeline's must not hide a directory of other scans.
            others = [e for e in entries if not e.pipeline and not e.participant.startswith("sub-")]
            return selected + others if len(others) > 3 * participant_count + 10 else selected
    # Entities such as desc- or from- mark the other tables of a preprocessing pipeline.
    scan_keys = {"ses", "task", "atlas", *_RUN_ENTITIES}
    if others := [e for e in entries if not e.pipeline and e.entities.keys() <= scan_keys]:
        return others
    raise InputError(
        f"{outputs[0].path} and the files with it contain confounds, partial correlations or other "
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
    """Return the entries that have one of the comma-separated `values` of the entity `key`."""

    def normalize_value(value: str) -> str:
        return re.sub(rf"^({key}-)?0*(?=.)", "", value.strip().casefold())

    def has_value(entry: ScanEntry, value: str) -> bool:
        if key in entry.entities:
            # BIDS labels have no punctuation, unlike those of a table.
            return normalize_value(entry.entities[key]) in (value, re.sub(r"[_ .-]", "", value))
        # Without the entity, whole fields of the path can name the value. A number may be an ID.
        can_be_field = key == "atlas" or not value.isdecimal()
        run_number = r"\d?" if key == "task" and value.isalpha() else ""
        pattern = rf"(?<![^\W_]|\+)0*{re.escape(value)}{run_number}(?![^\W_]|\+)"
        path = f"{entry.directory}/{entry.stem}".casefold()
        return value == "none" or bool(can_be_field and re.search(pattern, path))

    def has_component(entry: ScanEntry, value: str) -> bool:
        # reg-A_desc-B has the components A and B, whereas desc-A+B has the single label A+B.
        whole = entry.entities.get(key, "")
        labels = [v for v in re.findall("-([^_]+)", entry.stem) if f"+{v}+" in f"+{whole}+"]
        if key == "task":  # the HCP's REST1
            labels.append(whole + entry.entities.get("run", ""))
        return bool(whole) and value in map(normalize_value, labels)

    selected = set()
    for value in values.split(","):
        label = normalize_value(value)
        matches = [entry for entry in entries if has_value(entry, label)]
        matches = matches or [entry for entry in entries if has_component(entry, label)]
        if not matches:
            problem = f"The files have: {', '.join(_list_values(entries, key))}."
            if not any(key in entry.entities for entry in entries):
                examples = [f"{entry.directory}/{entry.path.name}".strip("/") for entry in entries]
                problem = f"It must be a field of the paths: {format_truncated_list(examples)}."
                problem += " To select by a column of the table, set `where`." * (key == "ses")
            raise InputError(
                f"No file has the {key} '{value}'. {problem}", *["where"] * (key == "ses")
            )
        selected.update(matches)
    return [entry for entry in entries if entry in selected]


def _check_no_alternatives(
    entries: list[ScanEntry], resolved_keys: set[str], filters: dict[str, str]
) -> None:
    sessions = defaultdict(list)
    for entry in entries:
        sessions[entry.directory, entry.participant, entry.entities.get("ses")].append(entry)
    keys = {key for entry in entries for key in entry.entities} - {"ses", *_RUN_ENTITIES}
    # A filter that matched a component, as the A of A+B and A+C, leaves alternatives.
    resolved_keys = resolved_keys - {
        key
        for key in filters
        if "," not in filters[key]
        and len({value.casefold() for value in _list_values(entries, key) if "+" in value}) > 1
    }
    ambiguous_keys = [
        key
        for key in sorted(keys - resolved_keys)
        if any(
            len(_list_values(group, key)) > 1
            for group in ([entries] if key in _COHORT_ENTITIES else sessions.values())
        )
    ]
    if not ambiguous_keys:
        return
    # The suggested values are those of one file, so that they can be combined.
    example = min(
        [(key not in entry.entities, entry.entities.get(key, "none")) for key in ambiguous_keys]
        for entry in entries
    )
    choices = []
    for key, (_, value) in zip(ambiguous_keys, example, strict=True):
        parameter = key if key in _ENTITY_PARAMETERS else f"select={key}"
        values = ", ".join(_list_values(entries, key))
        choices.append(f"{key}: {values} (such as `{parameter}={value}`)")
    raise InputError(
        f"{entries[0].path} and the files with it are alternative outputs. "
        f"Select the {'; and the '.join(choices)}.",
        *_ENTITY_PARAMETERS,
        "select",
    )


def _drop_concatenated_runs(entries: list[ScanEntry], notes: list[str]) -> list[ScanEntry]:
    """Drop the concatenations that XCP-D writes in addition to a session's single runs."""
    sessions = defaultdict(list)
    for entry in entries:
        entities = frozenset(
            item for item in entry.entities.items() if item[0] not in _RUN_ENTITIES
        )
        sessions[entry.directory, entry.participant, entities].append(entry)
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
