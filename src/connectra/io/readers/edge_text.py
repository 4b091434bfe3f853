"""Reader of text tables of edges, which may have several columns of labels and be very large."""

import gzip
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import IO

import numpy as np

from connectra._utils.arrays import allocate_array
from connectra.data.limits import check_shape, is_triangular_number
from connectra.exceptions import InputError
from connectra.io.readers.edge_names import parse_edge_names, select_measure
from connectra.io.readers.edge_vectors import find_edge_columns, has_row_ids, has_text_ids
from connectra.io.readers.raw_scan import RawScan, translate_read_errors
from connectra.io.readers.text import is_value, parse_numbers
from connectra.io.readers.variables import is_id_name
from connectra.io.tables.delimited import NUMBER, SEPARATORS, detect_separator, split_line

MIN_STREAMED_BYTES = 2**25
HEAD_LINE_COUNT = 20
_MAX_LIST_WIDTH = 4  # a pair, and measures such as r, z and p
_MAX_LINE_LENGTH = 2**28
_BLOCK_VALUE_COUNT = 2**20

Line = tuple[int, str]  # with its 1-based number


def read_large_edge_table(path: Path) -> RawScan | None:
    """Read a large table of edges in blocks of rows. Return None for any other file."""
    with translate_read_errors(path, "a table of edges"):
        if path.stat().st_size < MIN_STREAMED_BYTES:
            return None
        with _open_text(path) as file:
            start = file.read(2**12)
        if "\0" in start or "\ufffd" in start:  # binary, or not UTF-8
            return None
        return parse_edge_table(_FileLines(path), path, is_large=True)


def parse_edge_table(lines: Iterable[str], path: Path, is_large: bool = False) -> RawScan | None:
    """Parse a table with a header of pairs, or of IDs and numbered edges; else return None.

    A table that `is_large` needs no header. Its other columns become the scan's `vectors`.
    """
    head = list(islice(_iter_rows(lines), HEAD_LINE_COUNT))
    if not head:
        return None
    separator = detect_separator([line for _, line in head[-3:]])
    width = len(split_line(head[-1][1], separator))
    start, header = next(
        (index, cells)
        for index, (_, line) in enumerate(head)
        if 2 * sum(map(bool, cells := split_line(line, separator))) >= width
        or index == len(head) - 1
    )
    header = [""] * (width == len(header) + 1) + header  # R writes no heading above row names
    has_header = not any(NUMBER.fullmatch(c) and not c.isdecimal() for c in header)
    has_text = not all(map(is_value, split_line(head[-1][1], separator)[1:]))
    is_candidate = is_large or has_text or any(map(is_id_name, header))
    if (has_header and is_candidate) or parse_edge_names(header, path):
        columns = find_edge_columns(header, path)
        start += 1
    elif is_large:
        columns = np.arange(not is_triangular_number(width), width)
        columns, header = (columns if is_triangular_number(len(columns)) else None), [""] * width
    else:
        return None
    if columns is None or start == len(head):
        return None
    row_count = sum(1 for _ in _iter_rows(lines)) - start
    check_shape((row_count, len(columns)), path)
    values = allocate_array((row_count, len(columns)), np.float32 if is_large else np.float64)
    rows = islice(_iter_rows(lines), start, None)
    labels = _parse_rows(rows, separator, header, columns, values, path)
    vectors = {header[index]: cells for index, cells in labels.items()}
    has_ids = has_row_ids(vectors) or has_text_ids(labels)
    if len(vectors) > is_large and not (has_ids or parse_edge_names(header, path)):
        return None  # a series, whose other columns may be regions
    names = tuple(header[index] for index in columns) if header[columns[0]] else None
    return RawScan(values, names, str(path), vectors=vectors)


def parse_edge_list(lines: Sequence[str], path: Path) -> RawScan | None:
    """Parse one scan with a row per named pair, as a pandas Series is saved; else return None."""
    _, last_line = next(_iter_rows(reversed(lines)), (0, ""))
    for separator in SEPARATORS:
        cells = split_line(last_line, separator)
        is_narrow = 2 <= len(cells) <= _MAX_LIST_WIDTH
        if is_narrow and not is_value(cells[0]) and all(map(is_value, cells[1:])):
            break
    else:
        return None
    rows = {number: split_line(line, separator) for number, line in _iter_rows(lines)}
    if {len(row) for row in rows.values()} != {len(cells)}:
        return None
    first_number, header = next(iter(rows.items()))
    measure = select_measure(header[1:])
    edges = parse_edge_names([row[0] for row in rows.values()], path)
    if measure is None or edges is None:
        return None
    if not (edges.columns == 0).any():  # The first row is a header.
        del rows[first_number]
    column = header.index(measure, 1)
    values = parse_numbers({number: row[column] for number, row in rows.items()}, path)
    names = tuple(row[0] for row in rows.values())
    return RawScan(values.reshape(1, -1), names, str(path), value_label=measure)


def _parse_rows(
    rows: Iterator[Line],
    separator: str,
    header: list[str],
    columns: np.ndarray,
    values: np.ndarray,
    path: Path,
) -> dict[int, tuple[str, ...]]:
    """Fill `values` with the cells of `columns`, and return the other columns by index."""
    labels: dict[int, list[str]] = {k: [] for k in np.setdiff1d(range(len(header)), columns)}
    indices, block_size = columns.tolist(), max(1, _BLOCK_VALUE_COUNT // len(columns))
    for start in range(0, len(values), block_size):
        block = {}
        for number, line in islice(rows, block_size):
            if len(cells := split_line(line, separator)) != len(header):
                raise InputError(
                    f"{path} has {len(cells)} cells on line {number}, expected {len(header)}. "
                    "The file may be truncated or corrupt."
                )
            block[number] = "\n".join(map(cells.__getitem__, indices))
            for index, column in labels.items():
                column.append(cells[index])
        values[start : start + block_size] = parse_numbers(block, path).reshape(len(block), -1)
    return {index: tuple(cells) for index, cells in labels.items() if any(cells)}


def _iter_rows(lines: Iterable[str]) -> Iterator[Line]:
    for number, line in enumerate(lines, 1):
        if line.strip("\t;,| \n\x1a") and not line.startswith("#"):
            yield number, line.rstrip("\n")


def _open_text(path: Path) -> IO[str]:
    opener = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, "rt", encoding="utf-8-sig", errors="replace")


class _FileLines:
    """The lines of a file, which is read again for each iteration."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def __iter__(self) -> Iterator[str]:
        with _open_text(self.path) as file:
            yield from iter(lambda: file.readline(_MAX_LINE_LENGTH), "")
