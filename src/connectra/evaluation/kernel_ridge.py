"""Kernel ridge regression on the views of the regional model, as its baseline."""

from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.utils.validation import check_is_fitted

from connectra._utils.parallel import limit_native_threads
from connectra._utils.random_streams import create_replicate_rng
from connectra._utils.validation import parse_column
from connectra.features.views import (
    Views,
    compute_feature_weights,
    extract_features,
    fit_views,
)
from connectra.targets.base import Target
from connectra.targets.labels import TrainingLabels

PENALTIES = (0.03, 0.1, 0.3, 1.0, 3.0)  # the kernel's diagonal is about 1
TUNING_FOLDS = 5
QUADRATIC_WEIGHT = 0.5  # of the square of the tangent view's kernel


class ViewKernelRidge(BaseEstimator):
    """Ridge regression with one linear kernel per view, at the fixed weights of the views.

    The penalty is chosen and the outputs are calibrated by cross-validation in the training set.

    Parameters
    ----------
    target : Target
    random_state : int
        The seed of the tuning folds.

    Attributes
    ----------
    penalty_ : float
    """

    def __init__(self, target: Target, random_state: int = 0) -> None:
        self.target = target
        self.random_state = random_state

    @limit_native_threads()
    def fit(self, X: Any, y: Any, groups: Any = None, confounds: Any = None) -> Self:
        """Fit to the encoded target `y` (n_scans,). The arguments are those of `BrainGNN.fit`."""
        views = self.views_ = X if isinstance(X, Views) else fit_views(X, confounds)
        labels = TrainingLabels.from_values(self.target, parse_column(y, len(views), "y"), groups)
        kernel, all_rows = compute_kernel(views, views), np.arange(len(views))
        mean_response = self.target.build_response(labels.y).mean(axis=0)

        def solve_duals(rows: np.ndarray) -> np.ndarray:
            """Return the dual coefficients (n_penalties, len(rows), output_size)."""
            response = labels.adjust_response(rows, views.confounds) - mean_response
            eigenvalues, eigenvectors = np.linalg.eigh(kernel[np.ix_(rows, rows)])
            spectra = np.add.outer(PENALTIES, eigenvalues)[..., None]
            return eigenvectors @ (eigenvectors.T @ response / spectra)

        outputs = np.empty((len(PENALTIES), len(views), self.target.output_size))
        rng = create_replicate_rng(self.random_state, "kernel ridge")
        for is_held_out in labels.split_folds(TUNING_FOLDS, rng):
            rows = all_rows[~is_held_out]
            outputs[:, is_held_out] = kernel[np.ix_(is_held_out, rows)] @ solve_duals(rows)
        # Calibration sets the scale, so the criterion is the cosine with the response.
        response = labels.adjust_response(all_rows, views.confounds) - mean_response
        norms = np.linalg.norm(outputs, axis=(1, 2)) + 1e-30
        best = int(np.argmax(np.tensordot(outputs, response) / norms))
        self.penalty_, self.dual_coef_ = PENALTIES[best], solve_duals(all_rows)[best]
        self.calibration_ = self.target.fit_calibration(outputs[best], labels.y)
        return self

    @limit_native_threads()
    def predict(self, X: Any, confounds: Any = None) -> np.ndarray:
        """Return the target's predictions: probabilities, or estimates in the unit of `y`."""
        check_is_fitted(self)
        views = self.views_.transformer.transform(X, confounds)
        outputs = compute_kernel(views, self.views_) @ self.dual_coef_
        calibrated = self.target.apply_calibration(outputs, self.calibration_)
        return self.target.compute_predictions(calibrated)


def predict_kernel_ridge(
    train: Views, test: Views, target: Target, y: np.ndarray, groups: Any, seed: int
) -> np.ndarray:
    """Fit to the `train` views and their encoded target `y`, and predict the `test` views."""
    return ViewKernelRidge(target, seed).fit(train, y, groups).predict(test)


def compute_kernel(first: Views, second: Views) -> np.ndarray:
    """Return the kernel matrix (len(first), len(second)) of two sets of views."""
    kernel, tangent_kernel = np.zeros((2, len(first), len(second)))
    for index, weights in enumerate(compute_feature_weights(first.atlases)):
        for name, weight in weights.items():
            view = first.atlases[index][name]
            left = extract_features(view)
            right = left if second is first else extract_features(second.atlases[index][name])
            products = 2 * (left @ right.T)
            kernel += weight * products
            if name == "tangent":
                tangent_kernel += products / (view[0].numel() * len(first.atlases))
    return kernel + QUADRATIC_WEIGHT * tangent_kernel**2
