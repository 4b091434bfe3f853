"""A continuous target."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from connectra.targets.base import Target
from connectra.targets.estimates import (
    Estimate,
    HeldOut,
    Interval,
    compute_fisher_interval,
    compute_t_interval,
    estimate_mean,
)

if TYPE_CHECKING:
    from torch import Tensor

# An uninformative model then predicts almost the mean, and its ranking of the scans is preserved.
MIN_CALIBRATION_CORRELATION = 0.005


@dataclass(frozen=True)
class ContinuousTarget(Target):
    """A number per scan.

    A model is trained on the standardised value. Calibration restores the unit, so it is required
    before `compute_predictions`. The predictions have shape (n_scans,).
    """

    primary_metric, chance = "r", 0.0

    @property
    def output_size(self) -> int:
        """One: the value."""
        return 1

    @property
    def stratum_names(self) -> tuple[str, ...]:
        """The two sides of the median."""
        return ("low", "high")

    @property
    def stratum_suffixes(self) -> dict[str, int]:
        """The upper half, then the lower half."""
        return {"high": 1, "low": 0}

    def describe_stratum(self, index: int) -> str:
        """Return the name of a half of the target."""
        return f"the {('lower', 'upper')[index]} half of the target's values"

    def encode_values(self, values: Any) -> np.ndarray:
        """Return `values` as floats."""
        return np.asarray(values, dtype=float)

    def assign_strata(self, y: np.ndarray) -> np.ndarray:
        """Return 1 for the upper half of `y` and 0 for the lower half. Ties are not divided."""
        return (pd.Series(y).rank().to_numpy() > (len(y) + 1) / 2).astype(int)

    def build_response(self, y: np.ndarray) -> np.ndarray:
        """Return the z-scores (n_scans, 1) of `y`."""
        return ((y - y.mean()) / y.std())[:, None]

    def compute_null_output(self, y: np.ndarray) -> np.ndarray:
        """Return zero, the mean of the response."""
        return np.zeros(1)

    def compute_null_prediction(self, y: np.ndarray) -> np.ndarray:
        """Return the mean of `y`."""
        return y.mean()

    def compute_loss(self, outputs: "Tensor", response: "Tensor") -> "Tensor":
        """Return half the squared error per scan."""
        return (outputs - response).square().squeeze(-1) / 2

    def fit_calibration(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the least-squares slope and intercept (2,) of `y` on `outputs`."""
        values = outputs[:, 0].astype(float)
        if values.std() < 1e-9:
            return np.array([0.0, y.mean()])
        correlation = max(np.corrcoef(values, y)[0, 1], MIN_CALIBRATION_CORRELATION)
        slope = correlation * y.std() / values.std()
        return np.array([slope, y.mean() - slope * values.mean()])

    def compute_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the estimates (n_scans,)."""
        return outputs[:, 0]

    def compute_tuning_loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """Return the mean squared error."""
        return np.mean((outputs[:, 0] - y) ** 2)

    def decide_values(self, predictions: np.ndarray, null_predictions: np.ndarray) -> np.ndarray:
        """Return `predictions`."""
        return predictions

    def estimate_primary_metric(self, held_out: HeldOut, predictions: np.ndarray) -> Estimate:
        """Return the correlation after centring both variables in each fold and block."""
        values = _center_cells(np.column_stack([held_out.y, predictions]), held_out)
        return _estimate_correlation(values, held_out)

    def compute_primary_interval(self, held_out: HeldOut, predictions: np.ndarray) -> Interval:
        """Return Fisher's interval for the correlation."""
        correlation = self.estimate_primary_metric(held_out, predictions)
        return compute_fisher_interval(correlation, held_out)

    def compute_pooled_metric(self, y: np.ndarray, predictions: np.ndarray) -> float:
        """Return one correlation over all `predictions`."""
        return np.corrcoef(y, predictions)[0, 1] if np.ptp(predictions) else 0.0

    def compute_metrics(self, held_out: HeldOut, predictions: np.ndarray) -> dict[str, Interval]:
        """Return `r`, `mae`, `r2` and, if `held_out` has confounds, `r_partial`."""
        errors, null_errors = predictions - held_out.y, held_out.null_predictions - held_out.y
        null_sum = np.sum(null_errors**2)
        ratio = np.sum(errors**2) / null_sum
        error_ratio = Estimate(ratio, (errors**2 - ratio * null_errors**2) / null_sum)
        _, low, high = _compute_log_interval(error_ratio, held_out, second_order_scale=1)
        mae = estimate_mean(np.abs(errors), np.ones(len(errors)))
        if np.ptp(held_out.folds):  # each scan also shifts the mean that predicts the other folds
            shifts = np.sign(errors).mean() * null_errors / len(errors)
            mae = Estimate(mae.value, mae.influence - shifts)
        metrics = {
            "r": self.compute_primary_interval(held_out, predictions),
            "mae": _compute_log_interval(mae, held_out, second_order_scale=0.5),
            "r2": Interval(1 - ratio, 1 - high, 1 - low),
        }
        if held_out.confounds is not None:
            metrics["r_partial"] = _compute_partial_interval(held_out, predictions)
        return metrics

    def build_observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return the column `observed`."""
        return {"observed": y}

    def build_prediction_columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the column `predicted`."""
        return {"predicted": predictions.astype(float)}

    def to_json(self) -> dict[str, Any]:
        """Return the kind."""
        return {"kind": "continuous"}


def _compute_log_interval(
    error: Estimate, held_out: HeldOut, second_order_scale: float
) -> Interval:
    """Return the interval of a mean error on the log scale, where its variance is stable."""
    log_ratio = Estimate(0.0, error.influence / (error.value or 1))
    bounds = compute_t_interval(log_ratio, held_out, second_order_scale=second_order_scale)
    return Interval(*error.value * np.exp(bounds))


def _center_cells(values: np.ndarray, held_out: HeldOut) -> np.ndarray:
    centred = values.astype(float)
    for rows in held_out.cells:
        centred[rows] -= centred[rows].mean(axis=0)
    return centred


def _estimate_correlation(values: np.ndarray, held_out: HeldOut) -> Estimate:
    """Correlate the centred observed and predicted `values` (n_predictions, 2)."""
    scales = values.std(axis=0)
    if scales[0] <= 1e-9 * held_out.y.std():  # no cell has two different values
        return Estimate(np.nan, np.zeros(len(values)))
    if scales[1] < 1e-9 * scales[0]:
        return Estimate(0.0, np.zeros(len(values)))
    observed, predicted = (values / scales).T
    correlation = np.mean(observed * predicted)
    influence = observed * predicted - correlation * (observed**2 + predicted**2) / 2
    for rows in held_out.cells:  # centring shrinks the products of a cell with few units
        unit_count = len(np.unique(held_out.units[rows]))
        influence[rows] *= np.sqrt(unit_count / max(unit_count - 1, 1))
    return Estimate(correlation, influence / len(values))


def _compute_partial_interval(held_out: HeldOut, predictions: np.ndarray) -> Interval:
    """Return the correlation within cells, with the confounds removed from both variables."""
    confounds = np.asarray(held_out.confounds, dtype=float)
    scales = np.where(np.ptp(confounds, axis=0) > 0, confounds.std(axis=0), np.inf)
    columns = _center_cells(confounds / scales, held_out)
    values = _center_cells(np.column_stack([held_out.y, predictions]), held_out)
    vectors, singular_values, _ = np.linalg.svd(columns, full_matrices=False)
    basis = vectors[:, singular_values > 1e-8 * np.sqrt(len(columns))]
    correlation = _estimate_correlation(values - basis @ (basis.T @ values), held_out)
    return compute_fisher_interval(correlation, held_out, basis.shape[1])
