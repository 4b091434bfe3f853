"""Evidence in the values of a cohort's series on which axis is time."""

from collections.abc import Sequence

import numpy as np

from connectra.data.scans import Scan, standardize_series

_SAMPLE_SIZE = 16
_MIN_SIZE = 4  # of the sample and of each axis
_MAX_LAG = 3
_MAX_AXIS_LENGTH = 256
_MIN_AUTOCORRELATION_DIFFERENCE = 0.2
# Among 500,000 pairs, a normal z-score exceeds this with a probability of about 1e-6.
_MIN_PAIR_Z_SCORE = 7
_MAX_PAIR_AXIS_LENGTH = 1000
# The spread of the regions' baselines, relative to their level and to the temporal fluctuation.
_MIN_BASELINE_VARIATION = 0.01
_MIN_BASELINE_RATIO = 2


def sample_values(scans: Sequence[Scan]) -> list[np.ndarray]:
    """Return the values of a few evenly spaced scans, which the other functions take."""
    return [scan.values for scan in scans[:: max(1, len(scans) // _SAMPLE_SIZE)][:_SAMPLE_SIZE]]


def find_smooth_axis(sample: list[np.ndarray]) -> int | None:
    """Return the axis with the clearly higher lag-1 autocorrelation, or None.

    Filtered signals are smooth in time, but so are adjacent regions, so this evidence is weak.
    """
    excess = np.mean([_compute_autocorrelation(x) - _compute_autocorrelation(x.T) for x in sample])
    return int(excess < 0) if abs(excess) > _MIN_AUTOCORRELATION_DIFFERENCE else None


def find_shared_structure_axis(sample: list[np.ndarray]) -> int | None:
    """Return the region axis if the values establish it, else None.

    Correlations between adjacent regions vary along the axis in a pattern that scans share.
    Correlations between adjacent resting-state volumes are stationary.
    """
    sample = _crop_to_common_shape(sample, _MAX_AXIS_LENGTH)
    if min(len(sample), *sample[0].shape) < _MIN_SIZE:
        return None
    variances = [_compute_shared_variance([x.T for x in sample]), _compute_shared_variance(sample)]
    axis = int(np.argmax(variances))
    return axis if variances[axis] > max(0.05**2, 4 * variances[1 - axis]) else None


def find_recurring_pair_axis(sample: list[np.ndarray]) -> int | None:
    """Return the only axis on which some pair, at any distance, correlates alike in all scans.

    This identifies the regions even if adjacent ones are unrelated and the volumes independent.
    """
    sample = _crop_to_common_shape(sample, _MAX_PAIR_AXIS_LENGTH)
    if min(len(sample), *sample[0].shape) < _MIN_SIZE:
        return None
    z_scores = _compute_max_pair_z_score([x.T for x in sample]), _compute_max_pair_z_score(sample)
    return int(np.argmax(z_scores)) if min(z_scores) < _MIN_PAIR_Z_SCORE < max(z_scores) else None


def find_baseline_axis(sample: list[np.ndarray]) -> int | None:
    """Return the region axis of series in raw intensity, else None.

    Their values are positive, and differ more between regions than over time.
    """
    for axis in (0, 1):
        arrays = sample if axis else [values.T for values in sample]
        if 2 * sum(map(_has_column_baselines, arrays)) > len(arrays):
            return axis
    return None


def _has_column_baselines(values: np.ndarray) -> bool:
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    values = values[values.any(axis=1)][:, values.any(axis=0)]  # censored volumes, empty regions
    if min(values.shape) < _MIN_SIZE or (values < 0).any():
        return False
    lower, baselines, upper = np.percentile(values, [25, 50, 75], axis=0)
    first, level, third = np.percentile(baselines, [25, 50, 75])
    fluctuation = np.median(upper - lower)
    return bool(
        third - first > max(_MIN_BASELINE_RATIO * fluctuation, _MIN_BASELINE_VARIATION * level)
    )


def compute_column_offset(values: np.ndarray) -> float:
    """Return the columns' median |sum| / norm: 0 if centred, 0.67 for white noise."""
    values = np.nan_to_num(values.astype(np.float64), posinf=0, neginf=0)
    norms = np.linalg.norm(values, axis=0)
    ratios = np.abs(values.sum(axis=0))[norms > 0] / norms[norms > 0]
    return float(np.median(ratios)) if len(ratios) else np.inf


def _crop_to_common_shape(sample: list[np.ndarray], max_length: int) -> list[np.ndarray]:
    row_count, column_count = np.min([x.shape for x in sample], axis=0).clip(max=max_length)
    return [values[:row_count, :column_count] for values in sample]


def _compute_autocorrelation(values: np.ndarray) -> float:
    """Return the mean lag-1 autocorrelation of the columns."""
    scores = np.nan_to_num(standardize_series(values))
    return float((scores[1:] * scores[:-1]).mean())


def _compute_max_pair_z_score(arrays: list[np.ndarray]) -> float:
    """Return the largest z-score of two columns' correlation, averaged over `arrays`."""
    first, second = np.tril_indices(arrays[0].shape[1], -1)
    scores = (np.nan_to_num(standardize_series(values)) for values in arrays)
    products = np.array([(x.T @ x)[first, second] for x in scores])
    means, lags = products.mean(axis=0), first - second - 1
    standard_error = np.sqrt(products.var(axis=0, ddof=1).mean() / len(arrays))
    lag_means = np.bincount(lags, means) / np.bincount(lags)
    if abs(lag_means[0]) > standard_error:  # A stationary autocorrelation is no evidence.
        means = means - lag_means[lags]
    return float(np.abs(means).max() / standard_error) if standard_error else 0.0


def _compute_shared_variance(arrays: list[np.ndarray]) -> float:
    """Return the covariance across arrays of adjacent columns' correlations; 0 if insignificant."""
    profiles = []
    for values in arrays:
        scores = np.nan_to_num(standardize_series(values))
        lags = [(scores[:, k:] * scores[:, :-k]).mean(axis=0) for k in range(1, _MAX_LAG + 1)]
        profiles.append(np.concatenate([lag - lag.mean() for lag in lags]))
    pairs = np.cov(profiles)[np.tril_indices(len(arrays), -1)]
    return float(pairs.mean()) if pairs.mean() > 5 * pairs.std() / np.sqrt(len(pairs)) else 0.0
