"""The statistics of each scan that depend on no fitted quantity.

The dot product of a query and a key that are linear temporal filters of two series is a sum of
their lagged covariances. Attention over the time axis therefore needs only these statistics, which
have the same shape for a scan of any length.
"""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from connectra.braingnn.tangent import apply_tangent_map, shrink_covariances
from connectra.connectome.estimation import compute_correlations, validate_correlations

BAND_EDGE = 0.1  # cycles per volume
LAGS = (1, 2, 3)  # volumes
LOGARITHM_SHRINKAGE = 0.2
BAND_SHRINKAGE = 0.5  # a band has fewer degrees of freedom than the whole series


def compute_matrix_statistics(
    matrices: Sequence[np.ndarray], device: torch.device
) -> dict[str, np.ndarray]:
    """Return the validated ``correlation`` of `matrices`, and its ``logarithm``."""
    correlations = np.array(matrices, np.float32)
    validate_correlations(correlations, [f"scan {i + 1}" for i in range(len(matrices))])
    logarithms = _compute_logarithms(correlations, LOGARITHM_SHRINKAGE, device)
    return {"correlation": correlations, "logarithm": logarithms}


def compute_series_statistics(
    series: Sequence[np.ndarray], device: torch.device
) -> dict[str, np.ndarray]:
    """Compute the statistics of standardised `series`, whose NaN rows are gaps.

    Returns
    -------
    dict of ndarray
        One row per scan. ``ledoit_wolf`` is the shrinkage intensity, ``low_variance`` the share of
        the variance below `BAND_EDGE`, and ``autocorrelation`` has one column per region. The rest
        are matrices: ``correlation``; its ``logarithm``, and those of ``low_band`` and
        ``high_band``; and ``lag_L[a, b]``, the covariance of a with b L volumes earlier.
    """
    statistics: dict[str, np.ndarray] = {}
    for index, scan in enumerate(series):
        correlation, intensity = compute_correlations([scan])
        values = {"correlation": correlation[0].astype(np.float32), "ledoit_wolf": intensity[0]}
        for name, tensor in _compute_temporal_statistics(torch.tensor(scan, device=device)).items():
            values[name] = tensor.cpu().numpy()
        for name, value in values.items():
            if index == 0:
                statistics[name] = np.empty((len(series), *value.shape), value.dtype)
            statistics[name][index] = value
    correlations, low_band = statistics["correlation"], statistics["low_band"]
    return statistics | {
        "low_variance": np.einsum("nkk->nk", low_band).mean(axis=1),
        "logarithm": _compute_logarithms(correlations, LOGARITHM_SHRINKAGE, device),
        "low_band": _compute_logarithms(low_band, BAND_SHRINKAGE, device),
        "high_band": _compute_logarithms(correlations - low_band, BAND_SHRINKAGE, device),
    }


def _compute_logarithms(
    covariances: np.ndarray, shrinkage: float, device: torch.device
) -> np.ndarray:
    """Return the matrix logarithms of the shrunk correlation matrices of `covariances`."""
    matrices = torch.tensor(covariances, device=device)
    shrink_covariances(matrices, shrinkage)
    apply_tangent_map(matrices)
    return matrices.cpu().numpy()


def _compute_temporal_statistics(scan: Tensor) -> dict[str, Tensor]:
    is_usable = ~scan[:, 0].isnan()
    first, last = is_usable.nonzero()[[0, -1], 0].tolist()
    # Gaps are filled with the mean, zero, so that no product spans one.
    scan, is_usable = scan[first : last + 1].nan_to_num(), is_usable[first : last + 1]
    spectrum = torch.fft.rfft(scan, dim=0, norm="ortho")[1 : int(BAND_EDGE * len(scan)) + 1]
    coefficients = torch.cat([spectrum.real, spectrum.imag])
    statistics = {"low_band": 2 * coefficients.T @ coefficients / is_usable.sum()}
    for lag in LAGS:
        pair_count = (is_usable[lag:] & is_usable[:-lag]).sum().clamp(min=1)
        covariance = scan[lag:].T @ scan[:-lag] / pair_count
        statistics[f"lag_{lag}"] = covariance.half()
        if lag == 1:
            statistics["autocorrelation"] = covariance.diagonal()
    return statistics
