"""Graph measures equal those of networkx and bctpy on the same graphs."""

import networkx as nx
import numpy as np
import pytest

from benchmarks import cohorts
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle
from connectra.exceptions import InputError
from connectra.graphs import measures
from connectra.graphs.measures import compute_graph_measures
from connectra.graphs.settings import MEASURES, resolve_graph_options

SIZE = 70  # more than one 64-bit word
NETWORKS = np.arange(SIZE) % 4


def simulate_edges(scan_count=1, size=SIZE):
    rng = np.random.default_rng(0)
    series = rng.normal(size=(scan_count, size, 40))
    series += 0.6 * rng.normal(size=(scan_count, 4, 40))[:, NETWORKS[:size]]
    return extract_lower_triangle(np.array(list(map(np.corrcoef, series)), np.float32))


def build_adjacency(edges, density):
    is_kept = np.zeros(len(edges))
    is_kept[np.argsort(-edges)[: int(density * len(edges) + 0.5)]] = 1
    return build_symmetric_matrix(is_kept, 0.0)


def compute_single(edges, density, networks=NETWORKS):
    result = compute_graph_measures(np.atleast_2d(edges), MEASURES, [density], networks)
    return {name: values[0] for name, values in result.items()}


def find_best_modularity(graph, run_count):
    runs = (nx.community.louvain_communities(graph, seed=seed) for seed in range(run_count))
    return max(nx.community.modularity(graph, communities) for communities in runs)


@pytest.mark.parametrize("density", [0.02, 0.06, 0.25])
def test_measures_equal_networkx(density):
    (edges,) = simulate_edges()
    adjacency = build_adjacency(edges, density)
    graph = nx.from_numpy_array(adjacency)
    assert density > 0.02 or nx.number_of_isolates(graph) > 0
    is_within = NETWORKS[:, None] == NETWORKS
    within, between = adjacency[is_within & ~np.eye(SIZE, dtype=bool)], adjacency[~is_within]
    expected = {
        "global_efficiency": [nx.global_efficiency(graph)],
        "local_efficiency": [nx.global_efficiency(graph.subgraph(graph[v]).copy()) for v in graph],
        "clustering": list(nx.clustering(graph).values()),
        "degree": [degree for _, degree in graph.degree],
        "betweenness": list(nx.betweenness_centrality(graph).values()),
        "segregation": [(within.mean() - between.mean()) / within.mean()],
    }
    actual = compute_single(edges, density)
    for name, values in expected.items():
        np.testing.assert_allclose(actual[name], values, atol=1e-12, err_msg=name)
    assert actual["modularity"] == pytest.approx(find_best_modularity(graph, 10), abs=0.01)


@pytest.mark.filterwarnings("ignore::RuntimeWarning")
@pytest.mark.parametrize("density", [0.02, 0.3])  # 0.3 of the 2,415 edges is 724.5
def test_participation_and_threshold_equal_bctpy(density):
    bct = pytest.importorskip("bct")
    (edges,) = simulate_edges()
    adjacency = bct.threshold_proportional(build_symmetric_matrix(edges, 0.0), density) > 0
    actual, expected = (
        compute_single(edges, density),
        bct.participation_coef(1.0 * adjacency, NETWORKS),
    )
    np.testing.assert_array_equal(actual["degree"], adjacency.sum(axis=0))
    np.testing.assert_allclose(actual["participation"], expected, atol=1e-12)


@pytest.mark.skipif(not (cohorts.SHARED / "abide").exists(), reason="ABIDE is absent")
def test_modularity_of_real_graphs_is_near_the_best_of_networkx():
    for path in sorted((cohorts.SHARED / "abide" / "series").iterdir())[:2]:
        series = np.load(path).astype(float)
        edges = extract_lower_triangle(np.corrcoef(series[:, series.std(axis=0) > 0].T))
        actual = compute_graph_measures(edges[None], ["modularity"], [0.1], NETWORKS)["modularity"]
        best = find_best_modularity(nx.from_numpy_array(build_adjacency(edges, 0.1)), 10)
        assert actual.item() == pytest.approx(best, abs=0.01)


def test_values_are_means_over_densities_and_independent_of_other_scans(monkeypatch):
    edges = simulate_edges(3)
    monkeypatch.setattr(measures, "iter_row_slices", lambda *_: [slice(0, 2), slice(2, 3)])
    together = compute_graph_measures(edges[::-1], MEASURES, [0.1, 0.2], NETWORKS, jobs=2)
    monkeypatch.undo()
    for row, scan in enumerate(edges[::-1]):
        sparse, dense = compute_single(scan, 0.1), compute_single(scan, 0.2)
        for name in MEASURES:
            np.testing.assert_array_equal(together[name][row], (sparse[name] + dense[name]) / 2)


def test_ties_at_the_cutoff_are_all_retained():
    edges = simulate_edges().round(1)
    cutoff = np.sort(edges[0])[-round(0.2 * edges.size)]
    expected = build_symmetric_matrix(edges[0] >= cutoff).sum(axis=0)
    assert expected.sum() / 2 > 0.2 * edges.size + 1
    np.testing.assert_array_equal(compute_single(edges, 0.2)["degree"], expected)


def test_edges_that_are_not_positive_are_never_retained():
    edges = simulate_edges().round(1)
    expected = build_symmetric_matrix(edges[0] > 0).sum(axis=0)
    np.testing.assert_array_equal(compute_single(edges, 0.9)["degree"], expected)
    assert not any(values.any() for values in compute_single(-np.abs(edges), 0.2).values())


def test_options_accept_lists_and_text():
    expected = {"graph_measures": "global_efficiency,degree", "densities": "0.1,0.2"}
    assert resolve_graph_options(["degree", "global_efficiency"], np.array([0.2, 0.1])) == expected
    assert resolve_graph_options("Degree, global-efficiency", "0.1, 0.2,0.2") == expected


@pytest.mark.parametrize(
    ("names", "densities", "message"),
    [
        ("degree,smallworld", None, "unknown name 'smallworld'"),
        ([], None, "is empty"),
        (None, "0.1", "Set `graph_measures`"),
        *(("all", value, "above 0 and below 1") for value in ("10,20", "0", "nan", "a", [], 1)),
    ],
)
def test_invalid_options_are_rejected(names, densities, message):
    with pytest.raises(InputError, match=message):
        resolve_graph_options(names, densities)
