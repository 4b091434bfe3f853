"""Whitening of grouped scans under nested random intercepts and slopes that all edges share.

The scans have the covariance s (I + sum of Z D Z' over the groups of every level), with one D per
level. Z has the intercept and the columns that vary within the level's groups. If the slopes were
ignored, the groups with the longest follow-up would dominate the null fit, which shrinks their
residuals and makes sign flips anticonservative.
"""

from functools import reduce
from typing import Any

import numpy as np
from scipy import sparse

from connectra._utils.arrays import release_pages
from connectra.inference.basis import BasisFactory
from connectra.inference.variance_components import fit_covariance_roots, sum_products
from connectra.inference.weighting import (
    Groups,
    compute_column_norms,
    compute_reciprocal,
    map_edge_blocks,
)

_MAX_SLOPE_COUNT = 8  # the first columns, which include the tested ones
_GROUPS_PER_SLOPE = 4  # with fewer, D overfits and the tests are anticonservative
_SAMPLED_EDGE_RANGE, _SAMPLED_ENTRY_COUNT = (64, 512), 2**17


class RandomEffects:
    """The random effects of each level of `groups`, fitted to the residuals of `edges`.

    `edges`, (n, M), comes from `normalize_edges`, and `design` from `prepare_design`.

    Attributes
    ----------
    slopes : list of list of int
        For each level, the columns of `design` that have a random slope.
    variances : ndarray of shape (levels,)
        The mean variance that each level adds to a scan, relative to the residual variance.
    """

    def __init__(
        self, edges: np.ndarray, design: np.ndarray, groups: Groups, has_slopes: bool = True
    ) -> None:
        levels = groups.levels
        self.slopes: list[list[int]] = [[] for _ in levels]
        self.variances = np.zeros(len(levels))
        self._factors: list[sparse.sparray] = []  # each F is one step, x -> x - F F' x
        self._matrix: sparse.csr_array | None = None
        if not levels or not (residuals := _sample_residuals(edges, design)).any():
            return
        columns = groups.rotate_rows(design)  # the rotation is its own inverse
        if has_slopes:
            self.slopes = _select_slopes(columns, levels)
        z = np.linalg.qr(columns[:, [-1, *max(self.slopes, key=len)]])[0] * np.sqrt(len(design))
        widths = [1 + len(slopes) for slopes in self.slopes]
        roots = fit_covariance_roots(z, groups.rotate_rows(residuals), levels, widths)
        self.variances = np.square(roots).sum(axis=(1, 2))  # because Z'Z = n I
        for level, root, width in reversed(list(zip(levels, roots, widths, strict=True))):
            self._factors.append(_build_factor(z @ root[:, :width], level))
            z = _apply_factor(z, self._factors[-1])
        self._factors = [groups.normals.T, *self._factors, groups.normals.T]
        # The product has one entry per pair of scans in a group: fewer, if the groups are small.
        if groups.sizes.sum() <= 2 * sum(factor.nnz for factor in self._factors):
            self._matrix = reduce(_apply_factor, self._factors, sparse.eye_array(len(z))).tocsr()

    def whiten_rows(self, values: np.ndarray) -> np.ndarray:
        """Return W `values`, (n, k), where W'W is the inverse covariance of the rotated rows."""
        if self._matrix is not None:
            return self._matrix.astype(values.dtype, copy=False) @ values
        return reduce(_apply_factor, self._factors, values)

    def whiten_inplace(self, edges: np.ndarray) -> None:
        """Apply `whiten_rows` to `edges`, (n, M), in blocks."""

        def whiten_block(block: slice) -> None:
            edges[:, block] = self.whiten_rows(edges[:, block])

        if self._factors:
            map_edge_blocks(whiten_block, edges.shape)
            release_pages(edges)


def _sample_residuals(edges: np.ndarray, design: np.ndarray) -> np.ndarray:
    """Return the unit-norm least-squares residuals of evenly spaced edges that have any."""
    count = np.clip(_SAMPLED_ENTRY_COUNT // len(edges), *_SAMPLED_EDGE_RANGE)
    basis = BasisFactory(design).unweighted_basis
    residuals = edges[:, :: edges.shape[1] // count + 1].astype(np.float64)
    residuals -= basis @ (basis.T @ residuals)
    scales = compute_reciprocal(compute_column_norms(residuals), 1e-5)
    return (residuals * scales)[:, scales > 0]


def _select_slopes(columns: np.ndarray, levels: list[Groups]) -> list[list[int]]:
    """Return the `columns` that vary within each level. Each list is a prefix of the longest."""
    order: list[int] = []
    slopes = []
    for level in reversed(levels):
        deviations = compute_column_norms(level.rotate_rows(columns)[~level.is_mean])
        varying = np.flatnonzero(deviations > 1e-7 * compute_column_norms(columns))
        order = list(dict.fromkeys([*order, *varying.tolist()]))
        slopes.append(order[: min(_MAX_SLOPE_COUNT, level.count // _GROUPS_PER_SLOPE)])
    return slopes[::-1]


def _build_factor(loadings: np.ndarray, level: Groups) -> sparse.csr_array:
    """Return F with I - F F' = (I + A A')^(-1/2) in each group, whose `loadings` are A, (n, q)."""
    # With A'A = V diag(v) V', F = A V diag(scales).
    values, vectors = np.linalg.eigh(sum_products(loadings, loadings, level))
    scales = (1 + values + np.sqrt(1 + values)) ** -0.5
    entries = np.einsum("nq,nqr->nr", loadings, (vectors * scales[:, None])[level.codes])
    row_count, width = loadings.shape
    columns = level.codes[:, None] * width + np.arange(width)
    return sparse.csr_array(
        (entries.ravel(), (np.arange(row_count).repeat(width), columns.ravel()))
    )


def _apply_factor(values: Any, factor: sparse.sparray) -> Any:
    return values - factor @ (factor.T @ values)
