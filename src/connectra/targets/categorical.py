"""What the binary and the multi-class target share."""

from typing import Any

import numpy as np
import pandas as pd
from scipy.optimize import minimize
from sklearn.metrics import roc_auc_score

from connectra.design.columns import encode_levels, find_column
from connectra.targets.base import Target
from connectra.targets.class_metrics import compute_balancing_weights
from connectra.targets.estimates import (
    Estimate,
    HeldOut,
    Interval,
    average_estimates,
    compute_t_interval,
    compute_wilson_interval,
    estimate_mean,
)

# Log odds per standard deviation of the output. An uninformative model then predicts almost the
# prevalence, and its ranking of the scans is preserved.
MIN_CALIBRATION_SLOPE = 0.01


class CategoricalTarget(Target):
    """A target whose values are `classes`, encoded by their index. Each class is one stratum."""

    classes: tuple[Any, ...]
    primary_metric, chance = "auc", 0.5

    @property
    def stratum_names(self) -> tuple[str, ...]:
        """The class names."""
        return tuple(map(str, self.classes))

    def describe_stratum(self, index: int) -> str:
        """Return the word "class" and the name of the class."""
        return f"class '{self.classes[index]}'"

    def encode_column(self, participants: pd.DataFrame, column: str) -> np.ndarray:
        """Return the index of each cell's class, whichever spelling of it is commonest."""
        return encode_levels(find_column(participants, column), self.stratum_names)

    def assign_strata(self, y: np.ndarray) -> np.ndarray:
        """Return `y`."""
        return y

    def fit_calibration(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return the slope and intercepts that minimise `compute_tuning_loss` (Platt scaling)."""
        mean, null_output = outputs.mean(axis=0, dtype=float), self.compute_null_output(y)
        scale = np.std(outputs - mean)
        if scale < 1e-9:
            return np.r_[0, null_output]
        standardized, soft_labels = (outputs - mean) / scale, self._smooth_labels(y)

        def compute_loss_and_gradient(values: np.ndarray) -> tuple[float, np.ndarray]:
            calibrated = self.apply_calibration(standardized, values)
            errors = self.compute_predictions(calibrated).reshape(outputs.shape) - soft_labels
            gradient = np.append(np.vdot(errors, standardized), errors.sum(axis=0))
            return self.compute_tuning_loss(calibrated, y), gradient / len(y)

        bounds = [(MIN_CALIBRATION_SLOPE, None), *[(None, None)] * self.output_size]
        start = np.r_[1, null_output]
        slope, *intercepts = minimize(compute_loss_and_gradient, start, jac=True, bounds=bounds).x
        if self.output_size == 1 and slope <= MIN_CALIBRATION_SLOPE:
            intercepts = list(null_output)  # centres the probabilities on the decision threshold
        return np.r_[slope / scale, intercepts - slope / scale * mean]

    def compute_pooled_metric(self, y: np.ndarray, predictions: np.ndarray) -> float:
        """Return the AUC over all `predictions`; for more classes, the mean one-versus-rest AUC."""
        if self.output_size == 1:
            return roc_auc_score(y, predictions)
        present = np.unique(y)
        return roc_auc_score(self.build_response(y)[:, present], predictions[:, present])

    def compute_primary_interval(self, held_out: HeldOut, predictions: np.ndarray) -> Interval:
        """Return Wilson's interval for the AUC."""
        auc = self.estimate_primary_metric(held_out, predictions)
        return compute_wilson_interval(auc, held_out)

    def compute_metrics(self, held_out: HeldOut, predictions: np.ndarray) -> dict[str, Interval]:
        """Return `auc`, `balanced_accuracy` and `brier`, which is scaled to the range 0 to 1."""
        recall = average_estimates(self._estimate_recalls(held_out, predictions))
        errors = predictions.reshape(-1, self.output_size) - self.build_response(held_out.y)
        squared_errors = np.sum(errors**2, axis=1) / min(self.output_size, 2)
        brier = estimate_mean(squared_errors, compute_balancing_weights(held_out))
        return {
            "auc": self.compute_primary_interval(held_out, predictions),
            "balanced_accuracy": compute_wilson_interval(recall, held_out),
            "brier": compute_t_interval(brier, held_out, 0, 1, brier.value),
        }

    def build_error_tables(
        self, held_out: HeldOut, predictions: np.ndarray
    ) -> dict[str, pd.DataFrame]:
        """Return the table `confusion`, with one row per observed and predicted class."""
        names, size = self.stratum_names, len(self.classes)
        cells = held_out.y * size + self._decide_classes(held_out, predictions)
        index = pd.MultiIndex.from_product([names, names], names=["observed", "predicted"])
        counts = pd.Series(np.bincount(cells, minlength=size**2), index, name="count")
        return {"confusion": counts.reset_index()}

    def _smooth_labels(self, y: np.ndarray) -> np.ndarray:
        """Return Platt's soft labels, which keep the slope finite on separable classes."""
        counts = np.bincount(y)[y, None]
        return (counts * self.build_response(y) + 1) / (counts + len(self.classes))

    def _decide_classes(self, held_out: HeldOut, predictions: np.ndarray) -> np.ndarray:
        return self.encode_values(self.decide_values(predictions, held_out.null_predictions))

    def _estimate_recalls(self, held_out: HeldOut, predictions: np.ndarray) -> list[Estimate]:
        is_correct = self._decide_classes(held_out, predictions) == held_out.y
        weights = compute_balancing_weights(held_out)
        return [
            estimate_mean(is_correct, weights * (held_out.y == index))
            for index in range(len(self.classes))
        ]
