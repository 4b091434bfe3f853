"""The Pearson or partial correlations as a response. They are tested on the arctanh scale."""

from typing import Any, Literal

import numpy as np
import pandas as pd
from msgspec.structs import replace

from connectra.connectome.fisher import build_symmetric_matrix, compute_arctanh_edges
from connectra.connectome.networks import encode_network_pairs, find_communities
from connectra.connectome.partial_correlation import compute_partial_correlations
from connectra.inference.response_tests import ClusterTests, ResponseTests
from connectra.inference.weighting import compute_precision_weighted_mean
from connectra.options import RegressionOptions
from connectra.results.schema.families import (
    EDGES,
    MEAN,
    NETWORK_PAIRS,
    REGIONS,
    FamilySpec,
    list_correlation_families,
)
from connectra.workflows.regression.edge_names import get_edge_regions
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.harmonization import harmonize_edges
from connectra.workflows.regression.responses.base import Members, Response, build_family_table
from connectra.workflows.regression.sample import Sample
from connectra.workflows.regression.seeds import select_tested_edges

UNASSIGNED_NETWORK = "Unassigned"
_SEED_DESCRIPTIONS = {
    MEAN.table: "Mean connectivity is the average of a scan's correlations with the seed.",
    NETWORK_PAIRS.table: "The mean of the seed's edges between two functional networks, or within "
    "one, is tested as one value. A pair without such an edge is not tested.",
    REGIONS.table: "A seed region's test combines all of its edges, whatever their direction. Any "
    "other region's test combines only its edges with the seed.",
    EDGES.table: "An edge is the correlation between two regions. Each edge of the seed is tested "
    "on its own, and no other edge is tested.",
}


class Correlation(Response):
    """Each edge's correlation, their means by network pair and overall, regions and clusters.

    Attributes
    ----------
    edge_set : EdgeSet
        The tested edges, which are the columns of `values` and `unharmonized`.
    all_values : ndarray of shape (n_scans, n_edges)
        `values` with the untested edges too.
    network_source : {"atlas", "communities"}
        Whether the functional networks are the atlas's, or communities of the mean connectome.
    network_names : ndarray of shape (n_networks,)
    network_codes : ndarray of shape (n_regions,)
        Each region's index in `network_names`.
    """

    label = "Tests of correlations"
    network_source: Literal["atlas", "communities"]

    def __init__(self, sample: Sample, groups: np.ndarray | None, options: RegressionOptions):
        super().__init__(sample, groups, options)
        self.families = [
            _adapt_family(f, options) for f in list_correlation_families(options.cluster)
        ]
        self.edge_set = select_tested_edges(self.cohort, options.seed_regions)
        self.all_values = self.values
        self.values = self.edge_set.select_columns(self.values)
        self.unharmonized = self.edge_set.select_columns(self.unharmonized)
        networks = self.cohort.atlas["network"]
        if networks.nunique() > 1:
            filled = networks.astype(object).where(networks.notna(), UNASSIGNED_NETWORK)
            self.network_source = "atlas"
            codes, names = pd.factorize(filled.astype(str).to_numpy(object))
        else:
            self.network_source = "communities"
            pearson = self.all_values
            if options.measure == "partial":
                pearson = compute_arctanh_edges(self.cohort.matrices.edges)
                pearson = harmonize_edges(pearson, sample, options.harmonize)[0]
            codes = find_cohort_communities(pearson, groups)
            names = np.array([f"Community {k + 1}" for k in range(codes.max() + 1)], dtype=object)
        self.network_codes, self.network_names = codes, names

    def compute_values(self) -> np.ndarray:
        """Return arctanh of the option `measure` for all edges, in edge order."""
        matrices = self.cohort.matrices
        if self.options.measure == "partial":
            return compute_arctanh_edges(
                compute_partial_correlations(matrices, self.cohort.shrinkage)
            )
        return compute_arctanh_edges(matrices.edges)

    def invert_link(self, values: np.ndarray) -> np.ndarray:
        """Return the correlations."""
        return np.tanh(values)

    def list_members(self) -> dict[str, Members]:
        """Return the edges, the pairs of functional networks and the mean."""
        pairs, pair_codes = encode_network_pairs(self.network_codes, self.edge_set)
        network_a, network_b = self.network_names[pairs.T]
        region_a, region_b = get_edge_regions(self.cohort.regions, self.edge_set.indices)
        return {
            EDGES.table: Members({"region_a": region_a, "region_b": region_b}),
            NETWORK_PAIRS.table: Members(
                {"network_a": network_a, "network_b": network_b}, pair_codes
            ),
            MEAN.table: Members({}, np.zeros_like(pair_codes)),
        }

    def run_tests(self, comparisons: Family, **options: Any) -> ResponseTests:
        """Also test the regions, and by default the clusters of the option `cluster`."""
        options.setdefault("cluster_thresholds", self.options.cluster_thresholds)
        return super().run_tests(comparisons, edge_set=self.edge_set, **options)

    def build_tables(self, comparisons: Family, tests: ResponseTests) -> dict[str, pd.DataFrame]:
        """Return all tables but that of the edges, which the sparse model shares."""
        members, regions = self.list_members(), Members({"region": self.cohort.regions})
        tables = {
            s.table: build_family_table(s, comparisons, members[s.table], tests.families[s.table])
            for s in (MEAN, NETWORK_PAIRS)
        }
        assert tests.regions is not None
        networks = np.tile(self.network_names[self.network_codes], len(comparisons.effects))
        table = build_family_table(REGIONS, comparisons, regions, tests.regions)
        tables[REGIONS.table] = table.assign(network=networks)
        for clusters in tests.clusters.values():
            t = tests.families[EDGES.table].t
            tables["clusters"] = _build_clusters_table(comparisons, clusters, t)
        return tables

    def group_regions(self) -> dict[str, list[str]]:
        """Return the regions of each functional network, in the order of the network pairs."""
        regions = np.array(self.cohort.regions, dtype=object)
        codes = dict.fromkeys(encode_network_pairs(self.network_codes)[0].ravel())
        return {self.network_names[k]: regions[self.network_codes == k].tolist() for k in codes}


def find_cohort_communities(z: np.ndarray, groups: np.ndarray | None) -> np.ndarray:
    """Return each region's community in the mean of `z`, (n, M), without biasing their tests."""
    mean = np.tanh(compute_precision_weighted_mean(z, groups))
    return find_communities(build_symmetric_matrix(mean, 1.0))


def _adapt_family(family: FamilySpec, options: RegressionOptions) -> FamilySpec:
    """Return `family` with the wording for `options.seed_regions` and `options.measure`."""
    if options.seed_regions is not None:
        if family.table == MEAN.table:
            family = replace(family, summary_name="the seed's mean correlation")
        family = replace(
            family, description=_SEED_DESCRIPTIONS.get(family.table, family.description)
        )
    if options.measure == "partial":
        texts = {name: getattr(family, name) for name in ("description", "summary_name")}
        texts = {k: v and v.replace("correlation", "partial correlation") for k, v in texts.items()}
        family = replace(family, quantity="partial r", **texts)
    return family


def _build_clusters_table(family: Family, clusters: ClusterTests, t: np.ndarray) -> pd.DataFrame:
    """Return one row per cluster, with the smallest p-value of its edges."""
    rows, edges = np.nonzero(clusters.labels)
    is_signed = np.array([effect.contrast.spec.kind != "curve" for effect in family.effects])
    members = pd.DataFrame(
        {
            "term": rows,
            "cluster": clusters.labels[rows, edges],
            "sign": np.sign(t[rows, edges]).astype(np.int64) * is_signed[rows],
            "p": clusters.p[rows, edges],
        }
    )
    grouped = members.groupby(["term", "cluster", "sign"], as_index=False)
    table = grouped.agg(edge_count=("p", "size"), p_fwer=("p", "min"))
    names = pd.array([effect.spec.name for effect in family.effects], "str")
    return table.assign(term=names[table["term"].to_numpy()])
