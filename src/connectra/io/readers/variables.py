"""Extraction of scans, their IDs and region names from the variables of a file, such as a .npz."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from connectra._utils.text import format_truncated_list
from connectra.data.limits import check_scans
from connectra.data.matrices import is_matrix
from connectra.exceptions import InputError
from connectra.io.readers import cell_arrays
from connectra.io.readers.raw_scan import RawScan

_ID_VARIABLE = re.compile(
    r"(participant|sub|subj|(src_)?subject|scan|file)(s|_?(ids?|key|names?|list))|"
    r"participant|sub|subj|subject|[eps]?ids?",
    re.IGNORECASE,
)
_NAME_VARIABLE = re.compile(r"name|label|region|roi|parcel|node", re.IGNORECASE)
_COLUMN_MAJOR_SUFFIXES = (".mat", ".rds", ".rda", ".rdata")
_DEFAULT_VARIABLE = re.compile(r"arr_\d+")  # the default names of numpy.savez


def extract_scans(
    variables: dict[str, Any], path: Path, variable: str | None, table_row_count: int | None
) -> list[RawScan]:
    """Return the scans among `variables`. See `read_scans` for `variable` and `table_row_count`."""
    variables = cell_arrays.normalize_cell_arrays(variables, path)
    arrays = {name: value for name, value in variables.items() if _is_numeric_array(value)}
    if table_row_count is not None and variable is None and _has_one_array_per_scan(arrays):
        scans = _convert_grid([[array] for array in arrays.values()], path)
        has_ids = not all(map(_DEFAULT_VARIABLE.fullmatch, arrays))
        for scan, name in zip(scans, arrays, strict=True):
            scan.source, scan.id = f"'{name}' in {path}", name if has_ids else None
    else:
        name = select_variable(arrays, path, variable)
        data, count = arrays[name], count_ids(variables) or table_row_count
        cells = data if isinstance(data, list) else _split_stack(data, path, count)
        scans = _convert_grid(cell_arrays.build_cell_grid(cells, count), path)
        for scan in scans:
            scan.value_label = name
    assign_labels(scans, variables, path)
    return scans


def count_ids(variables: dict[str, Any]) -> int:
    """Return the length of the vector of IDs among `variables`, or 0 if there is none."""
    id_vectors = (convert_to_labels(v) for k, v in variables.items() if is_id_name(k))
    return next(map(len, filter(None, id_vectors)), 0)


def _convert_grid(grid: list[list], path: Path) -> list[RawScan]:
    """Return the scans in the non-empty cells of a participants x conditions grid."""
    check_scans(len(grid) * len(grid[0]), path)
    scans = []
    for position, row in enumerate(grid):
        for number, cell in enumerate(row, 1):
            if cell_arrays.is_empty_cell(cell):
                continue
            condition = str(number) if len(row) > 1 else ""
            name = f"cell ({position + 1}, {number})" if condition else f"scan {position + 1}"
            source = f"{name} of {path}" if len(grid) > 1 else str(path)
            values = np.atleast_2d(cell if cell.dtype.kind == "f" else cell.astype(np.float64))
            scan = RawScan(values, None, source, condition=condition)
            scan.position, scan.position_count = position, len(grid)
            scans.append(scan)
    return scans


def unflatten_matrices(scan: RawScan) -> list[RawScan] | None:
    """Return the matrices of an array with one per row (FSLNets, HCP), or None for other arrays."""
    values = scan.values.T if scan.values.shape[1] == 1 else scan.values
    size = math.isqrt(values.shape[1])
    if size < 2 or size**2 != values.shape[1]:
        return None
    stack = values.reshape(len(values), size, size)
    sample = [matrix for matrix in stack[:20] if np.nan_to_num(matrix).any()]
    if not sample or not all(np.allclose(m, m.T, 1e-3, 1e-6, equal_nan=True) for m in sample):
        return None
    if (count := len(stack)) == 1:
        return [RawScan(stack[0], None, scan.source)]
    are_row_numbers = scan.row_labels and scan.row_labels[:2] in (("0", "1"), ("1", "2"))
    ids = scan.row_labels if scan.row_labels and not are_row_numbers else [None] * count
    sources = [f"row {i + 1} of {scan.source}" for i in range(count)]
    return [
        RawScan(matrix, None, sources[i], id=ids[i], position=i, position_count=count)
        for i, matrix in enumerate(stack)
    ]


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, list):  # a cell array with a scan in each cell
        cells = list(cell_arrays.iter_cells(value))
        is_grid = not any(
            isinstance(cell, list) for row in value if isinstance(row, list) for cell in row
        )
        are_scans = all(_is_numeric_array(cell) and cell.ndim == 2 for cell in cells)
        return bool(cells) and are_scans and is_grid
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.size > 1


def _has_one_array_per_scan(arrays: dict[str, Any]) -> bool:
    is_2d = [np.ndim(a) == 2 for a in arrays.values() if not isinstance(a, list)]
    names_have_digits = all(re.search(r"\d", name) for name in arrays)
    return len(arrays) == sum(is_2d) > 1 and names_have_digits


def select_variable(arrays: dict[str, Any], path: Path, variable: str | None) -> str:
    """Return the name of the array or list of scans, which is `variable` or the only candidate."""
    variable = variable if variable in arrays else variable and re.sub("[/$]", ".", variable)
    if variable in arrays:
        return variable
    if not arrays:
        raise InputError(
            f"{path} has no array of real numbers, and no cell array of one or two dimensions "
            "whose cells are all 2-D arrays. Specify series or matrices."
        )
    # Coordinates, a repetition time and a vector of IDs are too small to be scans.
    candidates = [
        name
        for name, array in arrays.items()
        if isinstance(array, list) or (array.ndim > 1 and sorted(array.shape)[-2] > 3)
    ]
    candidates = candidates or [name for name in arrays if arrays[name].ndim > 1] or list(arrays)
    if len(candidates) == 1 and (variable is None or candidates == [""]):
        return candidates[0]
    shapes = {
        name: f"{len(data)} cells" if isinstance(data, list) else " x ".join(map(str, data.shape))
        for name, data in arrays.items()
    }
    choices = [f"{name} ({shapes[name]})" for name in (arrays if variable else candidates)]
    problem = f"has no array '{variable}'" if variable else "contains several arrays"
    raise InputError(
        f"{path} {problem}. Set `variable` to one of {format_truncated_list(choices, 10)}.",
        "variable",
    )


def _split_stack(data: np.ndarray, path: Path, table_row_count: int | None) -> list[np.ndarray]:
    data = data.squeeze() if data.ndim > 2 else data
    if data.ndim < 3:
        return [data]
    return list(np.moveaxis(data, find_stack_axis(data, path, table_row_count), 0))


def find_stack_axis(data: np.ndarray, path: Path, table_row_count: int | None) -> int:
    """Return the axis along which an array of three dimensions has one scan per index."""
    if data.ndim > 3:
        raise InputError(
            f"{path} contains an array of shape {data.shape}. Specify time x regions or regions x "
            "regions, or a stack of these along one more axis."
        )
    axes = (2, 0, 1) if path.suffix.lower() in _COLUMN_MAJOR_SUFFIXES else (0, 2, 1)
    matrix_stack_axes = [
        axis
        for axis in axes
        if 2 * sum(map(is_matrix, np.moveaxis(data, axis, 0)[:9])) > min(data.shape[axis], 9)
    ]
    row_count_axes = [axis for axis in axes[:2] if data.shape[axis] == table_row_count]
    return (matrix_stack_axes or row_count_axes or axes)[0]


def convert_to_labels(value: Any) -> tuple[str, ...] | None:
    """Convert a vector of strings or numbers to strings; return None for any other value."""
    if isinstance(value, np.ndarray) and value.ndim and value.size == max(value.shape):
        value = value.ravel().tolist()
    elif isinstance(value, list) and any(isinstance(item, list) for item in value):
        value = cell_arrays.collapse_repeated_cells(value)
    if not isinstance(value, list):
        return None
    value = ["" if cell_arrays.is_empty_cell(item) else item for item in value]
    if not all(isinstance(item, str | bytes | int | float) for item in value):
        return None
    text = (
        item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in value
    )
    return tuple(item.strip().removesuffix(".0") for item in text)


def is_id_name(name: str) -> bool:
    """Return whether a variable's name states that it contains the scans' IDs."""
    return bool(_ID_VARIABLE.fullmatch(name.rpartition(".")[2]))


def is_region_variable(name: str) -> bool:
    """Return whether a variable's name states that it contains the names of regions."""
    return bool(_NAME_VARIABLE.search(name))


def assign_labels(scans: list[RawScan], variables: dict[str, Any], path: Path) -> None:
    """Set the scans' IDs, `vectors` and region names from the matching variables, in place."""
    ids, vectors, count = None, {}, scans[0].position_count
    for name, value in variables.items():
        labels = convert_to_labels(value)
        if not labels:
            continue
        is_per_scan = len(labels) == count > 1
        if is_per_scan:
            vectors[name] = labels
        present = list(filter(None, labels))
        is_unique = len(set(present)) == len(present) > 0
        has_text = not all(re.fullmatch(r"[-+.\de]+|nan", label) for label in present)
        axes = [all(scan.values.shape[axis] == len(labels) for scan in scans) for axis in (0, 1)]
        if is_id_name(name) and count > 1:
            if not is_per_scan:
                raise InputError(
                    f"{path} has {count} scans but {len(labels)} IDs in '{name}'. "
                    "Specify one ID per scan."
                )
            ids = labels
        elif is_region_variable(name) and has_text and is_unique and all(labels) and any(axes):
            for scan in scans:
                scan.row_labels = labels if axes[0] else None
                scan.names = labels if axes[1] else None
                scan.is_oriented = not axes[0]
        elif is_unique and is_per_scan and all(labels[scan.position] for scan in scans):
            # Digits that are stored as text are an ID, not a measurement.
            is_text = has_text or np.asarray(next(cell_arrays.iter_cells(value))).dtype.kind in "SU"
            ids = ids or (labels if is_text or name.lower().endswith(("id", "ids")) else None)
    for scan in scans:
        scan.id, scan.vectors = ids[scan.position] if ids else scan.id, vectors
