"""A regression as a saved model."""

import numpy as np

from connectra.connectome.combat import ComBat
from connectra.connectome.edge_set import EdgeSet
from connectra.connreg.model import SparseFit
from connectra.design.persons import remove_person_codes
from connectra.results.storage import SavedModel
from connectra.workflows.regression.harmonization import select_preserved_columns
from connectra.workflows.regression.sample import Sample


def build_saved_model(
    sample: Sample, fit: SparseFit, combat: ComBat | None, site: str | None, edge_set: EdgeSet
) -> SavedModel:
    """Convert `fit` to plain data. A 1 / length column of the sample is fixed at its mean.

    `combat`, which harmonised the edges by the column `site`, becomes the tensors "combat.*".
    If `fit` covers only the edges of seed regions, `edge_set`, the tensor "edge_indices" has them.
    """
    cohort, design, matrix, _ = sample
    coef, means = np.vstack([fit.coef, fit.adjust_coef]), matrix.mean(axis=0)
    column_count = len(design.columns)
    precision = fit.precision.tocoo()
    config = {
        "kind": "connreg",
        "regions": cohort.regions,
        "shrinkage": cohort.shrinkage,
        "columns": design.columns,
        "recipe": remove_person_codes(design.spec),
        "widths": design.widths,
        "tested_terms": len(design.terms),
    }
    tensors = {
        "coef": coef[:column_count],
        "intercept": fit.intercept + means[column_count:] @ coef[column_count:],
        "column_means": means[:column_count],
        "precision_indices": np.array(precision.coords),
        "precision_entries": precision.data,
    }
    if not edge_set.is_complete:
        tensors["edge_indices"] = edge_set.indices.copy()
    if site is not None and combat is not None:
        names = [*design.columns, "1/length"]
        covariates = [names[index] for index in select_preserved_columns(sample, site)]
        config["harmonize"] = {"column": site, "covariates": covariates}
        tensors |= {f"combat.{name}": array for name, array in combat.to_arrays().items()}
    return SavedModel(config, tensors)
