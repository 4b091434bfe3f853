"""Removal of scan length from a comparison of scans.

A shorter scan has more biased and noisier edges. Regression removes the bias but not the noise, so
where length is associated with the target, scans are also compared at similar lengths only.
"""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from connectra.data.cohort import Cohort
from connectra.exceptions import InputError

BIN_COUNTS = (1, 2, 4, 8, 16, 32)
MAX_ASSOCIATION_Z = 1.96
# Bounds on the share of the target's variance that must remain within the length bins.
MIN_RETAINED_SHARE, SUFFICIENT_RETAINED_SHARE = 0.2, 0.5


@dataclass(frozen=True)
class LengthControl:
    """How scan length is removed.

    Attributes
    ----------
    blocks : ndarray of int, shape (n_scans,)
        A code for each combination of site and length bin.
    bin_count : int
        The number of length quantile bins per site.
    is_adjusted : bool
        Whether the reciprocal length must be regressed out.
    cropped_length : int or None
        The number of volumes to which every series must be cropped.
    """

    blocks: np.ndarray
    bin_count: int = 1
    is_adjusted: bool = False
    cropped_length: int | None = None


def choose_length_control(
    cohort: Cohort, response: np.ndarray, site_codes: np.ndarray
) -> LengthControl:
    """Choose the fewest length bins within which length is not associated with the target.

    The series are cropped instead if that retains more information.

    Parameters
    ----------
    cohort : Cohort
        The scans, with their lengths if known.
    response : ndarray of shape (n_scans, output_size)
        The target.
    site_codes : ndarray of int, shape (n_scans,)
        The site of each scan. Adjusting for site removes differences in length between sites.

    Returns
    -------
    LengthControl
        The blocks, and whether to adjust or to crop.

    Raises
    ------
    InputError
        If the scans are matrices whose lengths almost determine the target.
    """
    lengths, required_share = cohort.lengths, MIN_RETAINED_SHARE
    if lengths is None:
        return LengthControl(site_codes)
    if cohort.has_series:
        cropping_share = np.mean(lengths.min() / lengths)
        required_share = np.clip(cropping_share, MIN_RETAINED_SHARE, SUFFICIENT_RETAINED_SHARE)
    if control := find_length_bins(lengths, response, site_codes, required_share):
        return control
    if not cohort.has_series:
        raise InputError(
            f"The scan lengths (`volumes`: {lengths.min():,} to {lengths.max():,}) almost "
            "determine the target, so a model could predict it from the noise in the matrices. "
            "Pass the time series, which are then cropped, or matrices from scans of equal length.",
            "volumes",
        )
    return LengthControl(site_codes, cropped_length=int(lengths.min()))


def find_length_bins(
    lengths: np.ndarray | None,
    response: np.ndarray,
    site_codes: np.ndarray,
    required_share: float = MIN_RETAINED_SHARE,
) -> LengthControl | None:
    """Return the fewest bins, or None if they retain too small a share of the target's variance."""
    if lengths is None or not _center_within(lengths, site_codes).any():
        return LengthControl(site_codes)
    by_site = pd.Series(lengths).groupby(site_codes)
    quantiles = ((by_site.rank() - 0.5) / by_site.transform("size")).to_numpy()
    required_variance = required_share * np.sum(_center_within(response, site_codes) ** 2)
    for bin_count in BIN_COUNTS:
        blocks = site_codes * bin_count + (quantiles * bin_count).astype(int)
        residuals = _center_within(response, blocks)
        if np.sum(residuals**2) < required_variance:
            break
        # A score test of the length quantiles against the target, within the blocks.
        scores = _center_within(quantiles, blocks).round(12) * residuals
        if (np.abs(scores.sum(axis=0)) <= MAX_ASSOCIATION_Z * np.linalg.norm(scores, axis=0)).all():
            return LengthControl(blocks, bin_count, is_adjusted=True)
    return None


def _center_within(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Return `values` minus the mean of their code, as (n_scans, n_columns)."""
    table = pd.DataFrame(values)
    return (table - table.groupby(codes).transform("mean")).to_numpy()
