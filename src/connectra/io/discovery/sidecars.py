"""Metadata files that pipelines write beside a scan."""

import json
import re
from pathlib import Path

import numpy as np
import pandas as pd

from connectra.data.exclusions import Exclusion, ExclusionCode
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import ScanEntry
from connectra.io.readers.formats import read_scans
from connectra.io.readers.raw_scan import RawScan, translate_read_errors
from connectra.results.tsv import unescape_cell

HASH_SUFFIX = re.compile(r"_hash-[\w+]+$")  # appended to labels by XCP-D's multiverse layout
_DERIVED_PARTS = re.compile(
    r"_(space|cohort|res|den|atlas|seg|stat|meas|measure|desc)-[^_]+|_[a-z]+$"
)
_ANALYSIS_KINDS = ("inspect", "regress", "classify", "decode", "predict")


def apply_order_key(entry: ScanEntry, scan: RawScan) -> None:
    """Label the regions of `scan` in place from DPABI's ROI_OrderKey file, if it lists labels."""
    name = re.sub(r"^ROI(Signals|Correlation(_FisherZ)?)_", "ROI_OrderKey_", entry.stem)
    path = entry.path.with_name(f"{name}.tsv")
    if not path.is_file() or "Label in Mask" not in (table := _read_tsv(path)):
        return
    labels = table["Label in Mask"].fillna("1").str.strip()
    # A mask's path can contain the person's ID, so several masks are identified by their order.
    masks = pd.Series(pd.factorize(table.iloc[:, -1])[0] + 1, dtype=str)
    if masks.nunique() > 1:
        labels = "mask" + masks + "_" + labels
    if len(labels) == scan.values.shape[1]:
        scan.names, scan.is_oriented = tuple(labels), True
    elif len(labels) == len(scan.values):
        scan.row_labels = tuple(labels)
    else:
        raise InputError(
            f"{path} lists {len(labels)} regions, but {entry.path} has shape {scan.values.shape}."
        )


def apply_censoring(entry: ScanEntry, scan: RawScan) -> None:
    """Set the volumes that XCP-D censored, and either removed or interpolated, to NaN in place."""
    retained = _read_retained_volumes(entry) if entry.pipeline == "bids" else None
    if retained is None:
        return
    if len(scan.values) not in (len(retained), retained.sum()):
        raise InputError(
            f"{entry.path} has {len(scan.values)} volumes, but its outliers.tsv retains "
            f"{retained.sum()} of {len(retained)}. One of the files may be truncated."
        )
    values = np.full((len(retained), scan.values.shape[1]), np.nan)
    values[retained] = scan.values[retained] if len(scan.values) == len(retained) else scan.values
    scan.values = values


def read_volume_count(entry: ScanEntry, region_count: int) -> float:
    """Return the number of volumes that a matrix was computed from, or NaN if it is unrecorded."""
    if match := re.search(r"_desc-(\d+)volumes", entry.stem):  # XCP-D's subset of fixed length
        return int(match[1])
    if (retained := _read_retained_volumes(entry)) is not None:
        return retained.sum()
    stem = _get_series_stem(entry)
    series_path = entry.path.with_name(entry.path.name.replace(entry.stem, stem))
    if stem != entry.stem and series_path.is_file():
        values = read_scans(series_path)[0][0].values
        time_axis = int(values.shape[1] != region_count)
        return np.nan_to_num(values).any(axis=1 - time_axis).sum()
    metadata = _read_numeric_metadata(entry)
    scrubbed_count = metadata.get("NumberOfVolumesDiscardedByMotionScrubbing", 0)
    return metadata.get("NumberOfVolumes", np.nan) - scrubbed_count


def read_mean_displacement(entry: ScanEntry) -> float:
    """Return the scan's mean framewise displacement in mm, or NaN if it is unrecorded."""
    metadata = _read_numeric_metadata(entry)
    for key in ("MeanFramewiseDisplacement", "FDMean"):  # giga_connectome and extract; HALFpipe
        if key in metadata:
            return metadata[key]
    path = _find_xcp_d_table(entry, "motion.tsv", "desc-filtered_motion.tsv")
    return _read_volume_column(path, "framewise_displacement").mean() if path else np.nan


def find_extraction_directory(root: Path) -> Path | None:
    """Return the output directory of `connectra extract` that contains `root`, if any."""
    directories = (root, *root.parents[:3])
    return next((d for d in directories if _read_run_record(d).get("kind") == "extract"), None)


def list_result_files(directory: Path) -> set[str]:
    """Return the names of the files and subdirectories that an analysis wrote to `directory`."""
    record = _read_run_record(directory)
    files = record.get("files", []) if record.get("kind") in _ANALYSIS_KINDS else []
    return {name.partition("/")[0] for name in files}


def read_extraction_exclusions(directory: Path) -> list[Exclusion]:
    """Return the exclusions that `connectra extract` recorded in `directory`."""
    path = directory / "exclusions.tsv"
    with translate_read_errors(path, "a table of exclusions"):
        return [
            Exclusion(
                row["kind"],
                row["name"],
                ExclusionCode(row.get("code", "unspecified")),
                row["reason"],
            )
            for row in _read_tsv(path).map(unescape_cell, na_action="ignore").to_dict("records")
        ]


def _read_run_record(directory: Path) -> dict:
    record = read_json_sidecar(directory / "run.json")
    return record if "format_version" in record else {}


def _get_series_stem(entry: ScanEntry) -> str:
    """Return the stem of the series file that corresponds to a matrix file."""
    if entry.pipeline == "dpabi":
        return re.sub(r"^ROICorrelation(_FisherZ)?_", "ROISignals_", entry.stem)
    stem = re.sub(r"_meas-[^_]+|_desc-(correlation|covariance)(?=_)", "", entry.stem)
    return re.sub(r"_[a-z]+$", "_timeseries", stem)


def _read_numeric_metadata(entry: ScanEntry) -> dict[str, float]:
    """Merge the JSON sidecars of the acquisition, the series and the file, the last winning."""
    series_stem = _get_series_stem(entry)
    stems = dict.fromkeys((re.sub(r"_(atlas|seg)-[^_]+", "", series_stem), series_stem, entry.stem))
    items = (
        item
        for stem in stems
        for item in read_json_sidecar(entry.path.with_name(f"{stem}.json")).items()
    )
    return {key: float(value) for key, value in items if isinstance(value, int | float)}


def _read_retained_volumes(entry: ScanEntry) -> np.ndarray | None:
    path = _find_xcp_d_table(entry, "outliers.tsv", "desc-dcan_outliers.tsv")
    if path is None:
        return None
    censored = _read_volume_column(path, "denoising", "framewise_displacement")
    if not censored.isin((0, 1)).all():
        raise InputError(f"Expected a column of 0 and 1 in {path}, as XCP-D writes it.")
    return censored.to_numpy() == 0


def _find_xcp_d_table(entry: ScanEntry, *suffixes: str) -> Path | None:
    acquisition = _DERIVED_PARTS.sub("", entry.stem)
    paths = (entry.path.with_name(f"{acquisition}_{suffix}") for suffix in suffixes)
    return next((path for path in paths if path.is_file()), None)


def _read_volume_column(path: Path, *names: str) -> pd.Series:
    """Return the first column in `names`, else the table's only column, else NaN values."""
    table = _read_tsv(path).rename(columns=lambda name: HASH_SUFFIX.sub("", name))
    fallback = table.columns[0] if len(table.columns) == 1 else names[0]
    name = next((name for name in names if name in table), fallback)
    with translate_read_errors(path, "a table of volumes"):
        return table.reindex(columns=[name])[name].astype(float)


def _read_tsv(path: Path) -> pd.DataFrame:
    with translate_read_errors(path, "a TSV sidecar"):
        return pd.read_csv(path, sep="\t", dtype=str, encoding_errors="replace")


def read_json_sidecar(path: Path) -> dict:
    """Return the object in a JSON file, or an empty one if there is no such file."""
    with translate_read_errors(path, "a JSON sidecar"):
        return dict(json.loads(path.read_bytes())) if path.is_file() else {}
