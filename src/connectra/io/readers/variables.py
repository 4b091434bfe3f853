"""Extraction of scans, their IDs and region names from the variables of a .npz or .mat file."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from connectra._utils.text import format_truncated_list
from connectra.data.limits import check_scans
from connectra.data.matrices import is_matrix
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import RawScan

_ID_VARIABLE = re.compile(
    r"(participant|sub|subj|subject|scan|file)(s|_?(ids?|names?|list))|"
    r"participant|sub|subj|subject|[eps]?ids?",
    re.IGNORECASE,
)
_NAME_VARIABLE = re.compile(r"name|label|region|roi|parcel|node", re.IGNORECASE)
_DEFAULT_VARIABLE = re.compile(r"arr_\d+")  # the default names of numpy.savez


def extract_scans(
    variables: dict[str, Any], path: Path, variable: str | None, table_row_count: int | None
) -> list[RawScan]:
    """Return the scans among `variables`. See `read_scans` for `variable` and `table_row_count`."""
    arrays = {name: value for name, value in variables.items() if _is_numeric_array(value)}
    if table_row_count is not None and variable is None and _has_one_array_per_scan(arrays):
        has_ids = not all(map(_DEFAULT_VARIABLE.fullmatch, arrays))
        scans = [
            RawScan(
                _convert_to_float(array), None, f"'{name}' in {path}", id=name if has_ids else None
            )
            for name, array in arrays.items()
        ]
    else:
        data = arrays[_select_variable(arrays, path, variable)]
        counts = [len(value) for name, value in variables.items() if _is_id_vector(name, value)]
        scan_arrays = _split_stack(data, path, counts[0] if counts else table_row_count)
        check_scans(len(scan_arrays), path)
        scans = [RawScan(_convert_to_float(array), None, str(path)) for array in scan_arrays]
        if len(scans) > 1:
            for number, scan in enumerate(scans, 1):
                scan.source = f"scan {number} of {path}"
    _assign_labels(scans, variables, path)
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
    if len(stack) == 1:
        return [RawScan(stack[0], None, scan.source)]
    ids = (
        scan.row_labels
        if scan.row_labels and scan.row_labels[:2] not in (("0", "1"), ("1", "2"))
        else None
    )
    return [
        RawScan(matrix, None, f"row {i + 1} of {scan.source}", id=ids[i] if ids else None)
        for i, matrix in enumerate(stack)
    ]


def _is_numeric_array(value: Any) -> bool:
    if isinstance(value, list):  # a cell array with a scan in each cell
        return bool(value) and all(_is_numeric_array(item) and np.ndim(item) == 2 for item in value)
    return isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.size > 1


def _convert_to_float(array: np.ndarray) -> np.ndarray:
    return np.atleast_2d(array if array.dtype.kind == "f" else array.astype(np.float64))


def _has_one_array_per_scan(arrays: dict[str, Any]) -> bool:
    is_2d = [np.ndim(a) == 2 for a in arrays.values() if not isinstance(a, list)]
    names_have_digits = all(re.search(r"\d", name) for name in arrays)
    return len(arrays) == sum(is_2d) > 1 and names_have_digits


def _select_variable(arrays: dict[str, Any], path: Path, variable: str | None) -> str:
    if variable in arrays:
        return variable
    if not arrays:
        raise InputError(f"{path} has no array of real numbers. Give series or matrices.")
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


def _split_stack(
    data: np.ndarray | list, path: Path, table_row_count: int | None
) -> list[np.ndarray]:
    if isinstance(data, list):
        return data
    data = data.squeeze() if data.ndim > 2 else data
    if data.ndim < 3:
        return [data]
    if data.ndim > 3:
        raise InputError(
            f"{path} contains an array of shape {data.shape}. Give time x regions or regions x "
            "regions, or a stack of these along one more axis."
        )
    axes = (2, 0, 1) if path.suffix.lower() == ".mat" else (0, 2, 1)
    matrix_stack_axes = [
        axis
        for axis in axes
        if 2 * sum(map(is_matrix, np.moveaxis(data, axis, 0)[:9])) > min(data.shape[axis], 9)
    ]
    row_count_axes = [axis for axis in axes[:2] if data.shape[axis] == table_row_count]
    return list(np.moveaxis(data, (matrix_stack_axes or row_count_axes or axes)[0], 0))


def _convert_to_labels(value: Any) -> tuple[str, ...] | None:
    """Convert a vector of strings or numbers to strings; return None for any other value."""
    if isinstance(value, np.ndarray) and value.ndim and value.size == max(value.shape):
        value = value.ravel().tolist()
    if not isinstance(value, list) or not all(
        isinstance(v, str | bytes | int | float) for v in value
    ):
        return None
    text = (
        item.decode(errors="replace") if isinstance(item, bytes) else str(item) for item in value
    )
    return tuple(item.strip().removesuffix(".0") for item in text)


def _is_id_vector(name: str, value: Any) -> bool:
    return bool(_ID_VARIABLE.fullmatch(name.rpartition(".")[2]) and _convert_to_labels(value))


def _assign_labels(scans: list[RawScan], variables: dict[str, Any], path: Path) -> None:
    """Set the scans' IDs and region names from the matching vectors, in place."""
    ids = None
    for name, value in variables.items():
        labels = _convert_to_labels(value)
        if not labels:
            continue
        is_unique = len(set(labels)) == len(labels)
        has_text = not all(re.fullmatch(r"[-+.\de]+|nan", label) for label in labels)
        axes = [all(scan.values.shape[axis] == len(labels) for scan in scans) for axis in (0, 1)]
        if _is_id_vector(name, value) and len(scans) > 1:
            if len(labels) != len(scans):
                raise InputError(
                    f"{path} has {len(scans)} scans but {len(labels)} IDs in '{name}'. "
                    "Give one ID per scan."
                )
            ids = labels
        elif _NAME_VARIABLE.search(name) and has_text and is_unique and any(axes):
            for scan in scans:
                scan.row_labels = labels if axes[0] else None
                scan.names = labels if axes[1] else None
                scan.is_oriented = not axes[0]
        elif is_unique and len(labels) == len(scans) > 1:
            ids = ids or (labels if has_text or name.lower().endswith(("id", "ids")) else None)
    for scan, label in zip(scans, ids or (), strict=False):
        scan.id = label
