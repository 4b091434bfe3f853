"""Descriptive data that accompany a regression: group means, single scans, motion and sites."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd

from connectra._utils.arrays import iter_row_slices
from connectra.connectome.confounds import build_confound_solver
from connectra.connectome.fisher import build_symmetric_matrix
from connectra.connreg.problem import ProjectedDesign
from connectra.data.nuisance import find_motion_columns
from connectra.design.columns import parse_variable
from connectra.design.factors import evaluate_encoded_factor
from connectra.design.formula import iter_column_names
from connectra.inference.multiple_testing import SIGNIFICANCE_LEVEL
from connectra.inference.response_tests import ResponseTests
from connectra.inference.weighting import compute_column_norms, compute_reciprocal, iter_edge_blocks
from connectra.results.schema.regression import Imbalance
from connectra.workflows import demographics
from connectra.workflows.demographics import compute_balance
from connectra.workflows.regression.families import Family, TestedEffect
from connectra.workflows.regression.harmonization import is_factor_in_span
from connectra.workflows.regression.responses.base import Response
from connectra.workflows.regression.sample import Sample

MAX_GROUP_LEVELS = 8
_MAX_FINDINGS = 48
_SCAN_COLUMNS = (
    *("term", "family", "name_a", "name_b"),
    *("participant_id", "level", "value", "adjusted_r"),
)


class _Finding(NamedTuple):
    p_fwer: float
    effect: TestedEffect
    family: str
    names: Sequence[str | None]
    edge_indices: np.ndarray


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
    correlations: np.ndarray, design: np.ndarray, motion: pd.Series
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
    return arrays | {
        "null_sd": np.array(max(model.dof, 1) ** -0.5),
        "motion": motion[rows].to_numpy(),
        "mean_connectivity": model.compute_residuals(means[:, None])[:, 0] + means.mean(),
    }


def build_scan_values(
    correlations: np.ndarray,
    response: Response,
    results: Sequence[tuple[Family, ResponseTests]],
) -> pd.DataFrame:
    """Return each scan's correlation for the top findings, without the other terms' fit."""
    sample = response.sample
    centred = sample.matrix - sample.matrix.mean(axis=0)
    findings = [item for result in results for item in _iter_findings(response, *result)]
    solver, tables = build_confound_solver(centred, len(centred))[1:], []
    for finding in sorted(findings, key=lambda item: item.p_fwer)[:_MAX_FINDINGS]:
        values = np.concatenate(
            [
                correlations[rows].take(finding.edge_indices, 1).mean(axis=1, dtype=np.float64)
                for rows in iter_row_slices(correlations.shape)
            ]
        )
        coef = solver @ values
        coef[finding.effect.contrast.columns] = 0
        cells = (
            *(finding.effect.spec.name, finding.family, *finding.names, sample.cohort.ids),
            *(*_get_predictor(finding.effect, sample), values - centred @ coef),
        )
        tables.append(pd.DataFrame(dict(zip(_SCAN_COLUMNS, cells, strict=True))))
    table = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=_SCAN_COLUMNS)
    return table.fillna(np.nan).astype(dict.fromkeys(_SCAN_COLUMNS[-2:], float))


def _iter_tested_variables(sample: Sample, variables: dict[str, pd.Series]) -> Iterator[pd.Series]:
    tested = sample.design.spec[: len(sample.design.terms)]
    nodes = (node for term in tested for node in term.values())
    names = dict.fromkeys(name for node in nodes for name in iter_column_names(node))
    return (variables[name] for name in names)


def _iter_findings(response: Response, family: Family, tests: ResponseTests) -> Iterator[_Finding]:
    """Yield each effect's top member of each family that has a `scan_key`, if it is significant."""
    members = response.list_members()
    for (row, effect), spec in product(enumerate(family.effects), response.families):
        if spec.scan_key is None:
            continue
        (labels, codes), results = members[spec.table], tests.families[spec.table]
        top = np.abs(results.t[row]).argmax()
        if (p := results.p_fwer[row, top]) <= SIGNIFICANCE_LEVEL:
            names = [column[top] for column in labels.values()] or [None, None]
            indices = np.array([top]) if codes is None else np.flatnonzero(codes == top)
            yield _Finding(p, effect, spec.scan_key, names, indices)


def _get_predictor(
    effect: TestedEffect, sample: Sample
) -> tuple[np.ndarray | None, np.ndarray | float]:
    """Return each scan's level and value of the variable that `effect` varies; one is missing."""
    spec, participants = effect.contrast.spec, sample.cohort.participants
    term = sample.design.spec[list(sample.design.terms).index(effect.spec.term)]
    if spec.kind == "slope" or len(term) > 1:
        return None, sample.matrix[:, effect.contrast.columns[0]]
    if spec.kind == "curve":
        return None, parse_variable(participants, spec.variable, check_codes=False).to_numpy(float)
    node = term[spec.variable]
    codes = evaluate_encoded_factor(spec.variable, node, participants)
    return np.array(node["levels"], dtype=object)[codes], np.nan
