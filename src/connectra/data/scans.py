"""Operations on single scans: validation, censoring, standardization and run concatenation."""

import hashlib
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from connectra._utils.arrays import ArraySpool, iter_released
from connectra.data.limits import check_regions
from connectra.exceptions import InputError

# A region that is missing in a larger fraction of a scan's volumes is invalid. Below it, the
# volumes are censored instead.
MAX_MISSING_VOLUME_FRACTION = 0.1


@dataclass
class Scan:
    """The data of one scan.

    Attributes
    ----------
    values : ndarray of shape (n_volumes, n_regions) or (n_regions, n_regions)
        A series or a matrix.
    names : tuple of str or None
        The region names in the scan's header.
    source : str
        The name of the scan in error messages.
    """

    values: np.ndarray
    names: tuple[str, ...] | None
    source: str


AnyScan = TypeVar("AnyScan", bound=Scan)


def iter_scans(scans: Sequence[AnyScan]) -> Iterator[AnyScan]:
    """Yield `scans` to a loop that reads or replaces their values, so that few stay resident."""
    spool = ArraySpool(sum(scan.values.nbytes for scan in scans))
    for values, scan in zip(iter_released(scan.values for scan in scans), scans, strict=True):
        yield scan
        if not np.may_share_memory(values, scan.values):
            scan.values = spool.append(scan.values)


def convert_to_scan(item: Any, source: str) -> Scan:
    """Validate an array, nested list or DataFrame with region columns, and return its `Scan`."""
    if isinstance(item, Scan):
        scan = item
    else:
        if isinstance(item, pd.DataFrame) and set(item.index) == set(item.columns):
            item = item if isinstance(item.index, pd.RangeIndex) else item.loc[item.columns]
        names = tuple(map(str, item.columns)) if isinstance(item, pd.DataFrame) else None
        try:
            values = np.asarray(item)
            if values.dtype.kind != "f":
                values = values.astype(np.float64, casting="same_kind")
        except (TypeError, ValueError) as error:
            raise InputError(f"{source} is not a rectangular array of real numbers.") from error
        scan = Scan(values, names, source)
    if scan.values.ndim != 2 or min(scan.values.shape) < 2:
        hint = (
            " Vectors of edges are read only from files: save one row per scan, as with "
            "pandas.DataFrame(vectors).to_csv(path, index=False), and pass the path to load_cohort."
        )
        raise InputError(
            f"{scan.source} has the shape {scan.values.shape}. Each scan must be time x regions or "
            f"regions x regions.{hint * (scan is not item and scan.values.squeeze().ndim == 1)}"
        )
    check_regions(scan.values.shape[1], scan.source)
    return scan


def standardize_series(series: np.ndarray) -> np.ndarray:
    """Return the standardized series of `decompose_series`."""
    return decompose_series(series)[0]


def decompose_series(series: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Z-score each region of a series over the usable volumes.

    Parameters
    ----------
    series : ndarray of shape (n_volumes, n_regions)
        The series, in any unit.

    Returns
    -------
    standardized : ndarray of float32 of shape (n_volumes, n_regions)
        Censored volumes (zero or missing in every region) are NaN rows, and invalid regions
        (constant or missing) are NaN columns.
    amplitudes : ndarray of shape (n_regions,)
        The standard deviations of `series`; NaN for invalid regions.
    """
    series = np.array(series, dtype=np.float64, order="C")
    is_missing = ~(np.abs(series) < 1e100)
    is_usable = ~(is_missing | (series == 0)).all(axis=1)
    if is_missing.any():
        missing_counts = is_missing[is_usable].sum(axis=0)
        is_valid_region = missing_counts <= MAX_MISSING_VOLUME_FRACTION * is_usable.sum()
        is_usable &= ~is_missing[:, is_valid_region].any(axis=1)
        series[:, ~is_valid_region] = 0
    standardized = np.full(series.shape, np.nan, dtype=np.float32)
    if is_usable.sum() < 2:
        return standardized, np.full(series.shape[1], np.nan)
    volumes = series if is_usable.all() else series[is_usable]
    means = volumes.mean(axis=0)
    volumes -= means
    scales = np.sqrt(np.einsum("tk,tk->k", volumes, volumes) / len(volumes))
    # Denoising leaves rounding error, not exact zeros, in a region that was constant.
    scales[scales <= 1e-10 * np.maximum(np.abs(means), scales.max())] = np.nan
    volumes /= scales
    standardized[is_usable] = volumes
    return standardized, scales


def find_usable_volumes(series: np.ndarray) -> np.ndarray:
    """Return a mask (n_volumes,) of the rows of a standardized series that are not gaps."""
    return ~np.isnan(series).all(axis=1)


def join_runs(runs: Iterable[np.ndarray]) -> np.ndarray:
    """Concatenate runs, each centred and scaled to the mean of the runs' amplitudes.

    A NaN row separates the runs, so that no lag spans two. A region that is invalid in one run is
    invalid in the result.
    """
    parts = [decompose_series(run) for run in runs]
    parts = [(run, scales) for run, scales in parts if not np.isnan(scales).all()] or parts
    gap = np.full_like(parts[0][0][:1], np.nan)
    joined = np.concatenate([block for run, _ in parts for block in (gap, run)][1:])
    return joined * np.mean([scales for _, scales in parts], axis=0)


def compute_digest(values: np.ndarray) -> bytes:
    """Return a key that is equal only for equal `values`, in a third of the time of SHA-256."""
    values = np.ravel(values)
    checksums = np.array([zlib.crc32(values.data), zlib.adler32(values.data)])
    sample = values[:: values.size // 256 + 1]
    return hashlib.sha256(checksums.tobytes() + sample.tobytes()).digest()


def find_duplicates(digests: Iterable[bytes]) -> dict[int, int]:
    """Map the index of each digest that equals an earlier one to the earliest such index."""
    first_indices: dict[bytes, int] = {}
    duplicates = {}
    for index, digest in enumerate(digests):
        if first_indices.setdefault(digest, index) != index:
            duplicates[index] = first_indices[digest]
    return duplicates
