"""Linear models that read no connectome."""

from operator import methodcaller

from connectra.models.registry import NUISANCE_MODEL, ModelSpec

MODELS = [
    ModelSpec(name, label, color, methodcaller("predict_nuisances", name), role="nuisance")
    for name, label, color in [
        ("confounds", "Confounds alone", "#cc79a7"),
        ("scan_length", "Scan length alone", "#6b7480"),
        (NUISANCE_MODEL, "Motion and site alone", "#d55e00"),
    ]
]
