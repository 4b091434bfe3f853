"""What the binary and the multi-class target share."""

from typing import Any

import numpy as np
import pandas as pd

from connectra.design.columns import encode_levels, find_column
from connectra.targets.base import Target
from connectra.targets.class_metrics import compute_balancing_weights
from connectra.targets.estimates import (
    Estimate,
    HeldOut,
    Interval,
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

    def compute_primary_interval(self, held_out: HeldOut, predictions: np.ndarray) -> Interval:
        """Return Wilson's interval for the AUC."""
        auc = self.estimate_primary_metric(held_out, predictions)
        return compute_wilson_interval(auc, held_out)

    def build_error_tables(
        self, held_out: HeldOut, predictions: np.ndarray
    ) -> dict[str, pd.DataFrame]:
        """Return the table `confusion`, with one row per observed and predicted class."""
        names, size = self.stratum_names, len(self.classes)
        cells = held_out.y * size + self._decide_classes(held_out, predictions)
        index = pd.MultiIndex.from_product([names, names], names=["observed", "predicted"])
        counts = pd.Series(np.bincount(cells, minlength=size**2), index, name="count")
        return {"confusion": counts.reset_index()}

    def _decide_classes(self, held_out: HeldOut, predictions: np.ndarray) -> np.ndarray:
        return self.encode_values(self.decide_values(predictions, held_out.null_predictions))

    def _estimate_recalls(self, held_out: HeldOut, predictions: np.ndarray) -> list[Estimate]:
        is_correct = self._decide_classes(held_out, predictions) == held_out.y
        weights = compute_balancing_weights(held_out)
        return [
            estimate_mean(is_correct, weights * (held_out.y == index))
            for index in range(len(self.classes))
        ]
