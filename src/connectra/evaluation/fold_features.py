"""The inputs of the models in one fold."""

from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import TYPE_CHECKING

import numpy as np

from connectra._utils.arrays import Rows
from connectra.data.repeats import subsample_indices
from connectra.evaluation import kernels, primal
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
    pearson, tangent : Rows of float32, shape (n_train + n_test, n_features)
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
    pearson: Rows
    tangent: Rows
    confounds: np.ndarray | None
    views: tuple["Views", ...] = ()
    groups: np.ndarray | None = None
    seed: int = 0
    nuisances: dict[str, np.ndarray] = field(default_factory=dict)

    @property
    def is_exact(self) -> bool:
        """Whether the models are solved on Gram matrices, and not iteratively."""
        return len(self.y) <= primal.MAX_EXACT_SCANS

    def predict_linear(self, features: Rows, removes_confounds: bool = True) -> np.ndarray:
        """Return the test scans' predictions by ridge or logistic regression on `features`."""
        confounds = self.confounds if removes_confounds else None
        is_ridge = isinstance(self.target, ContinuousTarget)
        if self.is_exact:
            learner = kernels.fit_ridge_path if is_ridge else kernels.fit_logistic_path
            arguments = self.target, self._get_gram(features), self.y, self.inner, confounds
            return kernels.compute_tuned_predictions(learner, *arguments)
        path = primal.LOGISTIC_LOSS, 1 / kernels.LOGISTIC_COSTS
        if is_ridge:
            path = primal.SQUARED_LOSS, kernels.RIDGE_PENALTIES
        return primal.predict_iteratively(
            [features], *path, self.target, self.y, self.inner, confounds
        )

    def predict_svm(self, features: Rows) -> np.ndarray:
        """Return the test scans' predictions by the best linear or Gaussian SVM on `features`."""
        # Regression removes a confound from the mean of the features, but not from their variance,
        # on which a Gaussian kernel depends.
        is_linear, training = self.confounds is not None, (self.y, self.inner, self.confounds)
        if self.is_exact:
            learner = partial(kernels.fit_svm_path, is_linear=is_linear)
            gram = self._get_gram(features)
            return kernels.compute_tuned_predictions(learner, self.target, gram, *training)
        feature_sets = [features]
        if not is_linear:
            landmarks = features[subsample_indices(len(self.y), primal.LANDMARK_COUNT)]
            gamma = 1 / max(landmarks.var(axis=0).sum(), 1e-12)
            feature_sets.append(primal.approximate_kernel(features, landmarks, gamma=gamma))
        loss, penalties = primal.SQUARED_HINGE_LOSS, 1 / kernels.SVM_COSTS
        return primal.predict_iteratively(feature_sets, loss, penalties, self.target, *training)

    def predict_nuisances(self, name: str) -> np.ndarray:
        """Return the test scans' predictions from the columns `nuisances[name]` alone."""
        columns = self.nuisances[name]
        train = columns[: len(self.y)]
        scale = np.where(np.ptp(train, axis=0) > 0, train.std(axis=0), np.inf)
        features = (columns - train.mean(axis=0)) / scale
        predictions = self.predict_linear(features, removes_confounds=False)
        # Scans with equal columns must tie despite rounding errors.
        _, first_rows, codes = np.unique(
            features[len(train) :], axis=0, return_index=True, return_inverse=True
        )
        return predictions[first_rows[codes.ravel()]]

    def _get_gram(self, features: Rows) -> np.ndarray:
        return self._pearson_gram if features is self.pearson else _compute_gram(features[:])

    @cached_property
    def _pearson_gram(self) -> np.ndarray:
        return _compute_gram(self.pearson[:])


def _compute_gram(features: np.ndarray) -> np.ndarray:
    """Return the inner products of the rows of `features`, in double precision."""
    scan_count, feature_count = features.shape
    gram, step = np.zeros((scan_count, scan_count)), max(256, _CHUNK_ENTRIES // scan_count)
    for start in range(0, feature_count, step):
        chunk = features[:, start : start + step].astype(float)
        gram += chunk @ chunk.T
    return gram
