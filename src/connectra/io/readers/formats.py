"""Dispatch from a file name to its reader."""

import hashlib
import re
from pathlib import Path

from connectra.data.counters import check_not_long_format, drop_counter_columns
from connectra.exceptions import InputError
from connectra.io.readers import afni, arrays, images, matlab
from connectra.io.readers.raw_scan import RawScan
from connectra.io.readers.text import parse_text
from connectra.io.readers.variables import extract_scans, unflatten_matrices
from connectra.io.tables.delimited import read_text

_VARIABLE_READERS = {".npy": arrays.read_npy, ".npz": arrays.read_npz, ".mat": matlab.read_mat}
_TEXT_PARSERS = {".netts": afni.parse_netts, ".netcc": afni.parse_netcc} | {
    suffix + gzip: parse_text for suffix in (".tsv", ".csv", ".txt", ".1d") for gzip in ("", ".gz")
}
_CIFTI_SUFFIXES = (".ptseries.nii", ".pconn.nii")
# The only plain NIfTI files that contain region series. GIFT's group means do not match.
_GIFT_NAME = re.compile(r"sub\d+_timecourses_ica_s\d+_(\.nii(\.gz)?)$")
_GIFT_SUFFIXES = (".nii", ".nii.gz")
_GENERAL_SUFFIXES = (*_VARIABLE_READERS, *_TEXT_PARSERS, *_CIFTI_SUFFIXES)
# In order of preference, for a scan that a pipeline wrote in several formats.
FORMAT_SUFFIXES = (*_GENERAL_SUFFIXES, *_GIFT_SUFFIXES)


def get_format_suffix(name: str) -> str | None:
    """Return the entry of `FORMAT_SUFFIXES` for a file name, or None if it is not supported."""
    if match := _GIFT_NAME.search(name):
        return match[1]
    return next((suffix for suffix in _GENERAL_SUFFIXES if name.lower().endswith(suffix)), None)


def read_scans(
    path: Path, variable: str | None = None, table_row_count: int | None = None
) -> tuple[list[RawScan], str]:
    """Read the series or matrices in one file.

    Parameters
    ----------
    path : Path
        A file in a supported format.
    variable : str, optional
        The name of the array to read from a .mat or .npz file.
    table_row_count : int, optional
        For a file that may be a stack, the number of rows of the participants table, or 0 without
        a table. None for a file that is one of many.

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
    if suffix in _TEXT_PARSERS:
        scans = [_TEXT_PARSERS[suffix](read_text(path).split("\n"), path)]
    elif suffix in _CIFTI_SUFFIXES:
        scans = [images.read_cifti(path)]
    elif suffix in _GIFT_SUFFIXES:
        scans = [images.read_gift_time_courses(path)]
    else:
        variables = _VARIABLE_READERS[suffix](path)
        scans = matlab.extract_conn_scans(variables, path) if suffix == ".mat" else []
        scans = scans or extract_scans(variables, path, variable, table_row_count)
    if len(scans) == 1 and (table_row_count is not None or 1 in scans[0].values.shape):
        scans = unflatten_matrices(scans[0]) or scans
    for scan in scans:
        check_not_long_format(scan)
        drop_counter_columns(scan)
    return scans, compute_checksum(path)


def compute_checksum(path: Path) -> str:
    """Return the SHA-256 digest of a file."""
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def describe_supported_formats(names: list[str]) -> str:
    """Return the hint for a user who gave only unsupported files, called `names`."""
    if any(name.endswith(".dtseries.nii") for name in names):
        return "Average dense CIFTI series within parcels first (wb_command -cifti-parcellate)."
    if any(name.endswith((".nii", ".nii.gz")) for name in names):
        return "Convert 4-D images to series first, with connectra extract."
    suffixes = ", ".join(suffix for suffix in _GENERAL_SUFFIXES if not suffix.endswith(".gz"))
    return f"Specify files that end in {suffixes}."
