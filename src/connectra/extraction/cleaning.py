"""Filtering, censoring and confound regression, combined into one linear operator over time."""

import numpy as np
from scipy import linalg, signal

HAMMING_WIDTH = 3.3  # the transition band of a Hamming window, in cycles per filter length


def design_fir_filter(tr: float, high_pass: float, low_pass: float) -> np.ndarray:
    """Return the taps of a Hamming-windowed sinc with a gain of 0.5 at each cutoff.

    `tr` is in seconds and the cutoffs are in Hz, with 0 for none. Each transition band is as wide
    as `high_pass`, or else as a quarter of `low_pass`.
    """
    half_length = int(np.ceil(HAMMING_WIDTH / (high_pass or low_pass / 4) / tr / 2))
    cutoffs = [edge for edge in _compute_pass_band(tr, high_pass, low_pass) if 0 < edge < 1]
    if not cutoffs:
        return np.ones(1)
    return signal.firwin(2 * half_length + 1, cutoffs, pass_zero=not high_pass, scale=False)


def estimate_degrees_of_freedom(
    volume_count: int, tr: float, high_pass: float, low_pass: float
) -> float:
    """Estimate the number of independent values in a filtered series."""
    lower, upper = _compute_pass_band(tr, high_pass, low_pass)
    return volume_count * (upper - lower)


def build_cleaning_matrix(
    sample_mask: np.ndarray, confounds: np.ndarray, tr: float, high_pass: float, low_pass: float
) -> np.ndarray:
    """Build the matrix that filters a series and removes its mean and its confounds.

    The confounds are filtered like the data, so that the regression cannot reintroduce frequencies
    outside the pass band.

    Parameters
    ----------
    sample_mask : ndarray of bool, shape (n_volumes,)
        False for censored volumes.
    confounds : ndarray of shape (n_volumes, n_confounds)
        The regressors.
    tr : float
        The repetition time in seconds.
    high_pass, low_pass : float
        The cutoffs in Hz; 0 for none.

    Returns
    -------
    ndarray of shape (n_uncensored, n_uncensored)
        The operator to apply to the uncensored volumes.
    """
    matrix = np.eye(sample_mask.sum()) - 1 / sample_mask.sum()
    if high_pass:
        # Mirror padding would turn a linear drift into a triangle wave inside the pass band.
        times = np.flatnonzero(sample_mask)
        matrix = _project_out((times - times.mean())[:, None], matrix)
    if high_pass or low_pass:
        taps = design_fir_filter(tr, high_pass, low_pass)
        convolution = _build_convolution_matrix(taps, len(sample_mask))
        matrix = convolution[sample_mask] @ _build_interpolation_matrix(sample_mask) @ matrix
        matrix -= matrix.mean(axis=0)
    varying = confounds[sample_mask][:, np.ptp(confounds[sample_mask], axis=0) > 0]
    return _project_out(matrix @ (varying / varying.std(axis=0)), matrix)


def _compute_pass_band(tr: float, high_pass: float, low_pass: float) -> tuple[float, float]:
    """Return the pass band's edges as fractions of the Nyquist frequency."""
    return 2 * tr * high_pass, min(2 * tr * low_pass, 1.0) or 1.0


def _project_out(columns: np.ndarray, matrix: np.ndarray) -> np.ndarray:
    basis = linalg.orth(columns, rcond=1e-8) if columns.size else columns
    return matrix - basis @ (basis.T @ matrix)


def _build_convolution_matrix(taps: np.ndarray, length: int) -> np.ndarray:
    """Return the (length, length) convolution with symmetric `taps` under mirror padding."""
    # A mirror-padded series has period 2 * length, so longer filters wrap around.
    period = 2 * length
    wrapped_taps = np.bincount((np.arange(len(taps)) - len(taps) // 2) % period, taps, period)
    time = np.arange(length)
    return wrapped_taps[abs(time[:, None] - time)] + wrapped_taps[time[:, None] + time + 1]


def _build_interpolation_matrix(sample_mask: np.ndarray) -> np.ndarray:
    """Return the (n_volumes, n_uncensored) linear interpolation across censored volumes."""
    times = np.flatnonzero(sample_mask)
    position = np.interp(np.arange(len(sample_mask)), times, np.arange(len(times)))
    return np.maximum(0, 1 - abs(position[:, None] - np.arange(len(times))))
