"""Functional networks: a partition of the regions, and the pair that each edge connects."""

from math import isqrt

import numpy as np
from scipy.cluster.hierarchy import fcluster, linkage

from connectra.connectome.edge_set import EdgeSet

MAX_COMMUNITY_COUNT = 7


def find_communities(correlation: np.ndarray) -> np.ndarray:
    """Partition the regions by Ward's clustering of their standardised series.

    Parameters
    ----------
    correlation : ndarray of shape (n_regions, n_regions)
        A mean correlation matrix. The distance between two regions is sqrt(2 - 2r).

    Returns
    -------
    ndarray of shape (n_regions,)
        Community indices from 0, by decreasing size. There are at most sqrt(n_regions) communities,
        and at most `MAX_COMMUNITY_COUNT`.
    """
    distances = np.sqrt(np.maximum(2 - 2 * correlation[np.triu_indices(len(correlation), 1)], 0))
    count = min(MAX_COMMUNITY_COUNT, isqrt(len(correlation)))
    labels = fcluster(linkage(distances, "ward"), count, "maxclust") - 1
    return np.argsort(np.argsort(-np.bincount(labels), kind="stable"))[labels]


def encode_network_pairs(
    labels: np.ndarray, edge_set: EdgeSet | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Assign each edge to the pair of functional networks that it connects.

    Parameters
    ----------
    labels : ndarray of shape (n_regions,)
        The index of each region's functional network.
    edge_set : EdgeSet, optional
        The edges to assign; by default all.

    Returns
    -------
    pairs : ndarray of shape (n_pairs, 2)
        The pairs that have an edge, with the smaller index first.
    codes : ndarray of shape (n_edges,)
        Each edge's row in `pairs`.
    """
    first, second = labels[(edge_set or EdgeSet(len(labels))).ends].astype(np.int64)
    keys = np.minimum(first, second) * len(labels) + np.maximum(first, second)
    pairs, codes = np.unique(keys, return_inverse=True)
    return np.column_stack(np.divmod(pairs, len(labels))), codes
