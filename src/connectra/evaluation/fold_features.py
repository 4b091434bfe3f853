"""The inputs of the models in one fold."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

import numpy as np

from connectra.evaluation.kernels import (
    Learner,
    compute_tuned_predictions,
    fit_logistic_path,
    fit_ridge_path,
)
from connectra.targets.base import Target
from connectra.targets.continuous import ContinuousTarget

if TYPE_CHECKING:
    from connectra.features.views import Views

_CHUNK_ENTRIES = 2**21


@dataclass(frozen=True)
class FoldFeatures:
    """The inputs of the models in one fold. Each matrix has the training scans first.

    Attributes
    ----------
    target : Target
        The type of `y`.
    y, inner : ndarray of shape (n_train,)
        The encoded target and the tuning split index of each training scan.
    pearson, tangent : ndarray of float32, shape (n_train + n_test, n_features)
        The Pearson correlations and the tangent vectors of all atlases.
    confounds : ndarray of shape (n_train + n_test, n_confounds) or None
        The columns to regress out of the features.
    views : tuple of Views
        Those of the training scans and of the test scans.
    groups : ndarray of shape (n_train,) or None
        A code that dependent training scans share.
    seed : int
    nuisances : dict of str to ndarray
        The columns (n_train + n_test, n_columns) of each nuisance model.
    """

    target: Target
    y: np.ndarray
    inner: np.ndarray
    pearson: np.ndarray
    tangent: np.ndarray
    confounds: np.ndarray | None
    views: tuple["Views", ...] = ()
    groups: np.ndarray | None = None
    seed: int = 0
    nuisances: dict[str, np.ndarray] = field(default_factory=dict)

    @cached_property
    def pearson_gram(self) -> np.ndarray:
        """The inner products of `pearson`."""
        return _compute_gram(self.pearson)

    @cached_property
    def tangent_gram(self) -> np.ndarray:
        """The inner products of `tangent`."""
        return _compute_gram(self.tangent)

    def predict_gram(self, gram: np.ndarray, learner: Learner | None = None) -> np.ndarray:
        """Tune `learner` on `gram` without the confounds, and predict the test scans."""
        arguments = self.target, gram, self.y, self.inner, self.confounds
        return compute_tuned_predictions(learner or self._linear_learner, *arguments)

    def predict_nuisances(self, name: str) -> np.ndarray:
        """Return the test scans' predictions from the columns `nuisances[name]` alone."""
        columns, learner = self.nuisances[name], self._linear_learner
        train = columns[: len(self.y)]
        scale = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), np.inf)
        features = (columns - train.mean(axis=0)) / scale
        gram = features @ features.T
        predictions = compute_tuned_predictions(learner, self.target, gram, self.y, self.inner)
        # Scans with equal columns must tie despite rounding errors.
        _, first_rows, codes = np.unique(
            features[len(train) :], axis=0, return_index=True, return_inverse=True
        )
        return predictions[first_rows[codes.ravel()]]

    @property
    def _linear_learner(self) -> Learner:
        return fit_ridge_path if isinstance(self.target, ContinuousTarget) else fit_logistic_path


def _compute_gram(features: np.ndarray) -> np.ndarray:
    """Return the inner products of the rows of `features`, in double precision."""
    scan_count, feature_count = features.shape
    gram, step = np.zeros((scan_count, scan_count)), max(256, _CHUNK_ENTRIES // scan_count)
    for start in range(0, feature_count, step):
        chunk = features[:, start : start + step].astype(float)
        gram += chunk @ chunk.T
    return gram
