"""MATLAB's cell and struct arrays as lists, which are nested if the array has two dimensions."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pymatreader
from scipy.io import loadmat

from connectra.io.readers.raw_scan import translate_read_errors


def normalize_cell_arrays(variables: dict[str, Any], path: Path) -> dict[str, Any]:
    """Return `variables` with the rows and columns of their cells, and one variable per field."""
    if not any(isinstance(value, list) and _has_containers(value) for value in variables.values()):
        return variables
    variables = dict(variables)
    with translate_read_errors(path, "a MATLAB file"):
        for name, shape, matlab_class in pymatreader.whosmat(path):
            if len(shape) != 2 or min(shape) < 2:
                continue
            if matlab_class == "struct":  # pymatreader reads only the first shape[0] elements
                array = loadmat(path, variable_names=[name], squeeze_me=True)[name]
                variables |= {f"{name}.{key}": array[key].tolist() for key in array.dtype.names}
            elif matlab_class == "cell" and len(cells := variables[name]) == shape[0] * shape[1]:
                # The cells of version 7.3 are in column-major order.
                variables[name] = [cells[row :: shape[0]] for row in range(shape[0])]
            if matlab_class == "cell":
                variables |= _split_label_columns(name, variables[name])
    return dict(item for name, value in variables.items() for item in _split_fields(name, value))


def iter_cells(value: Any) -> Iterator[Any]:
    """Yield the cells of a list or nested list that are not empty."""
    if isinstance(value, list):
        for item in value:
            yield from iter_cells(item)
    elif not is_empty_cell(value):
        yield value


def is_empty_cell(value: Any) -> bool:
    """Return whether `value` is MATLAB's ``[]``, or the scalar NaN that also marks a gap."""
    if isinstance(value, float):
        return bool(np.isnan(value))
    return value is None or (isinstance(value, np.ndarray) and not value.size)


def build_cell_grid(cells: list, row_count: int | None) -> list[list]:
    """Return `cells` as participants x conditions, padded with None.

    The participants are the axis of length `row_count`, or else the longer axis.
    """
    rows = [row if isinstance(row, list) else [row] for row in cells]
    width = max(map(len, rows))
    rows = [row + [None] * (width - len(row)) for row in rows]
    is_rectangular = all(isinstance(row, list) and len(row) == width for row in cells)
    if is_rectangular and len(rows) != row_count and (width == row_count or width > len(rows)):
        return [list(column) for column in zip(*rows, strict=True)]
    return rows


def collapse_repeated_cells(cells: list) -> list | None:
    """Return the labels of a nested list that repeats them along one axis, or else None."""
    for rows in (cells, map(list, zip(*build_cell_grid(cells, len(cells)), strict=True))):
        labels = [list(iter_cells(row)) for row in rows]
        if all(np.isscalar(cell) and cell == row[0] for row in labels for cell in row):
            return [row[0] if row else "" for row in labels]
    return None


def _split_label_columns(name: str, rows: list) -> dict[str, list]:
    """Return the columns of scans as `name`, and each column of IDs or scores as a variable."""
    if not all(isinstance(row, list) for row in rows):
        return {}
    columns = dict(enumerate(map(list, zip(*rows, strict=False)), 1))
    labels = {n: c for n, c in columns.items() if all(map(np.isscalar, c))}
    if not 0 < len(labels) < len(columns):
        return {}
    scans = [[cell for n, cell in enumerate(row, 1) if n not in labels] for row in rows]
    return {name: scans} | {f"{name}(:, {n})": cells for n, cells in labels.items()}


def _has_containers(cells: list) -> bool:
    return any(isinstance(cell, dict) or np.ndim(cell) == 2 for cell in iter_cells(cells))


def _split_fields(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    """Yield `value`, or if its cells are structures, the cells of each field as ``name.field``."""

    def get_field(cell: Any, field: str) -> Any:
        if isinstance(cell, list):
            return [get_field(item, field) for item in cell]
        return cell.get(field) if isinstance(cell, dict) else None

    cells = list(iter_cells(value))
    if not (cells and all(isinstance(cell, dict) for cell in cells)):
        yield name, value
        return
    for field in dict.fromkeys(field for cell in cells for field in cell):
        yield from _split_fields(f"{name}.{field}", get_field(value, field))
