"""Validation and conversion of a cohort's input, before any scan or region is excluded."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from connectra._utils.arrays import ArraySpool, iter_released, iter_row_slices
from connectra._utils.parallel import map_in_threads
from connectra._utils.text import format_truncated_list
from connectra.data.confound_columns import drop_confound_columns
from connectra.data.counters import drop_counter_columns
from connectra.data.limits import check_scans
from connectra.data.matrices import convert_to_correlations, is_matrix
from connectra.data.nuisance import find_length_column
from connectra.data.regions import align_scans, list_atlas_names, name_regions
from connectra.data.scan_store import ScanStore
from connectra.data.scans import (
    Scan,
    compute_digest,
    convert_to_scan,
    decompose_series,
    find_usable_volumes,
    iter_scans,
)
from connectra.data.time_axis import find_shared_structure_axis, find_smooth_axis, sample_values
from connectra.design.columns import find_column, is_missing
from connectra.exceptions import InputError

NO_VOLUMES = "none"


@dataclass(frozen=True)
class ScanSet:
    """All input scans of a cohort, in a common region order.

    Attributes
    ----------
    store : ScanStore
        The standardized series and the correlations.
    lengths : ndarray of shape (n_scans,) or None
        The number of usable volumes; NaN if it is missing for one matrix, None if for all.
    is_invalid : ndarray of bool of shape (n_scans, n_regions)
        Whether the region is constant or missing in the scan.
    ids, sources : list of str
        Each scan's ID, and its name in error messages.
    participants, atlas : pandas.DataFrame
        One row per scan, and one row per region.
    header : tuple of str or None
        The region names in the input, which the names in `atlas` may replace.
    notes : list of str
        Sentences that describe the conversion.
    amplitudes : ndarray of float32 of shape (n_scans, n_regions) or None
        The standard deviations of the series before standardization.
    ignores_lengths : bool
        Whether `volumes` is "none".
    """

    store: ScanStore
    lengths: np.ndarray | None
    is_invalid: np.ndarray
    ids: list[str]
    sources: list[str]
    participants: pd.DataFrame
    atlas: pd.DataFrame
    header: tuple[str, ...] | None
    notes: list[str]
    amplitudes: np.ndarray | None = None
    ignores_lengths: bool = False

    @property
    def has_series(self) -> bool:
        """Whether the scans are series rather than matrices."""
        return self.store.series is not None

    def crop_series(self, length: int) -> Self:
        """Return a copy in which each series ends after its first `length` usable volumes."""
        series = [
            scan[: np.searchsorted(find_usable_volumes(scan).cumsum(), length) + 1]
            for scan in iter_released(self.store.series or ())
        ]
        store, lengths, scales = _store_series(series, self.store.jobs)
        amplitudes = np.asarray(self.amplitudes) * scales.astype(np.float32)
        return replace(
            self, store=store, lengths=lengths, is_invalid=np.isnan(scales), amplitudes=amplitudes
        )


def build_scan_set(
    items: Iterable[Any],
    has_series: bool,
    participants: pd.DataFrame | None,
    regions: pd.DataFrame | Sequence[str] | None,
    id_column: str,
    kind: str | None,
    volumes: str | ArrayLike | None,
    jobs: int | None = None,
) -> ScanSet:
    """Validate and convert the series or matrices in `items`. `Cohort` describes the rest."""
    if has_series and kind not in (None, "series"):
        raise InputError(f"`kind={kind}` describes matrices, but the scans are series.", "kind")
    ignores_lengths = isinstance(volumes, str) and volumes.casefold() == NO_VOLUMES
    if has_series and volumes is not None and not ignores_lengths:
        raise InputError("`volumes` applies to matrices, but the scans are series.", "volumes")
    scans = _collect_scans(items, has_series)
    notes: list[str] = []
    drop_confound_columns(scans, not has_series, list_atlas_names(regions), notes)
    header = align_scans(scans, square=not has_series)
    atlas = name_regions(header, scans[0].values.shape[1], regions, notes)
    table, ids = _resolve_ids(participants, id_column, len(scans))
    sources = [scan.source for scan in scans]
    arrays = [scan.values for scan in scans]
    scans.clear()
    if has_series:
        store, lengths, scales = _store_series(arrays, jobs)
        is_invalid, amplitudes = np.isnan(scales), scales.astype(np.float32)
        return ScanSet(
            store, lengths, is_invalid, ids, sources, table, atlas, header, notes, amplitudes
        )
    matrices, is_invalid = convert_to_correlations(arrays, kind, sources, notes)
    store = ScanStore.from_correlations(matrices, is_invalid, jobs)
    if volumes is None:
        volumes = _detect_volumes(table, notes)
    counts = None if volumes is None or ignores_lengths else _parse_volumes(volumes, table, ids)
    scan_set = ScanSet(store, counts, is_invalid, ids, sources, table, atlas, header, notes)
    return replace(scan_set, ignores_lengths=ignores_lengths)


def _collect_scans(items: Iterable[Any], has_series: bool) -> list[Scan]:
    if isinstance(items, str | Path | dict | pd.DataFrame) or not isinstance(items, Iterable):
        raise InputError(
            f"Expected a sequence with one array per scan, got a {type(items).__name__}. "
            "To read files, use load_cohort."
        )
    scans, unoriented_scans = [], []
    for i, item in enumerate(items):
        check_scans(i + 1, "The cohort")
        scan = convert_to_scan(item, f"{'series' if has_series else 'matrix'} {i + 1}")
        row_count, column_count = scan.values.shape
        if has_series and i == 0 and is_matrix(scan.values):
            raise InputError(
                f"{scan.source} is a symmetric matrix, not a series. Check `kind`.", "kind"
            )
        if not has_series and row_count != column_count:
            raise InputError(
                f"{scan.source} is {row_count} x {column_count}, so it is not a matrix of "
                "connections. Pass square matrices as networks, and time x regions as series."
            )
        if has_series and not isinstance(item, Scan):  # the loader has prepared its own scans
            unoriented_scans.append(scan)
        scans.append(Scan(scan.values, scan.names, scan.source) if scan is item else scan)
    if not scans:
        raise InputError("A Cohort needs at least one scan.")
    for scan in iter_scans(unoriented_scans):
        drop_counter_columns(scan)
    if unoriented_scans:
        _check_time_by_regions(unoriented_scans)
    return scans


def _check_time_by_regions(scans: list[Scan]) -> None:
    """Raise `InputError` if two independent properties of the values identify rows as regions."""
    sample = sample_values(scans)
    if find_shared_structure_axis(sample) == 0 and find_smooth_axis(sample) == 1:
        raise InputError(
            f"The series, such as {scans[0].source} of shape {scans[0].values.shape}, appear to be "
            "regions x time: the correlations between rows recur across scans, and consecutive "
            "columns are correlated. Transpose each to time x regions."
        )


def _resolve_ids(
    table: pd.DataFrame | None, id_column: str, scan_count: int
) -> tuple[pd.DataFrame, list[str]]:
    """Return the table and each row's ID, which is its number from 1 if there is no ID column."""
    row_numbers = [str(i + 1) for i in range(scan_count)]
    if table is None:
        return pd.DataFrame({id_column: row_numbers}), row_numbers
    if not isinstance(table, pd.DataFrame):
        raise InputError(
            "`participants` must be a DataFrame. To read a file, use load_cohort.", "participants"
        )
    if len(table) != scan_count:
        raise InputError(
            f"There are {scan_count} scans but {len(table)} rows in `participants`. "
            "Pass one row per scan, in the same order.",
            "participants",
        )
    table = table.reset_index(drop=id_column in table or table.index.name != id_column)
    if id_column in table:
        cells = table[id_column].items()
        return table, [f"row {i + 1}" if pd.isna(cell) else str(cell) for i, cell in cells]
    if id_column != "participant_id":
        raise InputError(
            f"The participants table has no column {id_column!r}. Set `id` to one of "
            f"{format_truncated_list(list(table.columns), 20)}.",
            "id",
        )
    return table, row_numbers


def _store_series(
    series: list[np.ndarray], jobs: int | None
) -> tuple[ScanStore, np.ndarray, np.ndarray]:
    """Standardize `series`. Return their store, usable lengths, and standard deviations.

    Each item of `series` is replaced, which frees the input arrays in turn.
    """
    value_count = sum(scan.size for scan in series)
    spool, digests = ArraySpool(4 * value_count), [b""] * len(series)
    lengths, scales = np.empty(len(series), int), np.empty((len(series), series[0].shape[1]))

    def store_block(rows: slice) -> None:
        for row, scan in enumerate(iter_released(series[rows]), rows.start):
            scan, scales[row] = decompose_series(scan)
            lengths[row], digests[row] = find_usable_volumes(scan).sum(), compute_digest(scan)
            series[row] = spool.append(scan)

    blocks = iter_row_slices((len(series), value_count // len(series)), 2**19)
    map_in_threads(store_block, blocks, jobs)
    return ScanStore(series, digests, jobs), lengths, scales


def _detect_volumes(table: pd.DataFrame, notes: list[str]) -> str | None:
    """Return the column whose heading denotes the scan length, and append a note on it."""
    if (column := find_length_column(table)) is None:
        return None
    if missing_count := is_missing(table[column]).sum():
        raise InputError(
            f"Column '{column}' appears to contain the scan lengths, but is missing for "
            f"{missing_count:,} scans. Set `volumes={column}` to exclude those scans, or set "
            "`volumes=none` to ignore the lengths.",
            "volumes",
        )
    notes.append(f"Scan lengths are from the column {column}. The volumes option overrides this.")
    return column


def _parse_volumes(volumes: str | ArrayLike, table: pd.DataFrame, ids: list[str]) -> np.ndarray:
    cells = find_column(table, volumes) if isinstance(volumes, str) else pd.Series(volumes)
    if len(cells) != len(ids):
        raise InputError(f"`volumes` has {len(cells)} values for {len(ids)} scans.", "volumes")
    is_present = ~is_missing(cells).to_numpy()
    lengths = np.where(is_present, pd.to_numeric(cells, errors="coerce").astype(float), np.nan)
    is_count = (lengths >= 0) & (lengths < 2**31) & (lengths == np.round(lengths))
    if (invalid_rows := np.flatnonzero(is_present & ~is_count)).size:
        row = invalid_rows[0]
        raise InputError(
            f"`volumes` must be whole numbers, but it is '{cells.iloc[row]}' for {ids[row]}.",
            "volumes",
        )
    return lengths
