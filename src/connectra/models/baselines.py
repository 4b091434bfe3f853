"""The usual models of the correlations and of the tangent space."""

import numpy as np

from connectra.evaluation.cpm import predict_cpm
from connectra.evaluation.fold_features import FoldFeatures
from connectra.evaluation.kernels import fit_linear_svm_path, fit_svm_path
from connectra.models.registry import ModelSpec

MAX_CORRELATION = 0.9999  # keeps Fisher's z finite


def _predict_svm(fold: FoldFeatures) -> np.ndarray:
    # Regression removes a confound from the mean of the features, but not from their variance,
    # on which a Gaussian kernel depends.
    learner = fit_svm_path if fold.confounds is None else fit_linear_svm_path
    return fold.predict_gram(fold.pearson_gram, learner)


def _predict_cpm(fold: FoldFeatures) -> np.ndarray:
    fisher_z = np.arctanh(fold.pearson.clip(-MAX_CORRELATION, MAX_CORRELATION))
    return predict_cpm(fisher_z, fold.y, fold.confounds)


def _build_linear_models(name: str, command: str) -> tuple[ModelSpec, ModelSpec]:
    """Return the penalised linear models of the correlations and of the tangent space."""
    pearson = ModelSpec(
        f"{name}_pearson",
        f"{name.capitalize()}, correlations",
        "#56b4e9",
        lambda fold: fold.predict_gram(fold.pearson_gram),
        f"{name} regression on the correlations",
        commands=(command,),
    )
    return pearson, ModelSpec(
        f"{name}_tangent",
        f"{name.capitalize()}, tangent space",
        "#009e73",
        lambda fold: fold.predict_gram(fold.tangent_gram),
        f"{name} regression in tangent space (Varoquaux et al., 2010)",
        commands=(command,),
    )


MODELS = [
    ModelSpec(
        "svm",
        "Support vector machine",
        "#e69f00",
        _predict_svm,
        "a support vector machine on the correlations",
        commands=("classify",),
    ),
    *_build_linear_models("logistic", "classify"),
    *reversed(_build_linear_models("ridge", "decode")),
    ModelSpec(
        "cpm",
        "Connectome-based model",
        "#e69f00",
        _predict_cpm,
        "connectome-based predictive modelling at p < 0.01 (Shen et al., 2017)",
        commands=("decode",),
    ),
]
