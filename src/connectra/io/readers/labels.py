"""Separation of numeric labels from the values of a scan."""

import re
from collections.abc import Sequence

import numpy as np

from connectra.data.counters import MIN_COUNTER_LENGTH, is_counter
from connectra.data.matrices import is_matrix
from connectra.data.regions import is_placeholder
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import RawScan

# Headings of a first column that is not a region.
INDEX_HEADING = re.compile(
    r"|unnamed: 0|node|index|row|regions?|rois?|labels?|names?|file|sub-brick|"
    r"(time|timepoint|time_?\w+|volume|frame|seconds|tr)( ?\(\w+\))?",
    re.IGNORECASE,
)
_TIME_LABEL = re.compile(
    r"(?i)(t|tr|tp|time|timepoint|vol|volume|frame)[ _-]?\d+"
    r"|[\d:.-]+( ?(m?s|sec))?|(\d+ days |[\d/.-]+[ T])\d+:[\d:.]+"
)
_MAX_NAME_REPEATS = 4  # on average; some atlases use each name in both hemispheres


def are_names(labels: Sequence[str] | None) -> bool:
    """Return whether `labels` are region names rather than column numbers or time points."""
    if not labels:
        return False
    return not is_placeholder(labels) and not all(map(_TIME_LABEL.fullmatch, labels))


def has_varied_words(labels: Sequence[str]) -> bool:
    """Return whether `labels` differ in more than their numbers, as those of volumes do not."""
    return len({re.sub(r"[\W\d_]", "", label) for label in labels}) > 2


def has_region_rows(scan: RawScan) -> bool:
    """Return whether the row labels are region names, and not a repeated ID or condition."""
    labels = scan.row_labels or ()
    return are_names(labels) and _MAX_NAME_REPEATS * len(set(labels)) > len(labels)


def resolve_labels(scan: RawScan) -> RawScan:
    """Move a numeric header row or index column to the labels, and set `is_oriented`, in place."""
    if scan.names is None and len(scan.values) > 1:
        # The cell above an index column is empty.
        start = int(scan.row_labels is None and np.isnan(scan.values[0, 0]))
        if _are_numeric_labels(scan.values[0, start:], scan.values[1:, 1:]):
            scan.names = ("",) * start + _format_labels(scan.values[0, start:])
            scan.values, scan.row_labels = scan.values[1:], scan.row_labels and scan.row_labels[1:]
    if scan.row_labels is None and scan.values.shape[1] > 1 and _has_index_column(scan):
        scan.row_labels = _format_labels(scan.values[:, 0])
        scan.values, scan.names = scan.values[:, 1:], scan.names and scan.names[1:]
    if scan.names and not all(scan.names):
        raise InputError(
            f"{scan.source} has no name above column {scan.names.index('') + 1} of its numbers. "
            "Name every column or none."
        )
    _drop_totals(scan)
    if scan.row_labels and scan.names and sorted(scan.row_labels) == sorted(scan.names):
        if len(set(scan.row_labels)) == len(scan.row_labels):
            row_index = {name: index for index, name in enumerate(scan.row_labels)}
            scan.values = scan.values[[row_index[name] for name in scan.names]]
            scan.row_labels = None
    elif are_names(scan.row_labels) and is_matrix(scan.values):
        scan.names = scan.row_labels  # R rewrites column names but not row names
    if scan.names and not _may_have_region_rows(scan, scan.names):
        scan.is_oriented = are_names(scan.names) or _are_atlas_codes(scan.names)
    return scan


def _drop_totals(scan: RawScan) -> None:
    """Remove a labelled matrix's last row and column in place if they are its sums or means."""
    if not scan.row_labels:
        return
    size = max(scan.values.shape) - 1
    matrix = scan.values[:size, :size]
    if size < 3 or matrix.shape != (size, size) or not is_matrix(matrix):
        return
    sums = np.nansum(matrix, axis=0)
    for margin in (*scan.values[size:, :size], *scan.values[:size, size:].T):
        if not any(np.abs(margin - x).max() < 0.02 * np.abs(x).max() for x in (sums, sums / size)):
            return
    scan.values, scan.row_labels = matrix, scan.row_labels[:size]
    scan.names = scan.names and scan.names[:size]


def _may_have_region_rows(scan: RawScan, header: Sequence[str]) -> bool:
    """Return whether the row labels make `header` insufficient evidence of the orientation."""
    # Row labels that repeat are conditions, or the functional networks of regions in rows.
    has_row_groups = are_names(scan.row_labels) and len(set(scan.row_labels or ())) > 1
    return has_region_rows(scan) or (has_row_groups and not has_varied_words(header))


def _has_index_column(scan: RawScan) -> bool:
    """Return whether the first column contains times, volume numbers or region labels."""
    if scan.names:
        return bool(INDEX_HEADING.fullmatch(scan.names[0])) or is_counter(scan.values[:, 0])
    return len(scan.values) >= 4 and _are_numeric_labels(scan.values[:, 0], scan.values[:, 1:])


def _are_numeric_labels(vector: np.ndarray, others: np.ndarray) -> bool:
    """Return whether a row or column is a counter, or distinct integers unlike `others`."""
    if len(vector) >= MIN_COUNTER_LENGTH and is_counter(vector):
        return True
    is_label = (vector == np.floor(vector)) & (vector >= 0) & (vector < 1e9)
    if len(vector) < 2 or not is_label.all() or len(set(vector.tolist())) < len(vector):
        return False
    sample = others[np.isfinite(others) & (others != 0)]
    if len(vector) > 2 and np.count_nonzero(sample != np.floor(sample)) > len(sample) / 2:
        return True
    return bool(vector[0] <= 1 and (np.diff(vector) == 1).all())


def _are_atlas_codes(labels: Sequence[str]) -> bool:
    """Return whether `labels` are integers too sparse and irregular to number volumes."""
    if not all(map(str.isdecimal, labels)):
        return False
    codes = np.array(labels, dtype=float)
    return codes.max() > 4 * len(codes) and len(set(np.diff(codes))) > 1


def _format_labels(numbers: np.ndarray) -> tuple[str, ...]:
    return tuple(f"{number:.15g}" for number in numbers.tolist())
