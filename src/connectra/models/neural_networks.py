"""BrainGNN and the other models of its views. They import PyTorch only when they are fitted."""

from functools import partial
from pkgutil import resolve_name

import numpy as np

from connectra.evaluation.fold_features import FoldFeatures
from connectra.models.registry import HEADLINE_MODEL, ModelSpec


def _predict_views(function_name: str, fold: FoldFeatures) -> np.ndarray:
    return resolve_name(function_name)(*fold.views, fold.target, fold.y, fold.groups, fold.seed)


MODELS = [
    ModelSpec(HEADLINE_MODEL, "BrainGNN", "#1c2530", role="headline"),
    ModelSpec(
        "sparse_linear",
        "Sparse linear, all views",
        "#8c6d31",
        partial(_predict_views, "connectra.braingnn.sparse_linear:predict_sparse_linear"),
        "a sparse and low-rank linear model of the views",
    ),
    ModelSpec(
        "kernel_ridge",
        "Kernel ridge, all views",
        "#0072b2",
        partial(_predict_views, "connectra.evaluation.kernel_ridge:predict_kernel_ridge"),
        "kernel ridge regression on the views",
    ),
]
