"""Descriptive data that accompany a regression: group means, motion and sites."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from connectra.connectome.fisher import build_symmetric_matrix
from connectra.connreg.problem import ProjectedDesign
from connectra.data.nuisance import find_motion_columns
from connectra.design.formula import iter_column_names
from connectra.inference.multiple_testing import SIGNIFICANCE_LEVEL
from connectra.inference.weighting import compute_column_norms, compute_reciprocal, iter_edge_blocks
from connectra.results.schema.regression import Imbalance
from connectra.workflows import demographics
from connectra.workflows.demographics import compute_balance
from connectra.workflows.regression.harmonization import is_factor_in_span
from connectra.workflows.regression.sample import Sample

MAX_GROUP_LEVELS = 8


def select_group(sample: Sample, variables: dict[str, pd.Series]) -> pd.Series | None:
    """Return the first tested variable that is a factor of up to `MAX_GROUP_LEVELS` levels."""
    for values in _iter_tested_variables(sample, variables):
        if demographics.is_factor(values) and values.nunique() <= MAX_GROUP_LEVELS:
            return values
    return None


def find_imbalances(
    sample: Sample, variables: dict[str, pd.Series], groups: str | None, units: np.ndarray | None
) -> list[Imbalance]:
    """Return the associations of tested variables with site or motion that the model omits."""
    participants, imbalances = sample.cohort.participants, []
    omitted = demographics.find_nuisance_variables(participants)
    motion_columns = {name.casefold() for name in find_motion_columns(participants)}
    if motion_columns & {name.casefold() for name in variables}:
        del omitted["motion"]
    if (site := omitted.get("site")) is not None:
        is_grouped = str(site.name).casefold() == str(groups).casefold()
        if is_grouped or is_factor_in_span(site, sample.matrix):
            del omitted["site"]
    for values in _iter_tested_variables(sample, variables):
        for kind, nuisance in omitted.items():
            p = compute_balance(nuisance, values, units).p
            if p <= SIGNIFICANCE_LEVEL:
                imbalances.append(Imbalance(kind, str(nuisance.name), str(values.name), p))
    return imbalances


def compute_group_means(correlations: np.ndarray, group: pd.Series | None) -> dict[str, np.ndarray]:
    """Return the unadjusted mean matrix of each level of `group`, given edges of shape (n, M)."""
    if group is None:
        group = pd.Series(demographics.ALL_SCANS, range(len(correlations)))
    indicators = pd.get_dummies(group)
    counts = indicators.sum().to_numpy()
    means = (indicators.to_numpy() / counts).astype(correlations.dtype).T @ correlations
    return {
        "groups": indicators.columns.to_numpy(str),
        "counts": counts,
        "correlation": build_symmetric_matrix(means, 1.0),
    }


def compute_motion_dependence(
    correlations: np.ndarray,
    design: np.ndarray,
    motion: pd.Series,
    persons: np.ndarray | None = None,
) -> dict[str, np.ndarray]:
    """Correlate each edge, (n, M), with the rank of `motion`, before and after removing `design`.

    Residuals are uncorrelated with a column of the design by construction. They still correlate
    with its rank if the dependence is not linear. Scans without a motion value are omitted.
    """
    rows = motion.notna().to_numpy()
    ranks, edge_count = motion[rows].rank().to_numpy()[:, None], correlations.shape[1]
    arrays = {"before": np.empty(edge_count, np.float32), "after": np.empty(edge_count, np.float32)}
    for name, columns in (("before", None), ("after", design[rows])):
        model = ProjectedDesign(ranks, columns)
        for block in iter_edge_blocks(*correlations.shape):
            residuals = model.compute_residuals(correlations[rows, block].astype(np.float64))
            scales = compute_reciprocal(compute_column_norms(residuals), 1e-9) / np.sqrt(len(ranks))
            arrays[name][block] = model.x[:, 0] @ residuals * scales
    means = correlations.mean(axis=1, dtype=np.float64)[rows]
    if persons is not None:
        arrays["persons"] = persons[rows]
    return arrays | {
        "null_sd": np.array(max(model.dof, 1) ** -0.5),
        "motion": motion[rows].to_numpy(),
        "mean_connectivity": model.compute_residuals(means[:, None])[:, 0] + means.mean(),
    }


def _iter_tested_variables(sample: Sample, variables: dict[str, pd.Series]) -> Iterator[pd.Series]:
    tested = sample.design.spec[: len(sample.design.terms)]
    nodes = (node for term in tested for node in term.values())
    names = dict.fromkeys(name for node in nodes for name in iter_column_names(node))
    return (variables[name] for name in names)
