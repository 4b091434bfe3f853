"""A target with three or more classes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy.special import log_softmax, softmax

from connectra.results.schema.supervised import name_class_auc_columns
from connectra.targets.categorical import CategoricalTarget
from connectra.targets.class_metrics import estimate_auc
from connectra.targets.estimates import (
    Estimate,
    HeldOut,
    Interval,
    average_estimates,
    compute_wilson_interval,
)

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class MulticlassTarget(CategoricalTarget):
    """Three or more classes, encoded by their index.

    The outputs are one logit per class. The predictions (n_scans, n_classes) are probabilities.

    Parameters
    ----------
    classes : tuple
        The classes, as JSON scalars.
    """

    classes: tuple[Any, ...]

    @property
    def output_size(self) -> int:
        """The number of classes."""
        return len(self.classes)

    @property
    def stratum_suffixes(self) -> dict[str, int]:
        """The index of each class name."""
        return {name: index for index, name in enumerate(self.stratum_names)}

    def encode_values(self, values: Any) -> np.ndarray:
        """Return the index of each value's class."""
        return pd.Index(self.classes).get_indexer(np.asarray(values))

    def build_response(self, y: np.ndarray) -> np.ndarray:
        """Return the class indicators (n_scans, n_classes)."""
        return np.eye(self.output_size)[y]

    def compute_null_output(self, y: np.ndarray) -> np.ndarray:
        """Return the logarithm (n_classes,) of the class proportions."""
        return np.log(self.build_response(y).mean(axis=0))

    def compute_loss(self, outputs: "Tensor", response: "Tensor") -> "Tensor":
        """Return the cross-entropy per scan."""
        return -(response * outputs.log_softmax(-1)).sum(-1)

    def compute_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the class probabilities (n_scans, n_classes)."""
        return softmax(outputs, axis=1)

    def compute_tuning_loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """Return the cross-entropy against labels smoothed by the rule of succession."""
        return -np.vdot(self._smooth_labels(y), log_softmax(outputs, axis=1)) / len(y)

    def decide_values(self, predictions: np.ndarray, null_predictions: np.ndarray) -> np.ndarray:
        """Return the class whose probability is highest relative to its training proportion."""
        return np.array(self.classes)[np.argmax(predictions / null_predictions, axis=1)]

    def estimate_primary_metric(self, held_out: HeldOut, predictions: np.ndarray) -> Estimate:
        """Return the mean one-versus-rest AUC within folds and blocks."""
        return average_estimates(self._estimate_class_aucs(held_out, predictions))

    def compute_metrics(self, held_out: HeldOut, predictions: np.ndarray) -> dict[str, Interval]:
        """Return `auc`, `balanced_accuracy`, `brier` and the AUC of each class."""
        aucs = self._estimate_class_aucs(held_out, predictions)
        return super().compute_metrics(held_out, predictions) | {
            column: compute_wilson_interval(auc, held_out)
            for column, auc in zip(name_class_auc_columns(self.stratum_names), aucs, strict=True)
        }

    def build_observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return the column `label`, which contains class names."""
        return {"label": np.array(self.stratum_names)[y]}

    def build_prediction_columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Return one column `probability_NAME` per class."""
        names = (f"probability_{name}" for name in self.stratum_names)
        return dict(zip(names, predictions.T.astype(float), strict=True))

    def to_json(self) -> dict[str, Any]:
        """Return the kind and the classes."""
        return {"kind": "multiclass", "classes": list(self.classes)}

    def _estimate_class_aucs(self, held_out: HeldOut, predictions: np.ndarray) -> list[Estimate]:
        return [
            estimate_auc(held_out, held_out.y == index, scores)
            for index, scores in enumerate(predictions.T)
        ]
