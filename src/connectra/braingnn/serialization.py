"""Conversion between a trained model and JSON settings with numeric arrays. No pickle is used."""

from typing import Any

import numpy as np

from connectra.braingnn.migrations import find_legacy_restorer, migrate_model
from connectra.braingnn.model import Model
from connectra.braingnn.paper_model import restore_paper_model
from connectra.braingnn.regional_model import restore_regional_model
from connectra.features.scans import AtlasLayout, prepare_scans
from connectra.targets.base import Target
from connectra.targets.parsing import parse_target

RESTORERS = {"regional": restore_regional_model, "paper": restore_paper_model}


def serialize_model(
    settings: dict[str, Any], target: Target, model: Model
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the JSON object and the arrays of `model`, fitted with the parameters `settings`."""
    config = {
        "settings": {name: np.array(value).item() for name, value in settings.items()},
        "target": target.to_json(),
        "atlases": [vars(layout).copy() for layout in model.layouts],
        "n_confounds": model.confound_count,
        "n_epochs": model.epoch_count,
    }
    return config, model.to_tensors()


def deserialize_model(
    config: dict[str, Any], tensors: dict[str, np.ndarray]
) -> tuple[dict[str, Any], Target, Model]:
    """Invert `serialize_model`. A corrupt input raises one of Python's built-in errors."""
    config, tensors = migrate_model(config, tensors)
    restore = find_legacy_restorer(tensors) or RESTORERS[config["settings"]["architecture"]]
    target, layouts = parse_target(config["target"]), [AtlasLayout(**a) for a in config["atlases"]]
    model = restore(tensors, layouts, target.output_size, config["n_confounds"], config["n_epochs"])
    outputs = _predict_synthetic_scan(model)
    if not all(np.isfinite(array).all() for array in (outputs, *tensors.values())):
        raise ValueError("An array is not finite.")
    return config["settings"], target, model


def _predict_synthetic_scan(model: Model) -> np.ndarray:
    """Return the outputs for one synthetic scan, which verifies the shape of every array."""
    inputs = {}
    for layout in model.layouts:
        size = layout.region_count
        series = np.random.default_rng(0).standard_normal((size + 9, size)) * np.arange(1, size + 1)
        inputs[layout.name] = [series if layout.has_series else np.eye(size)]
    scans = prepare_scans(inputs, "cpu", sites=[""])
    return model.predict(scans, np.zeros((1, model.confound_count)), "cpu").outputs
