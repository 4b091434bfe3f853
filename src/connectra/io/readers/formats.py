"""Dispatch from a file name to its reader."""

import functools
import hashlib
import re
from pathlib import Path
from typing import Any

from connectra.data.counters import check_not_long_format, drop_counter_columns
from connectra.data.scans import iter_scans
from connectra.exceptions import InputError
from connectra.io.readers import afni, arrays, edge_text, frames, hdf5, images, matlab
from connectra.io.readers.edge_names import parse_edge_names
from connectra.io.readers.edge_vectors import convert_to_edge_scan, split_edge_table
from connectra.io.readers.r_objects import R_SUFFIXES
from connectra.io.readers.r_scans import read_r_scans
from connectra.io.readers.raw_scan import RawScan
from connectra.io.readers.text import parse_text
from connectra.io.readers.variables import convert_to_labels, extract_scans, unflatten_matrices
from connectra.io.tables.delimited import read_text

_VARIABLE_READERS = {".npy": arrays.read_npy, ".npz": arrays.read_npz, ".mat": matlab.read_mat}
_TEXT_PARSERS = {".netts": afni.parse_netts, ".netcc": afni.parse_netcc} | {
    suffix + gzip: parse_text for suffix in (".tsv", ".csv", ".txt", ".1d") for gzip in ("", ".gz")
}
_CIFTI_SUFFIXES = (".ptseries.nii", ".pconn.nii")
# The only plain NIfTI files that contain region series. GIFT's group means do not match.
_GIFT_NAME = re.compile(r"sub\d+_timecourses_ica_s\d+_(\.nii(\.gz)?)$")
_GIFT_SUFFIXES = (".nii", ".nii.gz")
_CONTAINER_SUFFIXES = (*frames.PARQUET_SUFFIXES, *hdf5.HDF5_SUFFIXES, *R_SUFFIXES)
_GENERAL_SUFFIXES = (*_VARIABLE_READERS, *_TEXT_PARSERS, *_CIFTI_SUFFIXES, *_CONTAINER_SUFFIXES)
# In order of preference, for a scan that a pipeline wrote in several formats.
FORMAT_SUFFIXES = (*_GENERAL_SUFFIXES, *_GIFT_SUFFIXES)


def get_format_suffix(name: str) -> str | None:
    """Return the entry of `FORMAT_SUFFIXES` for a file name, or None if it is not supported."""
    if match := _GIFT_NAME.search(name):
        return match[1]
    return next((suffix for suffix in _GENERAL_SUFFIXES if name.lower().endswith(suffix)), None)


def read_scans(
    path: Path,
    variable: str | hdf5.ScanDataset | None = None,
    table_row_count: int | None = None,
    kind: str | None = None,
) -> tuple[list[RawScan], str]:
    """Read the series or matrices in one file.

    Parameters
    ----------
    path : Path
        A file in a supported format.
    variable : str or ScanDataset, optional
        The array to read from a file that has several.
    table_row_count : int, optional
        For a file that may be a stack, the number of rows of the participants table, or 0 without
        a table. None for a file that is one of many.
    kind : str, optional
        "series" if the rows are known to be volumes; any other value if they are known not to be.

    Returns
    -------
    scans : list of RawScan
        The file's scans, in stored order.
    checksum : str
        The file's SHA-256 digest.
    """
    suffix = get_format_suffix(path.name)
    if suffix is None:
        hint = describe_supported_formats([path.name])
        raise InputError(f"The format of {path} is not supported. {hint}")
    if isinstance(variable, hdf5.ScanDataset):
        status = path.stat()
        checksum = _get_cached_checksum(path, status.st_ino, status.st_size, status.st_ctime_ns)
        return [hdf5.read_scan_dataset(path, variable.name)], checksum
    scans, variables = _read_file(path, suffix, variable, table_row_count)
    if len(scans) == 1 and (table_row_count is not None or 1 in scans[0].values.shape):
        labels = {
            name: cells for name in variables if (cells := convert_to_labels(variables[name]))
        }
        is_named = parse_edge_names(scans[0].names or (), path)
        scans = (
            (not is_named and unflatten_matrices(scans[0]))
            or split_edge_table(scans[0], scans[0].vectors | labels, kind, table_row_count)
            or scans
        )
    elif all(1 in scan.values.shape for scan in scans):
        scans = list(map(convert_to_edge_scan, scans))
    for scan in iter_scans(scans):
        scan.file_stem = path.name[: -len(suffix)]
        if len(scan.values) > 1:
            check_not_long_format(scan)
            drop_counter_columns(scan)
    return scans, compute_checksum(path)


def _read_file(
    path: Path, suffix: str, variable: str | None, table_row_count: int | None
) -> tuple[list[RawScan], dict[str, Any]]:
    """Return the arrays as they are stored, and the file's variables that may label them."""
    if suffix in _TEXT_PARSERS:
        return [_read_text_scan(path, suffix, table_row_count is not None)], {}
    if suffix in _CIFTI_SUFFIXES:
        return [images.read_cifti(path)], {}
    if suffix in _GIFT_SUFFIXES:
        return [images.read_gift_time_courses(path)], {}
    if suffix in frames.PARQUET_SUFFIXES:
        frame = frames.read_parquet(path)
        return [frames.convert_frame(frame, str(path))], frames.list_integer_index(frame)
    if suffix in R_SUFFIXES:
        return read_r_scans(path, variable, table_row_count)
    variables = _VARIABLE_READERS.get(suffix, hdf5.read_hdf5)(path)
    scans = matlab.extract_conn_scans(variables, path) if suffix == ".mat" else []
    scans = scans or extract_scans(variables, path, variable, table_row_count)
    return scans, variables if len(variables) > 1 else {}


def _read_text_scan(path: Path, suffix: str, may_be_stack: bool) -> RawScan:
    parse_lines = _TEXT_PARSERS[suffix]
    if parse_lines is not parse_text:
        return parse_lines(read_text(path).split("\n"), path)
    if may_be_stack and (scan := edge_text.read_large_edge_table(path)):
        return scan
    lines = read_text(path).split("\n")
    if scan := edge_text.parse_edge_list(lines, path):
        return scan
    may_be_edges = may_be_stack or len(lines) < edge_text.HEAD_LINE_COUNT
    return (may_be_edges and edge_text.parse_edge_table(lines, path)) or parse_text(lines, path)


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


# One HDF5 file may contain every scan.
@functools.lru_cache(maxsize=64)
def _get_cached_checksum(path: Path, *version: int) -> str:
    return compute_checksum(path)


def describe_supported_formats(names: list[str]) -> str:
    """Return the hint for a user who gave only unsupported files, called `names`."""
    if any(name.endswith(".dtseries.nii") for name in names):
        return "Average dense CIFTI series within parcels first, with connectra extract."
    if any(name.endswith((".nii", ".nii.gz")) for name in names):
        return "Convert 4-D images to series first, with connectra extract."
    suffixes = ", ".join(suffix for suffix in _GENERAL_SUFFIXES if not suffix.endswith(".gz"))
    return f"Specify files that end in {suffixes}."
