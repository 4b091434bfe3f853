"""The tables of terms, edges and edge pairs. A skipped step leaves its columns missing."""

from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from connectra.connectome.edge_set import EdgeSet
from connectra.connreg.bootstrap import Stability
from connectra.connreg.model import SparseFit, find_edge_pairs
from connectra.connreg.permutation import compute_paper_p
from connectra.inference.multiple_testing import SIGNIFICANCE_LEVEL
from connectra.inference.partial_test import PartialTest
from connectra.inference.response_tests import ResponseTests
from connectra.results.schema.families import EDGES, MEAN
from connectra.workflows.regression.contrasts import compute_differences
from connectra.workflows.regression.edge_names import get_edge_regions
from connectra.workflows.regression.families import Family


class SparseResult(NamedTuple):
    """The sparse fit and its resamples, with the `tested` columns and the mean Fisher edges.

    `shrinkage` is the intensity that was applied to the connectomes before the fit. The fit is of
    the edges in `edge_set`, whereas `mean_edges` has all edges.
    """

    fit: SparseFit
    null_counts: np.ndarray | None
    stability: Stability | None
    tested: np.ndarray
    mean_edges: np.ndarray
    shrinkage: float
    edge_set: EdgeSet

    def compute_coef(self, family: Family) -> np.ndarray:
        """Return the coefficients of the columns of `family`, shape (columns, M)."""
        contrasts = [term.build_contrasts(len(self.fit.coef)) for term in family.terms.values()]
        return np.vstack(contrasts) @ self.fit.coef + 0.0  # adding zero turns -0.0 into 0.0

    def compute_term_p(self, family: Family) -> np.ndarray:
        """Return `p_paper` of each term of `family`; NaN if it was not tested."""
        if self.null_counts is None or family.is_pairwise:
            return np.full(len(family.terms), np.nan)
        counts = np.count_nonzero(self.compute_coef(family), axis=1)
        max_counts = np.array([counts[columns].max() for columns in family.column_indices])
        return compute_paper_p(max_counts, self.null_counts)


def build_covariates_table(
    family: Family, sparse: SparseResult, partial: PartialTest, tests: ResponseTests
) -> pd.DataFrame:
    """Return one row per term. An edge counts if it does for any of the term's columns."""
    terms, is_selected = family.column_indices, sparse.compute_coef(family) != 0
    effects = [np.unique(family.effect_indices[columns]) for columns in terms]

    def count_edges(mask: np.ndarray) -> np.ndarray:
        return np.array([mask[columns].any(axis=0).sum() for columns in terms], np.int64)

    def count_significant(p: np.ndarray) -> np.ndarray | float:
        return np.nan if np.isnan(p).all() else count_edges(p <= SIGNIFICANCE_LEVEL)

    stability = None if family.is_pairwise else sparse.stability
    mean, edges = tests.families[MEAN.table], tests.families[EDGES.table]
    return pd.DataFrame(
        {
            "term": list(family.terms),
            "p": partial.p,
            "p_paper": sparse.compute_term_p(family),
            "edges_selected": count_edges(is_selected),
            "edges_significant": count_significant(partial.p_fwer),
            "edges_stable": count_edges(stability.stable) if stability else np.nan,
            "r_edges_significant": count_significant(edges.p_fwer[family.effect_indices]),
            "mean_delta_r": [
                mean.estimate[rows[0], 0] if len(rows) == 1 else np.nan for rows in effects
            ],
            "p_mean": [mean.p_fwer[rows].min() for rows in effects],
        }
    )


def build_edges_table(
    family: Family,
    regions: list[str],
    sparse: SparseResult,
    partial: PartialTest,
    tests: ResponseTests,
) -> pd.DataFrame:
    """Return one row per column of `family` and edge."""
    column_count, edge_count = partial.t.shape
    indices = sparse.edge_set.indices
    region_a, region_b = get_edge_regions(regions, np.tile(indices, column_count))
    contrasts = [effect.contrast for effect in family.effects]
    coef = sparse.edge_set.expand_columns(sparse.fit.coef)  # untested entries keep their means
    differences = compute_differences(contrasts, sparse.tested, coef, sparse.mean_edges)
    delta_z, delta_r_sparse = (
        d[np.ix_(family.effect_indices, indices)].ravel() for d in differences
    )
    r = {
        column: getattr(tests.families[EDGES.table], name)[family.effect_indices].ravel()
        for name, column in EDGES.columns.items()
    }
    unpenalised = ("estimate", "ci_low", "ci_high", "t", "p_fwer", "q")
    return pd.DataFrame(
        {
            "term": pd.Index(family.columns).repeat(edge_count),
            "region_a": region_a,
            "region_b": region_b,
            "coef": sparse.compute_coef(family).ravel(),
            **_build_stability_columns(family, sparse.stability, len(region_a)),
            "delta_r": r.pop("delta_r"),
            "delta_z": delta_z,
            **{name: getattr(partial, name).ravel() for name in unpenalised},
            **r,
            **_build_cluster_columns(family, tests),
            "delta_r_sparse": delta_r_sparse / (1 - sparse.shrinkage),
        }
    )


def _build_stability_columns(
    family: Family, stability: Stability | None, row_count: int
) -> dict[str, Any]:
    if stability is None:
        return {"stability": np.nan, "stable": np.nan}
    if family.is_pairwise:  # the nullable type keeps the joined column usable as a mask
        return {"stability": np.nan, "stable": pd.array(np.full(row_count, None), "boolean")}
    return {"stability": stability.coef.ravel(), "stable": stability.stable.ravel()}


def _build_cluster_columns(family: Family, tests: ResponseTests) -> dict[str, Any]:
    if not tests.clusters:
        return {"r_p_cluster": np.nan, "cluster": np.nan}
    (clusters,) = tests.clusters.values()
    p, labels = (values[family.effect_indices].ravel() for values in clusters)
    return {"r_p_cluster": p, "cluster": pd.arrays.IntegerArray(labels, labels == 0)}


def build_edge_pairs_table(regions: list[str], sparse: SparseResult) -> pd.DataFrame:
    """Return one row per conditionally dependent pair of edges, the strongest first."""
    fit, stability = sparse.fit, sparse.stability
    pairs, scales = find_edge_pairs(fit.precision), np.sqrt(fit.precision.diagonal())
    first, second = sparse.edge_set.indices[np.array(pairs.coords)]
    ends = (*get_edge_regions(regions, first), *get_edge_regions(regions, second))
    table = pd.DataFrame(
        {
            **{f"region_{end}": x for end, x in zip("abcd", ends, strict=True)},
            "partial_correlation": -pairs.data / (scales[pairs.row] * scales[pairs.col]),
            "stability": stability.pairs if stability else np.nan,
        }
    )
    return table.sort_values(
        "partial_correlation", key=lambda r: -r.abs(), kind="stable", ignore_index=True
    )
