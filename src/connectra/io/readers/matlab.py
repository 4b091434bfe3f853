"""Reader of MATLAB .mat files up to version 7.3, including those of the CONN toolbox."""

import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np

from connectra._utils.text import format_truncated_list
from connectra.data.limits import check_shape
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import RawScan, translate_read_errors

_CONN_TISSUE_MASKS = ("Grey Matter", "Gray Matter", "White Matter", "CSF")


def read_mat(path: Path) -> dict[str, Any]:
    """Return the file's variables by name. A structure's fields are named ``structure.field``."""
    import pymatreader

    with translate_read_errors(path, "a MATLAB file"), warnings.catch_warnings():
        warnings.simplefilter("ignore")  # objects such as tables are skipped
        for name, shape, _ in pymatreader.whosmat(path):
            check_shape(shape, f"'{name}' in {path}")
        return dict(_flatten_structure(pymatreader.read_mat(path)))


def extract_conn_scans(variables: dict[str, Any], path: Path) -> list[RawScan]:
    """Return the scans of a CONN file, or an empty list if `variables` are not CONN's."""
    with translate_read_errors(path, "a CONN file"):
        if {"Z", "names"} <= set(variables) and np.ndim(variables["Z"]) in (2, 3):
            return _extract_conn_matrices(variables, path)
        if {"data", "names", "xyz"} <= set(variables) and path.name.startswith("ROI_Subject"):
            return [_extract_conn_series(variables, path)]
    return []


def _extract_conn_matrices(variables: dict[str, Any], path: Path) -> list[RawScan]:
    """Take the sources x sources block of `Z`, of shape (n_sources, n_targets, n_subjects)."""
    stack = np.atleast_3d(variables["Z"]).astype(np.float64)
    sources = tuple(str(name).strip() for name in variables["names"])
    targets = [str(name).strip() for name in variables.get("names2", sources)]
    if len(sources) != len(stack) or not len(sources) <= len(targets) <= stack.shape[1]:
        raise ValueError(f"Z is {stack.shape} for {len(sources)} sources, {len(targets)} targets")
    if missing := [name for name in sources if name not in targets]:
        raise InputError(
            f"{path} has sources that are not targets ({format_truncated_list(missing)}), so its "
            "matrices are incomplete. Run CONN's ROI-to-ROI analysis among all regions."
        )
    stack = np.moveaxis(stack[:, [targets.index(name) for name in sources]], 2, 0)
    return [
        RawScan(z, sources, f"scan {i} of {path}" if len(stack) > 1 else str(path), kind="fisher-z")
        for i, z in enumerate(stack, 1)
    ]


def _extract_conn_series(variables: dict[str, Any], path: Path) -> RawScan:
    """Take the first component of each region. First-level covariates have NaN coordinates."""
    if "_Session" in path.name:
        raise InputError(
            f"{path} contains series before denoising. Give the ROI_Subject*_Condition*.mat files "
            "in CONN's results/preprocessing directory."
        )
    cells = zip(variables["names"], variables["data"], variables["xyz"], strict=True)
    regions = [
        (name.strip(), np.reshape(data, (len(data), -1))[:, 0])
        for name, data, xyz in cells
        if name not in _CONN_TISSUE_MASKS and not np.isnan(xyz).any()
    ]
    values = np.column_stack([series for _, series in regions]).astype(np.float64)
    if "conditionweights" in variables:  # volumes outside the condition have no positive weight
        values[np.atleast_2d(variables["conditionweights"])[0] <= 0] = np.nan
    # A NaN row between sessions prevents lagged products across them.
    session_starts = np.flatnonzero(np.diff(variables.get("data_sessions", []))) + 1
    values = np.insert(values, session_starts, np.nan, axis=0)
    return RawScan(values, tuple(name for name, _ in regions), str(path), is_oriented=True)


def _flatten_structure(structure: dict[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for name, value in structure.items():
        if isinstance(value, dict):
            yield from _flatten_structure(value, f"{prefix}{name}.")
        elif not name.startswith("__"):
            yield prefix + name, value
