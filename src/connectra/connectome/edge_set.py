"""The edges that an analysis tests: all of them, or those of some seed regions."""

from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from connectra._utils.arrays import allocate_array, map_rows


@dataclass(frozen=True)
class EdgeSet:
    """The edges among `region_count` regions that have an end in `seeds`, in edge order.

    `seeds` contains region indices; None selects all edges. Every region has an edge in the set.
    """

    region_count: int
    seeds: tuple[int, ...] | None = None

    def __len__(self) -> int:
        return len(self.indices)

    @property
    def indices(self) -> np.ndarray:
        """The index of each edge among all edges of the connectome."""
        return _locate_edges(self)[0]

    @property
    def ends(self) -> np.ndarray:
        """The later and the earlier region of each edge, shape (2, edges)."""
        return _locate_edges(self)[1]

    @property
    def total_count(self) -> int:
        """The number of edges of the connectome."""
        return self.region_count * (self.region_count - 1) // 2

    @property
    def is_complete(self) -> bool:
        """Whether the set contains every edge."""
        return len(self) == self.total_count

    def select_columns(self, values: np.ndarray) -> np.ndarray:
        """Return the set's columns of `values`, (n, `total_count`); `values` if it is complete."""
        if self.is_complete:
            return values
        selected = allocate_array((len(values), len(self)), values.dtype)
        return map_rows(lambda rows: rows.take(self.indices, axis=1), values, selected)

    def expand_columns(self, values: np.ndarray) -> np.ndarray:
        """Return `values`, (n, edges), with a column of zeros for each edge outside the set."""
        expanded = np.zeros((len(values), self.total_count), values.dtype)
        expanded[:, self.indices] = values
        return expanded


@lru_cache(maxsize=4)
def _locate_edges(edge_set: EdgeSet) -> tuple[np.ndarray, np.ndarray]:
    ends = np.array(np.tril_indices(edge_set.region_count, -1), np.int32)
    if edge_set.seeds is None:
        return np.arange(ends.shape[1]), ends
    indices = np.flatnonzero(np.isin(ends, edge_set.seeds).any(axis=0))
    return indices, ends.take(indices, axis=1)
