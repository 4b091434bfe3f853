"""A target with two classes."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
from scipy.special import expit, logit

from connectra.targets.categorical import CategoricalTarget
from connectra.targets.class_metrics import estimate_auc
from connectra.targets.estimates import Estimate, HeldOut, Interval, compute_wilson_interval

if TYPE_CHECKING:
    from torch import Tensor


@dataclass(frozen=True)
class BinaryTarget(CategoricalTarget):
    """Two classes, encoded as 0 and 1.

    The one output is the log odds of the positive class, and the predictions (n_scans,) are its
    probability.

    Parameters
    ----------
    classes : tuple
        The negative class and the positive class, as JSON scalars.
    """

    classes: tuple[Any, Any] = (0, 1)

    @property
    def output_size(self) -> int:
        """One: the log odds of the positive class."""
        return 1

    @property
    def stratum_suffixes(self) -> dict[str, int]:
        """The positive class, then the negative class."""
        return {"positive": 1, "negative": 0}

    def encode_values(self, values: Any) -> np.ndarray:
        """Return 1 for the positive class and 0 for the negative class."""
        return (np.asarray(values) == self.classes[1]).astype(int)

    def build_response(self, y: np.ndarray) -> np.ndarray:
        """Return the indicator (n_scans, 1) of the positive class."""
        return y[:, None].astype(float)

    def compute_null_output(self, y: np.ndarray) -> np.ndarray:
        """Return the log odds (1,) of the prevalence."""
        return logit(y.mean(keepdims=True))

    def compute_loss(self, outputs: "Tensor", response: "Tensor") -> "Tensor":
        """Return the binary cross-entropy per scan."""
        from torch.nn.functional import binary_cross_entropy_with_logits

        return binary_cross_entropy_with_logits(outputs, response, reduction="none").squeeze(-1)

    def compute_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the probability (n_scans,) of the positive class."""
        return expit(outputs[:, 0])

    def compute_tuning_loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """Return the cross-entropy that Platt scaling minimises."""
        return np.mean(np.logaddexp(0, outputs) - self._smooth_labels(y) * outputs)

    def decide_values(self, predictions: np.ndarray, null_predictions: np.ndarray) -> np.ndarray:
        """Return the positive class where its probability exceeds the training prevalence.

        That threshold maximises the expected balanced accuracy of calibrated probabilities.
        """
        return np.array(self.classes)[(predictions > null_predictions).astype(int)]

    def estimate_primary_metric(self, held_out: HeldOut, predictions: np.ndarray) -> Estimate:
        """Return the AUC within folds and blocks."""
        return estimate_auc(held_out, held_out.y == 1, predictions)

    def compute_metrics(self, held_out: HeldOut, predictions: np.ndarray) -> dict[str, Interval]:
        """Return `auc`, `balanced_accuracy`, `brier`, `sensitivity` and `specificity`."""
        recalls = self._estimate_recalls(held_out, predictions)
        return super().compute_metrics(held_out, predictions) | {
            "sensitivity": compute_wilson_interval(recalls[1], held_out, stratum=1),
            "specificity": compute_wilson_interval(recalls[0], held_out, stratum=0),
        }

    def build_observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return the column `label`."""
        return {"label": y}

    def build_prediction_columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the column `probability`."""
        return {"probability": predictions.astype(float)}

    def to_json(self) -> dict[str, Any]:
        """Return the kind and the classes."""
        return {"kind": "binary", "classes": list(self.classes)}
