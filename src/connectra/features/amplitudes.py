"""The rules for the ``amplitude`` view, which z-scoring removes from a series."""

import numpy as np

from connectra._utils.text import format_truncated_list
from connectra.exceptions import InputError
from connectra.features.scans import AtlasScans, Scans

# The standard deviation over regions of the log amplitude is about 0.3 in raw series. Below this
# value, the regions of a scan were z-scored, and possibly censored afterwards.
MIN_SPREAD = 0.05
# Cropping a z-scored series gives its log amplitudes a standard deviation of up to this value.
MIN_MEDIAN_SPREAD = 0.15


def find_zscored_scans(atlas: AtlasScans, rows: np.ndarray) -> np.ndarray:
    """Return the mask (len(rows),) of the series whose regions are z-scored."""
    return _compute_spreads(atlas, rows) <= MIN_SPREAD


def has_amplitudes(atlas: AtlasScans, rows: np.ndarray) -> bool:
    """Return whether the training series `rows` support the view.

    If only some of them were z-scored, the amplitudes would identify the pipeline.
    """
    spreads = _compute_spreads(atlas, rows)
    return len(rows) > 0 and spreads.min() > MIN_SPREAD and np.median(spreads) >= MIN_MEDIAN_SPREAD


def check_amplitudes(scans: Scans, arrays: list[dict[str, np.ndarray]]) -> None:
    """Raise `InputError` for z-scored `scans` if their atlas's fitted `arrays` have the view."""
    for atlas, fitted in zip(scans.atlases, arrays, strict=True):
        if "amplitude.scale" in fitted and (mask := find_zscored_scans(atlas, scans.rows)).any():
            raise InputError(
                "The model reads the relative amplitude of each region, and these scans have "
                f"z-scored regions: {_format_names(scans, mask)}. Exclude them, or pass series "
                "that were scaled like the training series."
            )


def describe_zscored_scans(scans: Scans) -> list[str]:
    """Return a note that names the z-scored scans, if the other scans have amplitudes."""
    is_zscored = np.zeros(len(scans), dtype=bool)
    for atlas in (atlas for atlas in scans.atlases if atlas.layout.has_series):
        mask = find_zscored_scans(atlas, scans.rows)
        is_zscored |= mask & has_amplitudes(atlas, scans.rows[~mask])
    note = (
        f"Unlike the other scans, these have z-scored regions: {_format_names(scans, is_zscored)}. "
        "A model that is trained on any of them omits the amplitude view. Any other model predicts "
        "them with the mean training amplitudes."
    )
    return [note] if is_zscored.any() else []


def _compute_spreads(atlas: AtlasScans, rows: np.ndarray) -> np.ndarray:
    return atlas.statistics["amplitude"][rows].std(axis=1)


def _format_names(scans: Scans, mask: np.ndarray) -> str:
    return format_truncated_list(scans.names[scans.rows[mask]].tolist())
