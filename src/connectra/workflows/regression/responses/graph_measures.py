"""Graph measures as a response, tested with and without each scan's mean connectivity."""

from itertools import product
from typing import Any, Self

import numpy as np
import pandas as pd

from connectra._utils.arrays import Rows, map_rows
from connectra._utils.parallel import THREAD_BUDGET
from connectra.connectome.partial_correlation import compute_partial_correlations
from connectra.connreg.problem import ProjectedDesign
from connectra.graphs.measures import compute_graph_measures, count_retained_edges
from connectra.graphs.settings import GLOBAL_MEASURES, REGIONAL_MEASURES
from connectra.inference.response_tests import FamilyTests, ResponseTests
from connectra.results.schema.families import ESTIMATE_COLUMNS, GRAPH_MEASURES
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.responses.base import Members, Response, build_family_table
from connectra.workflows.regression.responses.correlation import Correlation
from connectra.workflows.regression.sample import Sample

UNADJUSTED = "unadjusted"
_MIN_RELATIVE_SD = 1e-6  # a smaller residual of the mean connectivity is float32 rounding error


class _MeasureFamily(Response, is_registered=False):
    """The `columns` of a `GraphMeasures` that share a correction, under the design of `sample`."""

    label = "Tests of graph measures"
    families = (GRAPH_MEASURES,)

    def __init__(self, measures: Response, columns: np.ndarray, sample: Sample):
        self._values = measures.unharmonized[:, columns]
        super().__init__(sample, measures.groups, measures.options)

    def compute_values(self) -> np.ndarray:
        return self._values


class GraphMeasures(Response):
    """The measures of the option `graph_measures`: first the global ones, then the regional ones.

    Attributes
    ----------
    scan_values : ndarray of shape (n_scans, n_labels)
        The values of all regions. `values` omits those of the regions that are not tested.
    labels : DataFrame
        The `measure` and `region` of each column of `scan_values`.
    is_tested : ndarray of shape (n_labels,)
    mean_connectivity : ndarray of shape (n_scans,)
    """

    label = _MeasureFamily.label
    families = (GRAPH_MEASURES,)

    @classmethod
    def create(cls, correlation: Correlation) -> Self | None:
        """Return None without the option `graph_measures`."""
        return cls(correlation) if correlation.options.graph_measures else None

    def __init__(self, correlation: Correlation):
        self._correlation = correlation
        self._edges: Rows = correlation.cohort.matrices.edges
        if correlation.options.measure == "partial":
            cohort = correlation.cohort
            self._edges = compute_partial_correlations(cohort.matrices, cohort.shrinkage)
        super().__init__(correlation.sample, correlation.groups, correlation.options)
        summaries = map_rows(_summarize_edges, self._edges, np.empty((len(self._edges), 2)))
        self.mean_connectivity, positive_counts = summaries.T
        adjusted = _append_covariate(self.sample, self.mean_connectivity)
        self.notes = self._describe_sparse_graphs(positive_counts)
        if adjusted is self.sample:
            self.notes.append(
                "Mean connectivity is constant given the model's terms, so the adjusted and "
                "unadjusted tests of the graph measures are the same."
            )
        is_global = self.labels["region"][self.is_tested].isna().to_numpy()
        self._parts = {
            name: [_MeasureFamily(self, c, sample) for c in (is_global, ~is_global) if c.any()]
            for name, sample in ((GRAPH_MEASURES.table, adjusted), (UNADJUSTED, self.sample))
        }

    def compute_values(self) -> np.ndarray:
        """Return the tested columns of `scan_values`, which it computes with their labels."""
        names, regions = self.options.graph_measure_names, self.cohort.regions
        measures = compute_graph_measures(
            self._edges,
            names,
            self.options.density_values,
            self._correlation.network_codes,
            THREAD_BUDGET.get() or 1,
        )
        global_names = [name for name in names if name in GLOBAL_MEASURES]
        regional_names = [name for name in names if name in REGIONAL_MEASURES]
        means = [measures[name].mean(axis=1, keepdims=True) for name in global_names]
        self.scan_values = np.hstack([*means, *(measures[name] for name in regional_names)])
        pairs = [*product(global_names, [np.nan]), *product(regional_names, regions)]
        self.labels = pd.DataFrame(pairs, columns=["measure", "region"], dtype=object)
        seeds = [regions[k] for k in self._correlation.edge_set.seeds or range(len(regions))]
        self.is_tested = self.labels["region"].isin([np.nan, *seeds]).to_numpy()
        return self.scan_values[:, self.is_tested]

    def list_members(self) -> dict[str, Members]:
        """Return the measure and region of each tested value."""
        return {GRAPH_MEASURES.table: Members(dict(self.labels[self.is_tested].items()))}

    def run_tests(self, comparisons: Family, **options: Any) -> ResponseTests:
        """Correct the global and the regional measures separately, in each of the two models."""
        families = {}
        for name, parts in self._parts.items():
            tests = [
                p.run_tests(comparisons, **options).families[GRAPH_MEASURES.table] for p in parts
            ]
            families[name] = FamilyTests(*map(np.hstack, zip(*tests, strict=True)))
        return ResponseTests(families, None, {})

    def build_tables(self, comparisons: Family, tests: ResponseTests) -> dict[str, pd.DataFrame]:
        """Return the tests and, for the first family of comparisons, the values of the scans."""
        name, unadjusted = GRAPH_MEASURES.table, tests.families[UNADJUSTED]
        table = build_family_table(
            GRAPH_MEASURES, comparisons, self.list_members()[name], tests.families[name]
        )
        columns = {f"{UNADJUSTED}_{c}": getattr(unadjusted, c).ravel() for c in ESTIMATE_COLUMNS}
        tables = {name: table.assign(**columns)}
        if not comparisons.is_pairwise:
            tables["scan_measures"] = self._build_scan_table()
        return tables

    def _build_scan_table(self) -> pd.DataFrame:
        """Return one row per scan and label. Categories keep millions of rows small."""
        scan_count, label_count = self.scan_values.shape
        indices = np.tile(np.arange(label_count), scan_count)
        return pd.DataFrame(
            {
                "participant_id": pd.Categorical(self.cohort.ids).repeat(label_count),
                **{name: pd.Categorical(list(x))[indices] for name, x in self.labels.items()},
                "value": self.scan_values.ravel(),
                "scan": np.arange(1, scan_count + 1, dtype=np.int32).repeat(label_count),
                "mean_connectivity": self.mean_connectivity.repeat(label_count),
            },
            copy=False,
        )

    def _describe_sparse_graphs(self, positive_counts: np.ndarray) -> list[str]:
        density = max(self.options.density_values)
        is_sparse = positive_counts < count_retained_edges(self._edges.shape[1], [density])
        note = (
            f"{is_sparse.sum():,} of {len(is_sparse):,} scans have too few positive edges for a "
            f"density of {density:g}, so their graphs are sparser than that. Every scan reaches "
            f"{np.floor(100 * positive_counts.min() / self._edges.shape[1]) / 100:g}."
        )
        return [note] if is_sparse.any() else []


def _summarize_edges(edges: np.ndarray) -> np.ndarray:
    """Return each row's mean and its number of positive values."""
    return np.column_stack([edges.mean(axis=1, dtype=np.float64), (edges > 0).sum(axis=1)])


def _append_covariate(sample: Sample, values: np.ndarray) -> Sample:
    """Return `sample` with `values` as its last column; unchanged if it already spans them."""
    column = values[:, None]
    residuals = ProjectedDesign(column[:, :0], sample.matrix).compute_residuals(column)
    if residuals.std() <= _MIN_RELATIVE_SD * max(np.abs(values).max(), 0.01):
        return sample
    return sample._replace(matrix=np.hstack([sample.matrix, column]))
