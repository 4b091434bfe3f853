"""The atlas as figures use it: regions in display order, with networks and coordinates."""

import numpy as np
import pandas as pd

# The bounding box of the MNI template in millimetres; outside it a glass brain would mislead.
MNI_MINIMUM, MNI_MAXIMUM = (-90, -126, -72), (90, 90, 108)


class Regions:
    """The regions of an atlas table in display order, which groups them by functional network.

    Parameters
    ----------
    atlas : pandas.DataFrame
    members : dict of str to list of str, optional
        The regions of each functional network, in display order, instead of those in `atlas`.
    seeds : list of str, optional
        The regions whose edges were tested, if not all were.

    Attributes
    ----------
    names : pandas.Index of shape (K,)
    networks : list of str
        The functional networks; empty unless there is more than one.
    network_codes : ndarray of shape (K,)
        Each region's index in `networks`.
    seeds : ndarray or None
        The display indices of `seeds`.
    coordinates : ndarray of shape (K, 3)
        Millimetres; NaN where unknown.
    in_mni : bool
        Whether the coordinates can be drawn on a glass brain.
    """

    def __init__(
        self,
        atlas: pd.DataFrame,
        members: dict[str, list[str]] | None = None,
        seeds: list[str] | None = None,
    ) -> None:
        codes, networks = pd.factorize(atlas["network"].astype(object).fillna("Unassigned"))
        if members:
            indices = {name: i for i, names in enumerate(members.values()) for name in names}
            codes, networks = atlas["region"].map(indices).to_numpy(int), pd.Index(members)
        self._order = np.argsort(codes, kind="stable")
        self.names = pd.Index(atlas["region"])[self._order]
        self.network_codes = codes[self._order]
        self.seeds = np.flatnonzero(self.names.isin(seeds)) if seeds else None
        self.networks = [str(name) for name in networks] if len(networks) > 1 else []
        self.coordinates = atlas[["x", "y", "z"]].to_numpy(dtype=float)[self._order]
        inside = (self.coordinates >= MNI_MINIMUM) & (self.coordinates <= MNI_MAXIMUM)
        # Voxel indices can fit in the box too, but none of them is negative.
        self.in_mni = bool(inside.all() and (self.coordinates < 0).any())

    def __len__(self) -> int:
        return len(self.names)

    def describe_omissions(self) -> list[str]:
        """Return a paragraph on what the atlas lacks for the figures, or an empty list."""
        sentences = []
        if self.names.str.isdecimal().all():
            sentences.append("The regions have no names, so they appear by number.")
        if np.isnan(self.coordinates).any():
            sentences.append("For brain views, set the regions option to an image or coordinates.")
        elif not self.in_mni:
            sentences.append("No brain is drawn, as the coordinates are not MNI millimetres.")
        return [" ".join(sentences)] if sentences else []

    def get_endpoints(
        self, edges: pd.DataFrame, columns: tuple[str, ...] = ("region_a", "region_b")
    ) -> np.ndarray:
        """Return the display indices of the regions in `columns`, shape (n_edges, n_columns)."""
        return np.column_stack([self.names.get_indexer(edges[column]) for column in columns])

    def build_matrix(self, edges: pd.DataFrame, column: str) -> np.ndarray:
        """Convert a column of `edges` to a symmetric (K, K) matrix that is NaN elsewhere."""
        matrix = np.full((len(self), len(self)), np.nan)
        rows, columns = self.get_endpoints(edges).T
        matrix[rows, columns] = matrix[columns, rows] = edges[column].to_numpy(dtype=float)
        return matrix

    def reorder_matrix(self, matrix: np.ndarray) -> np.ndarray:
        """Convert a (K, K) matrix from atlas order to display order, with a NaN diagonal."""
        return np.where(np.eye(len(self)), np.nan, matrix[np.ix_(self._order, self._order)])


def compute_block_means(matrix: np.ndarray, codes: np.ndarray) -> np.ndarray:
    """Average each block of a square matrix whose rows have the sorted `codes`, skipping NaN."""
    starts = np.unique(codes, return_index=True)[1]
    stacked = np.array([np.nan_to_num(matrix), np.isfinite(matrix)])
    sums, counts = np.add.reduceat(np.add.reduceat(stacked, starts, axis=1), starts, axis=2)
    with np.errstate(invalid="ignore"):
        return sums / counts
