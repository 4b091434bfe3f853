"""Readers of NumPy .npy and .npz files. Pickled objects are never loaded."""

import threading
import zipfile
from pathlib import Path
from typing import IO

import numpy as np
from numpy.lib import format as npy

from connectra.data.limits import check_shape
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import translate_read_errors

# NumPy parses a header with `ast`, which is not thread-safe in Python 3.11.7 (gh-106905).
_PARSER_LOCK = threading.Lock()


def read_npy(path: Path) -> dict[str, np.ndarray]:
    """Return the file's only array under the empty name."""
    with translate_read_errors(path, "a NumPy file"), path.open("rb") as file:
        return {"": _read_array(file, path)}


def read_npz(path: Path) -> dict[str, np.ndarray]:
    """Return the file's arrays by name."""
    arrays = {}
    with translate_read_errors(path, "a NumPy .npz file"), zipfile.ZipFile(path) as archive:
        check_shape((sum(member.file_size for member in archive.infolist()) // 8,), path)
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            with archive.open(member) as file:
                arrays[name] = _read_array(file, f"'{name}' in {path}")
    return arrays


def _read_array(file: IO[bytes], source: object) -> np.ndarray:
    is_version_1 = npy.read_magic(file) == (1, 0)
    read_header = npy.read_array_header_1_0 if is_version_1 else npy.read_array_header_2_0
    with _PARSER_LOCK:
        shape, _, dtype = read_header(file)
    if dtype.hasobject:
        raise InputError(
            f"{source} contains pickled Python objects, which could run code and are not loaded. "
            "Save an array of numbers for each scan, and any names with dtype=str."
        )
    check_shape(shape, source)
    file.seek(0)
    with _PARSER_LOCK:
        array = npy.read_array(file, allow_pickle=False)
    if file.read(1):
        raise ValueError(f"it is longer than an array of shape {shape}")
    return array
