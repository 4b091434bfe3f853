"""Arrays with one row per scan that may be too large to copy or to keep in memory."""

import math
import mmap
import os
import shutil
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any, Protocol

import numpy as np
from numpy.lib.array_utils import byte_bounds
from numpy.typing import DTypeLike

from connectra.exceptions import InputError

MIN_MAPPED_BYTES = 2**29
MIN_LARGE_ENTRY_COUNT = 2**24
# A page fault also maps the adjacent pages, up to this alignment.
_RELEASE_ALIGNMENT = 2**21


class _TemporaryMapping(mmap.mmap):
    """A shared mapping of a temporary file, whose pages can be released without loss."""


class Rows(Protocol):
    """An array, or an object that computes the rows that are indexed."""

    @property
    def shape(self) -> tuple[int, ...]:
        """The shape of all rows."""

    def __len__(self) -> int: ...

    def __getitem__(self, rows: Any, /) -> np.ndarray: ...


@dataclass(frozen=True)
class LazyRows:
    """`Rows` that `read_rows` computes from an array of their indices."""

    shape: tuple[int, ...]
    read_rows: Callable[[np.ndarray], np.ndarray]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, rows: np.ndarray | slice, /) -> np.ndarray:
        return self.read_rows(
            np.arange(*rows.indices(len(self))) if isinstance(rows, slice) else rows
        )


def stack_rows(first: Rows, second: Rows) -> LazyRows:
    """Return `first` followed by `second`, without a copy."""

    def read_rows(rows: np.ndarray) -> np.ndarray:
        rows = np.arange(len(first) + len(second))[rows] if (rows < 0).any() else rows
        is_second = rows >= len(first)
        if not is_second.any():
            return first[rows]
        stacked = np.concatenate([first[rows[~is_second]], second[rows[is_second] - len(first)]])
        positions = np.argsort(is_second, kind="stable").argsort()
        return stacked if (np.diff(positions) > 0).all() else stacked[positions]

    return LazyRows((len(first) + len(second), *first.shape[1:]), read_rows)


def join_columns(parts: Sequence[Rows]) -> Rows:
    """Return the two-dimensional `parts` side by side, without a copy."""
    shape = len(parts[0]), sum(part.shape[1] for part in parts)
    joined = LazyRows(shape, lambda rows: np.hstack([part[rows] for part in parts]))
    return joined if len(parts) > 1 else parts[0]


def take_rows(source: Rows, indices: np.ndarray) -> LazyRows:
    """Return the rows `indices` of `source`, without a copy."""
    return LazyRows((len(indices), *source.shape[1:]), lambda rows: source[indices[rows]])


@dataclass(frozen=True, eq=False)
class IndexedRows:
    """The `Rows` ``values[rows][:, columns]``. Indexing copies them, and releases their pages."""

    values: np.ndarray
    rows: np.ndarray
    columns: np.ndarray | None = None

    @property
    def shape(self) -> tuple[int, int]:
        """The shape of all rows."""
        return len(self.rows), self.values.shape[1] if self.columns is None else len(self.columns)

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Any, /) -> np.ndarray:
        indices = self.rows[rows]
        result = np.empty((indices.size, self.shape[1]), self.values.dtype)
        for block in iter_row_slices((indices.size, self.values.shape[1]), 2**21):
            own = indices.ravel()[block]
            if self.columns is None:  # Unlike the default mode, "clip" does not buffer `out`.
                self.values.take(own, axis=0, out=result[block], mode="clip")
            else:
                for row, output in zip(own, result[block], strict=True):
                    self.values[row].take(self.columns, out=output, mode="clip")
            release_pages(self.values[own.min() : own.max() + 1])
        return result.reshape(*indices.shape, self.shape[1])

    def __array__(self, dtype: DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        return np.asarray(self[:], dtype)


class ArraySpool:
    """Moves arrays to temporary files once their total size reaches `MIN_MAPPED_BYTES`.

    With `expected_bytes` of at least that size, it moves all of them. Threads may share it.
    """

    def __init__(self, expected_bytes: int = 0) -> None:
        self._expected_bytes, self._total_bytes, self._offset = expected_bytes, 0, 0
        self._file: IO[bytes] | None = None
        self._mapping: mmap.mmap | bytes = b""
        self._lock = threading.Lock()

    def __del__(self) -> None:
        if self._file:
            self._file.close()

    def append(self, array: np.ndarray) -> np.ndarray:
        """Return `array`, or a mapped copy that is not resident."""
        with self._lock:
            self._total_bytes += array.nbytes
            total_bytes = max(self._expected_bytes, self._total_bytes)
            if total_bytes < MIN_MAPPED_BYTES or not array.size:
                return array
            if self._file is None or self._offset + array.nbytes > len(self._mapping):
                self.__del__()
                # A mapping has a file descriptor, and is freed with the last of its arrays.
                size = max(array.nbytes, total_bytes // 8)
                self._file, self._offset = _create_temporary_file(size), 0
                self._mapping = _TemporaryMapping(self._file.fileno(), size)
            is_transposed = array.flags.f_contiguous
            self._file.seek(self._offset)
            self._file.write(np.ascontiguousarray(array.T if is_transposed else array).data)
            self._file.flush()
            offset, self._offset = self._offset, self._offset + math.ceil(array.nbytes / 64) * 64
            order: Any = "F" if is_transposed else "C"
            return np.ndarray(array.shape, array.dtype, self._mapping, offset, order=order)


def allocate_array(shape: tuple[int, ...], dtype: DTypeLike = np.float32) -> np.ndarray:
    """Return an uninitialised array. From `MIN_MAPPED_BYTES`, it maps a temporary file."""
    size = math.prod(shape) * np.dtype(dtype).itemsize
    if size < max(MIN_MAPPED_BYTES, 1):
        return np.empty(shape, dtype)
    with _create_temporary_file(size) as file:
        return np.ndarray(shape, dtype, _TemporaryMapping(file.fileno(), size))


def check_temporary_space(size: float, operation: str) -> None:
    """Raise `InputError` unless the temporary directory has `size` bytes for `operation`."""
    directory = tempfile.gettempdir()
    if size > (free := shutil.disk_usage(directory).free):
        raise InputError(
            f"{operation} needs {size / 1e9:,.1f} GB, and {directory} has {free / 1e9:,.1f} "
            "GB free. Set the environment variable TMPDIR to a directory with more space."
        )


def _create_temporary_file(size: int) -> IO[bytes]:
    """Return a file without a name, which the system deletes even if the process is killed."""
    check_temporary_space(size, "A temporary file")
    file = tempfile.TemporaryFile()  # noqa: SIM115
    file.truncate(size)
    if hasattr(os, "posix_fallocate"):  # A write to a mapped page kills the process on a full disk.
        with suppress(OSError):  # Some file systems cannot reserve space.
            os.posix_fallocate(file.fileno(), 0, size)
    return file


def release_pages(array: object) -> None:
    """Remove a mapped `array` from the resident memory of this process. Its values remain."""
    if not isinstance(array, np.ndarray) or not hasattr(mmap, "MADV_DONTNEED"):
        return
    owner = array
    while isinstance(owner.base, np.ndarray):
        owner = owner.base
    mapping: Any = owner.base
    # Releasing a copy-on-write mapping would discard the changes to it.
    is_shared_file = isinstance(owner, np.memmap) and owner.mode not in ("c", None)
    if array.size and (is_shared_file or isinstance(mapping, _TemporaryMapping)):
        origin = np.frombuffer(mapping, np.uint8).ctypes.data
        start, stop = byte_bounds(array)
        start = max(start - start % _RELEASE_ALIGNMENT - origin, 0)
        mapping.madvise(mmap.MADV_DONTNEED, start, stop - origin - start)


def iter_released(arrays: Iterable[np.ndarray]) -> Iterator[np.ndarray]:
    """Yield each of `arrays`, and then release its pages unless it is interleaved with others."""
    for array in arrays:
        yield array
        if array.flags.forc:
            release_pages(array)


def is_large(shape: tuple[int, ...]) -> bool:
    """Return whether edges of `shape`, (n, M), are numerous enough for the large-scale methods."""
    return math.prod(shape) >= MIN_LARGE_ENTRY_COUNT


def map_rows(
    function: Callable[[np.ndarray], np.ndarray], values: Rows, out: np.ndarray
) -> np.ndarray:
    """Fill `out` with `function` of blocks of rows of `values`. Mapped pages are released."""
    for rows in iter_row_slices(values.shape, 2**21):
        block = values[rows]
        out[rows] = function(block)
        release_pages(block)
        release_pages(out[rows])
    return out


def iter_row_slices(shape: tuple[int, ...], entry_count: int = 2**17) -> Iterator[slice]:
    """Yield slices of the first axis of `shape`. By default their rows fit in the CPU cache."""
    step = max(1, entry_count // max(1, math.prod(shape[1:])))
    return (slice(start, min(start + step, shape[0])) for start in range(0, shape[0], step))
