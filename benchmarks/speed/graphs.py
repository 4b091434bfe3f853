"""Graph measures at five densities, beside bctpy, rustworkx and SciPy.

`python -m benchmarks.speed.graphs` prints ratios of CPU time, which suit a shared machine.
"""

from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from time import process_time

import bct
import numpy as np
import rustworkx
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from threadpoolctl import threadpool_limits

from benchmarks.harness import Case
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle
from connectra.graphs.measures import compute_graph_measures
from connectra.graphs.settings import DEFAULT_DENSITIES, MEASURES

SCAN_COUNT, PEER_SCAN_COUNT, NETWORK_COUNT, VOLUME_COUNT = 4, 1, 7, 150


def simulate_edges(networks: np.ndarray) -> np.ndarray:
    """Return correlations with a global signal, modules and hubs, shape (scans, edges)."""
    rng = np.random.default_rng(0)
    loadings = np.eye(NETWORK_COUNT)[networks] + rng.normal(0.2, 0.3, (len(networks), 1))
    loadings += rng.normal(0, 0.3, loadings.shape)
    series = loadings @ rng.normal(size=(SCAN_COUNT, NETWORK_COUNT, VOLUME_COUNT))
    series += rng.normal(0, 1.5, series.shape)
    return extract_lower_triangle(np.array(list(map(np.corrcoef, series)), np.float32))


def run_bctpy(adjacency: np.ndarray, networks: np.ndarray) -> None:
    """Compute seven measures, with one run of Louvain's method. bctpy has no segregation."""
    bct.efficiency_bin(adjacency), bct.efficiency_bin(adjacency, local=True)
    bct.clustering_coef_bu(adjacency), bct.community_louvain(adjacency, seed=0)
    bct.degrees_und(adjacency), bct.betweenness_bin(adjacency)
    with np.errstate(all="ignore"):
        bct.participation_coef(adjacency, networks + 1)


def average_inverse(distances: np.ndarray) -> float:
    return np.sum(1 / distances[distances > 0]) / max(distances.size - len(distances), 1)


def compute_rustworkx_efficiency(graph: rustworkx.PyGraph) -> float:
    return average_inverse(rustworkx.distance_matrix(graph))


def compute_scipy_efficiency(graph: sparse.csr_array) -> float:
    return average_inverse(shortest_path(graph, unweighted=True)) if graph.nnz else 0.0


# By measure and library, a function of that library's graph, whose construction is not timed.
PEERS: dict[tuple[str, str], Callable] = {
    ("global_efficiency", "rustworkx"): compute_rustworkx_efficiency,
    ("global_efficiency", "SciPy"): compute_scipy_efficiency,
    ("local_efficiency", "rustworkx"): lambda graph: [
        compute_rustworkx_efficiency(graph.subgraph(list(graph.neighbors(node))))
        for node in graph.node_indices()
    ],
    ("local_efficiency", "SciPy"): lambda graph: [
        compute_scipy_efficiency(graph[nodes][:, nodes])
        for nodes in np.split(graph.indices, graph.indptr[1:-1])
    ],
    ("clustering", "rustworkx"): rustworkx.transitivity,  # the same triangles, as one ratio
    ("clustering", "SciPy"): lambda graph: (graph @ graph).multiply(graph).sum(axis=1),
    ("betweenness", "rustworkx"): rustworkx.betweenness_centrality,
}
CONVERTERS = {"rustworkx": rustworkx.PyGraph.from_adjacency_matrix, "SciPy": sparse.csr_array}


def apply_to_each(function: Callable, graphs: list) -> list:
    return [function(graph) for graph in graphs]


def iter_cases(work_directory: Path | None = None) -> Iterator[Case]:
    for size in (116, 400):
        networks = np.arange(size) * NETWORK_COUNT // size
        edges = simulate_edges(networks)
        adjacencies = [
            (bct.threshold_proportional(matrix, density) > 0).astype(float)
            for matrix in build_symmetric_matrix(edges[:PEER_SCAN_COUNT].astype(float), 0.0)
            for density in DEFAULT_DENSITIES
        ]
        compute = partial(
            compute_graph_measures, edges, densities=DEFAULT_DENSITIES, networks=networks
        )
        label, scale = f"{SCAN_COUNT} x {size} regions", SCAN_COUNT / PEER_SCAN_COUNT
        peer = partial(apply_to_each, partial(run_bctpy, networks=networks), adjacencies)
        yield Case("all measures", label, partial(compute, MEASURES), "bctpy", peer, None, scale)
        for (name, library), function in PEERS.items():
            peer = partial(apply_to_each, function, apply_to_each(CONVERTERS[library], adjacencies))
            yield Case(f"`{name}`", label, partial(compute, [name]), library, peer, None, scale)


def measure_cpu_seconds(call: Callable[[], object]) -> float:
    """Return the minimum CPU time of up to five calls; a call of over 2 s is not repeated."""
    seconds: list[float] = []
    while len(seconds) < 5 and sum(seconds) < 2:
        start_time = process_time()
        call()
        seconds.append(process_time() - start_time)
    return min(seconds)


if __name__ == "__main__":
    print("| measure | input | CPU time | peer | its CPU time | ratio |\n|---|---|--:|---|--:|--:|")
    with threadpool_limits(1):
        for case in iter_cases():
            case.call()  # compiles
            own, other = map(measure_cpu_seconds, (case.call, case.peer))
            other *= case.peer_scale
            times = f"{1000 * own:,.1f} ms | {case.peer_name} | {1000 * other:,.0f} ms"
            print(f"| {case.feature} | {case.size} | {times} | {other / own:.1f} |", flush=True)
