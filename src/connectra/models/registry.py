"""The description of a model, and the registry of all models."""

import functools
from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Literal

import numpy as np

if TYPE_CHECKING:
    from connectra.evaluation.fold_features import FoldFeatures

# The modules of this package, in the order of the tables' rows.
MODULES = ("neural_networks", "baselines", "nuisances")
HEADLINE_MODEL, NUISANCE_MODEL = "braingnn", "motion_site"


@dataclass(frozen=True)
class ModelSpec:
    """A model that is fitted to every fold.

    Attributes
    ----------
    name : str
        Its value in the column `model` of the tables.
    label, color : str
        Its name and its colour in the report.
    predict : callable or None
        Fits the model to the training scans of a `FoldFeatures`, and returns its predictions for
        the test scans. It is None for the headline model, which the workflow fits and saves.
    method : str
        A noun phrase for the methods paragraph.
    role : {"headline", "baseline", "nuisance"}
        The headline model is compared with the best baseline. A nuisance model reads no connectome,
        and is fitted only if `FoldFeatures.nuisances` has columns under its name.
    commands : tuple of str
        The analyses that evaluate it.
    """

    name: str
    label: str
    color: str = "#6b7480"
    predict: Callable[["FoldFeatures"], np.ndarray] | None = None
    method: str = ""
    role: Literal["headline", "baseline", "nuisance"] = "baseline"
    commands: tuple[str, ...] = ("classify", "decode")


@functools.cache
def list_models() -> list[ModelSpec]:
    """Return every model."""
    return [spec for name in MODULES for spec in import_module(f"{__package__}.{name}").MODELS]


def get_model(name: str) -> ModelSpec:
    """Return the model `name`. One that only a saved result has is labelled by its name."""
    return next((spec for spec in list_models() if spec.name == name), ModelSpec(name, name))
