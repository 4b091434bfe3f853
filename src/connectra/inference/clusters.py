"""Statistics of connected sets of edges: NBS (Zalesky et al. 2010) and TFCE (Baggio et al. 2018).

Edges are connected if they share a region and have the same sign.
"""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from connectra._utils.compilation import compile_kernel
from connectra._utils.union_find import find_root
from connectra.connectome.edge_set import EdgeSet
from connectra.inference.hypotheses import ScoreScale
from connectra.inference.scores import ScoreTile
from connectra.inference.statistics import Statistic

EXTENT_EXPONENT, HEIGHT_EXPONENT = 0.5, 2  # of TFCE, as in Smith and Nichols (2009)


class Components(NamedTuple):
    """The connected components of the edges past a threshold. Each array has one entry per edge.

    Attributes
    ----------
    edges : ndarray
        The indices of the edges, by decreasing |t|.
    labels : ndarray
        Equal for the edges of one component.
    extents : ndarray
        The number of edges in the component.
    enhanced : ndarray
        The integral of extent(h)^E h^H over the heights h from the threshold to the edge's |t|,
        where extent(h) counts the edges of its component at the threshold h.
    """

    edges: np.ndarray
    labels: np.ndarray
    extents: np.ndarray
    enhanced: np.ndarray


def find_components(
    edges: np.ndarray, t: np.ndarray, edge_set: EdgeSet, threshold: float
) -> Components:
    """Find the components of `edges`, indices in `edge_set` whose `t` is past `threshold`."""
    order = np.argsort(-np.abs(t))
    edges, t = edges[order], t[order].astype(np.float64)
    return Components(edges, *_merge_edges(edges, t, *edge_set.ends, threshold))


@dataclass(frozen=True, kw_only=True)
class ClusterStatistic(Statistic):
    """The maximum over edges of a function of their components past the t `threshold`."""

    default_threshold: ClassVar[float]
    responses: range
    edge_set: EdgeSet
    threshold: float
    scale: ScoreScale

    @abstractmethod
    def get_edge_values(self, components: Components) -> np.ndarray:
        """Return the statistic of each edge of `components`."""

    def label_clusters(self, scores: np.ndarray, is_significant: np.ndarray) -> Components:
        """Return the components to report; by default all whose `scores` pass the threshold."""
        return self.threshold_scores(scores)

    def threshold_scores(self, scores: np.ndarray) -> Components:
        """Return the components of the edges whose `scores`, shape (M,), are past the threshold."""
        edges = np.flatnonzero(np.abs(scores) > self.scale.convert_to_score(self.threshold))
        t = self.scale.convert_to_t(scores[edges])
        return find_components(edges, t, self.edge_set, self.threshold)

    def create_accumulator(self, flip_count: int) -> np.ndarray:
        """Return a buffer for the scores of all edges."""
        return np.empty((flip_count, len(self.responses)), np.float32)

    def add_tile(self, accumulator: np.ndarray, tile: ScoreTile) -> None:
        """Copy the scores of `tile`."""
        accumulator[:, tile.edges] = tile.combine_columns()

    def finalize_accumulator(self, accumulator: np.ndarray) -> np.ndarray:
        """Return the maximum of each flip."""
        values = (self.get_edge_values(self.threshold_scores(scores)) for scores in accumulator)
        return np.array([flip_values.max(initial=0) for flip_values in values], np.float64)


class ClusterExtent(ClusterStatistic):
    """The network-based statistic: the number of edges in a component."""

    default_threshold = 3.1

    def get_edge_values(self, components: Components) -> np.ndarray:
        """Return the extent of each edge's component."""
        return components.extents


class ClusterEnhancement(ClusterStatistic):
    """Threshold-free cluster enhancement. `threshold` is the lower limit of its integral."""

    default_threshold = 1.65

    def get_edge_values(self, components: Components) -> np.ndarray:
        """Return each edge's integral."""
        return components.enhanced

    def label_clusters(self, scores: np.ndarray, is_significant: np.ndarray) -> Components:
        """Return the components of the significant edges."""
        return self.threshold_scores(np.where(is_significant, scores, 0))


CLUSTER_STATISTICS: dict[str, type[ClusterStatistic]] = {
    "nbs": ClusterExtent,
    "tfce": ClusterEnhancement,
}


@compile_kernel
def _merge_edges(
    edges: np.ndarray, t: np.ndarray, rows: np.ndarray, columns: np.ndarray, threshold: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Add `edges`, sorted by decreasing |t|, to a union-find forest with one node set per sign.

    A component keeps its extent from the height of one edge down to that of its successor, the
    next edge to join it. So an edge's integral is that interval's plus its successor's integral.
    """
    region_count, count = rows[-1] + 1, len(edges)
    parents = np.arange(2 * region_count)
    last_edges, sizes = np.full(2 * region_count, count), np.zeros(2 * region_count, np.int64)
    successors, extents = np.full(count + 1, count), np.empty(count, np.int64)
    for index in range(count):
        offset = region_count if t[index] < 0 else 0
        root = find_root(parents, offset + rows[edges[index]])
        other = find_root(parents, offset + columns[edges[index]])
        successors[last_edges[root]] = successors[last_edges[other]] = index
        if root != other:
            if sizes[root] < sizes[other]:
                root, other = other, root
            parents[other] = root
            sizes[root] += sizes[other]
        sizes[root] += 1
        last_edges[root], extents[index] = index, sizes[root]

    power = HEIGHT_EXPONENT + 1
    labels, enhanced = np.arange(count), np.zeros(count + 1)
    for index in range(count - 1, -1, -1):
        successor = successors[index]
        lower = threshold if successor == count else abs(t[successor])
        interval = (abs(t[index]) ** power - lower**power) / power
        enhanced[index] = enhanced[successor] + extents[index] ** EXTENT_EXPONENT * interval
        if successor < count:
            labels[index], extents[index] = labels[successor], extents[successor]
    return labels, extents, enhanced[:count]
