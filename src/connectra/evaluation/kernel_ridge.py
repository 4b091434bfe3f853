"""Kernel ridge regression on the views of the regional model, as its baseline."""

from functools import partial

import numpy as np
import torch

from connectra._utils.random_streams import create_replicate_rng
from connectra.evaluation.kernels import compute_tuned_predictions, fit_ridge_path
from connectra.evaluation.splits import INNER_FOLD_COUNT
from connectra.features.views import Views, compute_feature_weights, extract_features
from connectra.targets.base import Target
from connectra.targets.labels import Labels

PENALTIES = 2 * np.logspace(-2, 0, 5)  # for a kernel whose diagonal has the mean 1
QUADRATIC_WEIGHT = 0.5  # of the square of the tangent view's kernel


def predict_kernel_ridge(
    train: Views, test: Views, target: Target, y: np.ndarray, groups: np.ndarray | None, seed: int
) -> np.ndarray:
    """Fit to the `train` views and their encoded target `y`, and predict the `test` views.

    `seed` determines the tuning splits, which divide none of the `groups` (n_train,).
    """
    rng = create_replicate_rng(seed, "kernel ridge")
    inner = np.argmax(Labels(y, groups, target).split_folds(INNER_FOLD_COUNT, rng), axis=0)
    kernel, confounds = compute_kernel(train, test), np.vstack([train.confounds, test.confounds])
    learner = partial(fit_ridge_path, penalties=PENALTIES)
    return compute_tuned_predictions(learner, target, kernel, y, inner, confounds)


def compute_kernel(train: Views, test: Views) -> np.ndarray:
    """Return the kernel matrix of the `train` scans followed by the `test` scans."""
    scan_count = len(train) + len(test)
    kernel, tangent_kernel = np.zeros((2, scan_count, scan_count))
    for index, weights in enumerate(compute_feature_weights(train.atlases)):
        for name, weight in weights.items():
            view = torch.cat([train.atlases[index][name], test.atlases[index][name]])
            features = extract_features(view)
            products = 2 * (features @ features.T)
            kernel += weight * products
            if name == "tangent":
                tangent_kernel += products / (view[0].numel() * len(train.atlases))
    return kernel + QUADRATIC_WEIGHT * tangent_kernel**2
