"""Combination of the runs of a session into one scan."""

from collections.abc import Sequence

import numpy as np

from connectra.data.exclusions import Exclusion, ExclusionCode
from connectra.data.matrices import check_not_thresholded, convert_to_correlations
from connectra.data.provenance import Provenance
from connectra.data.regions import align_scans
from connectra.data.scans import find_duplicates, join_runs
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import ScanEntry
from connectra.io.readers.raw_scan import RawScan
from connectra.io.table_join import Session


def drop_duplicate_runs(
    sessions: list[Session], scans: dict[ScanEntry, RawScan], provenance: Provenance
) -> list[Session]:
    """Exclude runs that duplicate another run; raise if two files claim to be the same run."""
    if all(len(session.runs) == 1 for session in sessions):
        return sessions
    entries = sorted(scans, key=lambda entry: len(entry.stem))  # a copy has the longer name
    indices = find_duplicates([scans[entry].values.astype(np.float32) for entry in entries])
    originals = {entries[duplicate]: entries[first] for duplicate, first in indices.items()}
    for entry, original in originals.items():
        reason = f"{scans[entry].source} is identical to {scans[original].source}"
        provenance.exclusions.append(
            Exclusion("subject", entry.stem, ExclusionCode.DUPLICATE_SCAN, reason)
        )
    for session in sessions:
        session.runs = [entry for entry in session.runs if entry not in originals]
        _check_distinct_runs(session.runs, scans)
    return [session for session in sessions if session.runs]


def combine_runs(
    sessions: list[Session],
    raw_scans: dict[ScanEntry, RawScan],
    are_series: bool,
    kind: str | None,
    notes: list[str],
) -> tuple[list[RawScan], str | None]:
    """Return one scan per session, and the kind of value that the scans contain.

    Series are standardized separately and concatenated. Matrices are averaged as correlations.
    The runs are removed from `raw_scans`, so that their memory can be released.
    """
    runs = [[raw_scans.pop(entry) for entry in session.runs] for session in sessions]
    combined_count = sum(len(group) > 1 for group in runs)
    if not combined_count:
        return [group[0] for group in runs], kind
    method = (
        "standardized separately and concatenated" if are_series else "averaged as correlations"
    )
    notes.append(
        f"{combined_count:,} of {len(runs):,} scans have several runs, which were {method}."
    )
    scans = [scan for group in runs for scan in group]
    align_scans(scans, square=not are_series)
    if are_series:
        arrays = [join_runs([scan.values for scan in group]) for group in runs]
    else:
        sources = [scan.source for scan in scans]
        stack = np.array([scan.values for scan in scans], dtype=np.float64)
        is_invalid = convert_to_correlations(stack, kind, sources, notes)
        stack[is_invalid[:, :, None] | is_invalid[:, None, :]] = np.nan
        check_not_thresholded(stack, sources)
        parts = np.split(stack, np.cumsum([len(group) for group in runs])[:-1])
        arrays, kind = [part.mean(axis=0) for part in parts], "correlation"
    counts = [combine_volume_counts([scan.volume_count for scan in group]) for group in runs]
    return [
        RawScan(values, group[0].names, group[0].source, volume_count=count)
        for values, group, count in zip(arrays, runs, counts, strict=True)
    ], kind


def combine_volume_counts(counts: Sequence[float]) -> float:
    """Return k^2 / sum(1 / T_i), the length with the variance of the mean of k runs' matrices."""
    return len(counts) ** 2 / np.sum(1 / np.maximum(counts, 1))


def _check_distinct_runs(runs: list[ScanEntry], scans: dict[ScanEntry, RawScan]) -> None:
    """Raise unless `runs` have one name and differ in their entities."""
    first_entries: dict[frozenset, ScanEntry] = {}
    for entry in runs:
        other = first_entries.setdefault(frozenset(entry.entities.items()), entry)
        if entry.participant != runs[0].participant or bool(entry.entities) != bool(
            runs[0].entities
        ):
            other = runs[0]
        if other is not entry:
            raise InputError(
                f"{scans[other].source} and {scans[entry].source} both match one participant. "
                "Name runs _run-1, _run-2 and sessions _ses-1, _ses-2, add a row for each file "
                "to the table, or select the files with `atlas` or a quoted glob.",
                "atlas",
            )
