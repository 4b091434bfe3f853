"""Reader of Parquet files, and conversion of a typed table to a scan or to text cells."""

import datetime
import importlib
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import pandas as pd

from connectra.data.limits import check_memory, check_shape
from connectra.exceptions import InputError
from connectra.io.readers.edge_names import parse_edge_names
from connectra.io.readers.edge_vectors import find_edge_columns, has_row_ids, has_text_ids
from connectra.io.readers.labels import resolve_labels
from connectra.io.readers.raw_scan import RawScan, translate_read_errors
from connectra.io.readers.variables import is_id_name

PARQUET_SUFFIXES = (".parquet", ".pq")


def import_reader(name: str, path: Path) -> ModuleType:
    """Import a module of the extra `formats`, which is needed to read `path`."""
    try:
        return importlib.import_module(name)
    except ImportError as error:
        raise InputError(
            f"Reading {path} needs the package {name.partition('.')[0]}. Install it with "
            'pip install "connectra[formats]".'
        ) from error


def read_parquet(path: Path, max_rows: int | None = None) -> pd.DataFrame:
    """Read a Parquet file, after checking the size that its footer states."""
    parquet = import_reader("pyarrow.parquet", path)
    # An open file, unlike a path, cannot be taken for a URL or a partitioned data set.
    with translate_read_errors(path, "Parquet"), path.open("rb") as file:
        reader = parquet.ParquetFile(file, page_checksum_verification=True)
        metadata = reader.metadata
        check_table_size(metadata.num_rows, metadata.num_columns, max_rows, path)
        # The metadata of single columns is not used, since PyArrow aborts if it is corrupt.
        groups = map(metadata.row_group, range(metadata.num_row_groups))
        check_memory(sum(group.total_byte_size for group in groups) // 8, f"Reading {path}")
        table = reader.read(use_threads=False)
        if len(table) != metadata.num_rows:
            raise ValueError(f"it has {len(table)} rows and its footer states {metadata.num_rows}")
        table.validate(full=True)
        return table.to_pandas(use_threads=False, self_destruct=True)


def check_table_size(row_count: int, column_count: int, max_rows: int | None, path: Path) -> None:
    """Check the shape of a table of scans, or with `max_rows`, of a table that becomes text."""
    if max_rows is None:
        check_shape((row_count, column_count), path)
    elif row_count > max_rows:
        raise InputError(f"{path} exceeds the limit of {max_rows:,} rows. Select a subset.")
    else:
        check_memory(5 * row_count * column_count, f"Reading {path}")  # 80 bytes per string


def convert_frame(frame: pd.DataFrame, source: str) -> RawScan:
    """Return the numeric columns as a scan, with the other columns as its labels."""
    frame = reset_label_index(frame)
    headings = [str(heading) for heading in frame.columns]
    if frame.empty:
        raise InputError(f"{source} is an empty table.")
    is_value = [dtype.kind in "fiu" for dtype in frame.dtypes]
    edges = find_edge_columns(headings, source)
    ids = {h: tuple(frame.iloc[:, k]) for k, h in enumerate(headings) if is_id_name(h)}
    texts = {k: frame.iloc[:, k].tolist() for k, flag in enumerate(is_value) if not flag}
    is_edge_table = edges is not None and all(is_value[index] for index in edges)
    if is_edge_table := is_edge_table and bool(
        has_row_ids(ids) or has_text_ids(texts) or parse_edge_names(headings, source)
    ):
        is_value = np.isin(np.arange(len(headings)), np.asarray(edges)).tolist()
    others = [index for index, flag in enumerate(is_value) if not flag]
    nested = [index for index in others if isinstance(frame.iloc[0, index], np.ndarray)]
    if len(nested) == 1:  # a column whose cells are vectors of edges
        others = [index for index in range(len(headings)) if index not in nested]
        with translate_read_errors(Path(source), "vectors of one length", "Correct the column."):
            values, names = np.stack(frame.iloc[:, nested[0]].tolist()).astype(float), None
    elif (others[1:] or others[:1] > [0] or not any(is_value)) and not is_edge_table:
        raise InputError(
            f"{source} has the non-numeric column '{headings[others[-1]]}'. Specify a table of "
            "time x regions or regions x regions, with text only in its first column."
        )
    else:
        numbers = frame.iloc[:, is_value]
        dtype = np.float32 if (numbers.dtypes == np.float32).all() else np.float64
        values = np.require(numbers.to_numpy(dtype, na_value=np.nan), requirements="W")
        names = tuple(heading for heading, flag in zip(headings, is_value, strict=True) if flag)
    vectors = {headings[index]: tuple(format_cells(frame.iloc[:, index])) for index in others}
    scan = RawScan(values, names, source, vectors=vectors)
    scan.row_labels = vectors[headings[0]] if others[:1] == [0] else None
    return resolve_labels(scan)


def reset_label_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Return `frame` with its index as the first columns, unless it is unnamed row numbers."""
    index = frame.index
    is_counter = index.dtype.kind in "iu" and index.name is None and index.min() <= len(index)
    if is_counter and set(map(str, index)) != set(map(str, frame.columns)):
        return frame.reset_index(drop=True)
    labels = index.to_frame(index=False).set_axis([name or "" for name in index.names], axis=1)
    return pd.concat([labels, frame.reset_index(drop=True)], axis=1)


def list_integer_index(frame: pd.DataFrame) -> dict[str, list[int]]:
    """Return an index of integers as a variable, which identifies scans if it has a table's IDs."""
    is_default = frame.index.equals(pd.RangeIndex(len(frame)))
    return {} if is_default or frame.index.dtype.kind not in "iu" else {"index": list(frame.index)}


def format_cells(column: pd.Series) -> list[str]:
    """Return the cells as a text file would have them, with "" for a missing value."""
    # The shortest text of a float32 is the number that was typed: 34.7 and not 34.70000076.
    cells = column.to_numpy() if column.dtype == np.float32 else column.tolist()
    return [
        "" if is_missing else _format_cell(cell)
        for cell, is_missing in zip(cells, column.isna().tolist(), strict=True)
    ]


def _format_cell(cell: Any) -> str:
    if isinstance(cell, float | np.floating):
        return str(int(cell)) if cell.is_integer() and abs(float(cell)) < 1e15 else str(cell)
    if isinstance(cell, datetime.datetime):
        return cell.isoformat(" ").removesuffix(" 00:00:00")
    return (cell.decode(errors="replace") if isinstance(cell, bytes) else str(cell)).strip()
