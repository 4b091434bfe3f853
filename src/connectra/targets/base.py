"""The interface that models and cross-validation use in place of the type of the target."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pandas as pd

from connectra.design.columns import parse_factor
from connectra.targets.estimates import Estimate, HeldOut, Interval

if TYPE_CHECKING:
    from torch import Tensor


class Target(ABC):
    """The type of a predicted variable. It is immutable and has no fitted state.

    A target converts between these arrays, each with one row per scan:

    - *values*: the variable as the user gives it, shape (n_scans,).
    - ``y``: the encoded values, shape (n_scans,).
    - *response*: what a model is trained to fit, shape (n_scans, output_size).
    - *outputs*: a model's decision values, shape (n_scans, output_size).
    - *predictions*: probabilities, or estimates in the unit of the variable.

    Attributes
    ----------
    primary_metric : str
        The name of the score by which models are compared. Higher is better.
    chance : float
        Its expected value without signal.
    """

    primary_metric: ClassVar[str]
    chance: ClassVar[float]

    @property
    @abstractmethod
    def output_size(self) -> int:
        """The number of outputs of a model."""

    @property
    @abstractmethod
    def stratum_names(self) -> tuple[str, ...]:
        """The name of each stratum that `assign_strata` returns."""

    @property
    @abstractmethod
    def stratum_suffixes(self) -> dict[str, int]:
        """The stratum index for each column suffix of the tables that summarise strata."""

    @abstractmethod
    def describe_stratum(self, index: int) -> str:
        """Return a noun phrase for the stratum `index`, for messages."""

    @abstractmethod
    def encode_values(self, values: Any) -> np.ndarray:
        """Return ``y`` (n_scans,) for `values` (n_scans,)."""

    def encode_column(self, participants: pd.DataFrame, column: str) -> np.ndarray:
        """Return ``y`` (n_scans,) for the cells of `column`, in any of their spellings."""
        return self.encode_values(parse_factor(participants, column))

    @abstractmethod
    def assign_strata(self, y: np.ndarray) -> np.ndarray:
        """Return the stratum index (n_scans,) that splits distribute evenly over folds."""

    @abstractmethod
    def build_response(self, y: np.ndarray) -> np.ndarray:
        """Return the float response (n_scans, output_size) for the training scans' `y`."""

    @abstractmethod
    def compute_null_output(self, y: np.ndarray) -> np.ndarray:
        """Return the constant output (output_size,) that minimises the training loss."""

    @abstractmethod
    def compute_loss(self, outputs: "Tensor", response: "Tensor") -> "Tensor":
        """Return the loss per scan (...) for `outputs` and `response` (..., output_size)."""

    @abstractmethod
    def fit_calibration(self, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Return a positive slope and the intercepts (1 + output_size,) for held-out `outputs`."""

    @staticmethod
    def apply_calibration(outputs: np.ndarray, calibration: np.ndarray) -> np.ndarray:
        """Return calibrated outputs (n_scans, output_size), given `fit_calibration`'s result."""
        return calibration[0] * outputs + calibration[1:]

    @abstractmethod
    def compute_predictions(self, outputs: np.ndarray) -> np.ndarray:
        """Return the predictions for calibrated `outputs` (n_scans, output_size)."""

    def compute_null_prediction(self, y: np.ndarray) -> np.ndarray:
        """Return the prediction for one scan of a model without features, fitted to `y`."""
        return self.compute_predictions(self.compute_null_output(y)[None])[0]

    @abstractmethod
    def compute_tuning_loss(self, outputs: np.ndarray, y: np.ndarray) -> float:
        """Return the mean loss of calibrated `outputs`, which selects a hyperparameter."""

    @abstractmethod
    def decide_values(self, predictions: np.ndarray, null_predictions: np.ndarray) -> np.ndarray:
        """Return the predicted values (n_scans,), by the decision rule that is scored."""

    @abstractmethod
    def estimate_primary_metric(self, held_out: HeldOut, predictions: np.ndarray) -> Estimate:
        """Return the primary metric, comparing scans within a fold and block only."""

    @abstractmethod
    def compute_primary_interval(self, held_out: HeldOut, predictions: np.ndarray) -> Interval:
        """Return the primary metric with its 95% confidence interval."""

    @abstractmethod
    def compute_pooled_metric(self, y: np.ndarray, predictions: np.ndarray) -> float:
        """Return the primary metric over all `predictions`, ignoring folds and blocks."""

    @abstractmethod
    def compute_metrics(self, held_out: HeldOut, predictions: np.ndarray) -> dict[str, Interval]:
        """Return every metric by name, the primary metric first."""

    def build_error_tables(
        self, held_out: HeldOut, predictions: np.ndarray
    ) -> dict[str, pd.DataFrame]:
        """Return the tables, by name, that describe one model's errors beyond its metrics."""
        return {}

    @abstractmethod
    def build_observed_columns(self, y: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of predictions.tsv that contain `y`."""

    @abstractmethod
    def build_prediction_columns(self, predictions: np.ndarray) -> dict[str, np.ndarray]:
        """Return the columns of predictions.tsv that contain `predictions`."""

    @abstractmethod
    def to_json(self) -> dict[str, Any]:
        """Return the JSON object that `parse_target` converts back to this target."""
