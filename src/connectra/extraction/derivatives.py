"""Region series as a directory of BIDS derivatives."""

from pathlib import Path

import numpy as np
import pandas as pd

from connectra._utils.version import __version__
from connectra.extraction.scans import BoldScan
from connectra.options import ExtractionSettings
from connectra.results.json_files import write_json
from connectra.results.tsv import write_table

DESCRIPTION_FILE = "dataset_description.json"


def write_series(
    stem: Path, series: pd.DataFrame, scan: BoldScan, settings: ExtractionSettings
) -> None:
    """Write `series`, (n_volumes, n_regions), to `stem`.tsv, and its sidecar to `stem`.json."""
    stem.parent.mkdir(parents=True, exist_ok=True)
    write_table(series, Path(f"{stem}.tsv"))
    sidecar = {
        "Sources": [scan.path],
        "RepetitionTime": scan.tr or None,
        "SmoothingFWHM": settings.smoothing,
        "HighPassHz": settings.high_pass,
        "LowPassHz": settings.low_pass,
        "ConfoundRegressors": scan.confound_names,
        "VoxelsZScored": settings.zscore,
        "NumberOfVolumesDiscardedByUser": scan.dummy_scans,
        "NumberOfVolumesCensored": np.count_nonzero(~scan.sample_mask),
        "MeanFramewiseDisplacement": scan.motion["mean_fd"],
    }
    write_json(sidecar, Path(f"{stem}.json"))


def write_description(directory: Path) -> None:
    """Write the description that makes `directory` a BIDS derivatives dataset."""
    description = {
        "Name": "Region time series",
        "BIDSVersion": "1.9.0",
        "DatasetType": "derivative",
        "GeneratedBy": [{"Name": "connectra", "Version": __version__}],
    }
    write_json(description, directory / DESCRIPTION_FILE)
