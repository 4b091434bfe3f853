"""Each scan's graph measures: those of its binary graphs, averaged over the densities."""

from collections.abc import Callable, Sequence

import numpy as np

from connectra._utils.arrays import Rows, iter_row_slices
from connectra._utils.parallel import map_in_threads
from connectra.connectome.fisher import build_symmetric_matrix, count_regions
from connectra.exceptions import InputError
from connectra.graphs import bitsets
from connectra.graphs.modularity import compute_modularity


def count_retained_edges(edge_count: int, densities: Sequence[float]) -> np.ndarray:
    """Return the number of edges at each of `densities`. Halves are rounded up."""
    counts = np.floor(np.multiply(densities, edge_count) + 0.5 + 1e-9).astype(np.int64)
    if not counts.all():
        raise InputError(
            f"`densities` has {min(densities):g}, which retains none of the {edge_count:,} edges. "
            f"Specify densities of at least 1/{edge_count:,}.",
            "densities",
        )
    return counts


def build_graphs(edges: np.ndarray, densities: Sequence[float]) -> np.ndarray:
    """Return the bit sets of the largest `edges`, (n, M), with shape (n * densities, K, words).

    Edges that tie with the last retained one are retained too, so that the order of the regions
    has no effect. An edge that is not positive is never retained.
    """
    cutoffs = np.sort(edges, axis=1)[:, -count_retained_edges(edges.shape[1], densities)]
    cutoffs = np.maximum(cutoffs, np.finfo(edges.dtype).tiny)
    matrices = build_symmetric_matrix(edges, 0.0)
    graphs = bitsets.pack_bits(matrices[:, None] >= cutoffs[:, :, None, None])
    return graphs.reshape(-1, *graphs.shape[2:])


def _count_neighbors(graphs: np.ndarray) -> np.ndarray:
    return np.einsum("...w->...", np.bitwise_count(graphs), dtype=np.int64)


def _count_network_neighbors(graphs: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """Return each node's number of neighbours in each network, shape (networks, graphs, K)."""
    masks = bitsets.pack_bits(networks == np.arange(networks.max() + 1)[:, None])
    return np.array([_count_neighbors(graphs & mask) for mask in masks])


def _compute_participation(graphs: np.ndarray, networks: np.ndarray) -> np.ndarray:
    counts = _count_network_neighbors(graphs, networks)
    squared_degrees = counts.sum(axis=0) ** 2
    return (squared_degrees - (counts**2).sum(axis=0)) / np.maximum(squared_degrees, 1)


def _compute_segregation(graphs: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """Return 1 - density between networks / density within; 0 if no edge is within a network."""
    is_within = networks[:, None] == networks
    within = _count_neighbors(graphs & bitsets.pack_bits(is_within)).sum(axis=1)
    between = _count_neighbors(graphs).sum(axis=1) - within
    pair_ratio = (is_within.sum() - len(networks)) / max((~is_within).sum(), 1)
    return np.where(within > 0, 1 - pair_ratio * between / np.maximum(within, 1), 0)


# Each maps graphs and the regions' network indices to one value per graph or per node.
_FUNCTIONS: dict[str, Callable[[np.ndarray, np.ndarray], np.ndarray]] = {
    "global_efficiency": lambda graphs, _: bitsets.compute_global_efficiency(graphs),
    "local_efficiency": lambda graphs, _: bitsets.compute_local_efficiency(graphs),
    "clustering": lambda graphs, _: bitsets.compute_clustering(graphs),
    "modularity": lambda graphs, _: compute_modularity(graphs),
    "segregation": _compute_segregation,
    "degree": lambda graphs, _: _count_neighbors(graphs),
    "betweenness": lambda graphs, _: bitsets.compute_betweenness(graphs),
    "participation": _compute_participation,
}


def compute_graph_measures(
    edges: Rows,
    names: Sequence[str],
    densities: Sequence[float],
    networks: np.ndarray,
    jobs: int | None = 1,
) -> dict[str, np.ndarray]:
    """Compute the measures `names` of each scan, on `jobs` threads.

    Parameters
    ----------
    edges : Rows of shape (n_scans, n_edges)
        The connectomes, in edge order. Only their ranks within a scan and their signs matter.
    names : sequence of str
    densities : sequence of float
        The fractions of the edges to retain.
    networks : ndarray of shape (n_regions,)
        The index of each region's functional network, for segregation and participation.
    jobs : int, optional

    Returns
    -------
    dict of str to ndarray
        The mean over `densities`: (n_scans, n_regions) for a regional measure, else (n_scans, 1).
    """

    def compute_block(rows: slice) -> list[np.ndarray]:
        block = edges[rows]
        graphs = build_graphs(block, densities)
        shape = len(block), len(densities), -1
        return [_FUNCTIONS[name](graphs, networks).reshape(shape).mean(axis=1) for name in names]

    shape = len(edges), len(densities), count_regions(edges.shape[1]) ** 2
    blocks = map_in_threads(compute_block, iter_row_slices(shape, 2**21), jobs)
    return dict(zip(names, map(np.vstack, zip(*blocks, strict=True)), strict=True))
