"""Validation of arguments that have one value per scan."""

from typing import Any

import numpy as np
import pandas as pd

from connectra.exceptions import InputError


def parse_column(values: Any, scan_count: int, name: str) -> np.ndarray:
    """Return `values` as an array (n_scans,) with no missing entry."""
    column = np.asarray(values)
    if column.shape != (scan_count,):
        raise InputError(f"There are {scan_count} scans, but {name} has shape {column.shape}.")
    if pd.isna(column).any():
        raise InputError(f"{name} is missing for scan {pd.isna(column).argmax() + 1}.")
    return column
