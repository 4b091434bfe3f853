"""A regression as a saved model."""

import numpy as np

from connectra.connectome.combat import ComBat
from connectra.connreg.model import SparseFit
from connectra.results.storage import SavedModel
from connectra.workflows.regression.harmonization import select_preserved_columns
from connectra.workflows.regression.sample import Sample


def build_saved_model(sample: Sample, fit: SparseFit) -> SavedModel:
    """Convert `fit` to plain data. A 1 / length column of the sample is fixed at its mean."""
    cohort, design, matrix, _ = sample
    coef, means = np.vstack([fit.coef, fit.adjust_coef]), matrix.mean(axis=0)
    column_count = len(design.columns)
    precision = fit.precision.tocoo()
    return SavedModel(
        {
            "kind": "connreg",
            "regions": cohort.regions,
            "shrinkage": cohort.shrinkage,
            "columns": design.columns,
            "recipe": design.spec,
            "widths": design.widths,
            "tested_terms": len(design.terms),
        },
        {
            "coef": coef[:column_count],
            "intercept": fit.intercept + means[column_count:] @ coef[column_count:],
            "column_means": means[:column_count],
            "precision_indices": np.array(precision.coords),
            "precision_entries": precision.data,
        },
    )


def add_harmonizer(model: SavedModel, combat: ComBat, sample: Sample, site: str) -> SavedModel:
    """Return `model` with the transformer that harmonised its edges, as tensors "combat.*"."""
    names = [*sample.design.columns, "1/length"]
    covariates = [names[index] for index in select_preserved_columns(sample, site)]
    return SavedModel(
        model.config | {"harmonize": {"column": site, "covariates": covariates}},
        model.tensors | {f"combat.{name}": array for name, array in combat.to_arrays().items()},
    )
