"""The regression problem that every solver receives, with the adjustment columns projected out."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import NamedTuple

import numpy as np

from connectra._utils.arrays import iter_row_slices
from connectra._utils.compilation import compile_kernel
from connectra._utils.parallel import map_blocks
from connectra.exceptions import InputError

MIN_RESIDUAL_DOF = 8  # with fewer, residual scales are so imprecise that noise is selected
_TILE_ENTRIES, _MIN_TILE_EDGE_COUNT = 2**16, 64


class ProjectedDesign:
    """Tested columns made orthogonal to the intercept and the adjustment columns.

    All edges have the same adjustment columns, so projecting them out equals fitting them without
    a penalty, for any dependence between edges.

    Parameters
    ----------
    tested : ndarray of shape (n, p)
    adjust : ndarray of shape (n, q), optional

    Attributes
    ----------
    x : ndarray of shape (n, p)
        The projected columns, divided by `scale`, shape (p,), to a norm of sqrt(n).
    basis : ndarray of shape (n, rank)
        Orthonormal basis of the intercept and `adjust`.
    dof : int
        n minus that rank.
    """

    def __init__(self, tested: np.ndarray, adjust: np.ndarray | None = None) -> None:
        row_count = len(tested)
        self.basis = np.full((row_count, 1), row_count**-0.5)
        if adjust is not None and adjust.shape[1]:
            centred = self.compute_residuals(adjust)
            vectors, values, _ = np.linalg.svd(centred / _compute_scales(centred, adjust), False)
            self.basis = np.column_stack([self.basis, vectors[:, values > 1e-7 * row_count**0.5]])
        residuals = self.compute_residuals(tested)
        self.scale = _compute_scales(residuals, tested)
        self.x = residuals / self.scale
        self.dof = row_count - self.basis.shape[1]

    def compute_residuals(self, values: np.ndarray) -> np.ndarray:
        """Return the residuals of `values`, (n, k), on the intercept and adjustment columns."""
        if self.basis.shape[1] == 1:
            return values - values.mean(axis=0)
        fitted = self.basis @ (self.basis.T @ values)
        return np.subtract(values, fitted, out=fitted)

    def project_edges(self, edges: np.ndarray) -> np.ndarray:
        """Return the residuals of `edges`, (n, M), in column-major order; float32 if they are."""
        residuals = np.empty(edges.shape, np.result_type(edges, np.float32), order="F")

        def project_tile(tile: slice) -> None:
            residuals[:, tile] = self.compute_residuals(np.asarray(edges[:, tile], float))

        map_blocks(project_tile, iter_edge_tiles(*edges.shape), edges.shape)
        return residuals

    @cached_property
    def gram(self) -> np.ndarray:
        """X'X, shape (p, p)."""
        return self.x.T @ self.x

    @cached_property
    def inverse_gram(self) -> np.ndarray:
        """The pseudo-inverse of X'X, shape (p, p)."""
        return np.linalg.pinv(self.gram, 1e-12, hermitian=True)


class SignFlip(NamedTuple):
    """The map from edges Y to ``Y * signs + shift @ effects``; shapes (n, 1), (n, p), (p, M)."""

    signs: np.ndarray
    shift: np.ndarray
    effects: np.ndarray


class EdgeMatrix:
    """The edges of one fit, resampled and sign-flipped lazily.

    Most solver steps need only their products with the design, which require no copy of them.

    Parameters
    ----------
    design : ProjectedDesign
        Has n rows.
    edges : ndarray of shape (n_scans, M)
        Centred edges. Column-major order, as from `ProjectedDesign.project_edges`, is fastest.
    rows : ndarray of shape (n,), optional
        Indices into `edges` (default: all). Repeats must have equal design rows, signs and shifts.
    flip : SignFlip, optional
        Applied to ``edges[rows]``.
    squares : ndarray of shape (M,), optional
        The `squares` of another response with the same `edges` and `rows`.
    """

    def __init__(
        self,
        design: ProjectedDesign,
        edges: np.ndarray,
        rows: np.ndarray | None = None,
        flip: SignFlip | None = None,
        squares: np.ndarray | None = None,
    ) -> None:
        self.design, self._edges, self._flip = design, edges, flip
        self._rows = np.arange(len(edges)) if rows is None else rows
        self._counts = np.bincount(self._rows, minlength=len(edges)).astype(float)
        self._squares = squares
        self._factor_products: np.ndarray | None = None
        self._grams: dict[int, np.ndarray] = {}  # by the first edge of a batch

    @cached_property
    def squares(self) -> np.ndarray:
        """The column sums of squares of ``edges[rows]``, shape (M,)."""
        if self._squares is not None:
            return self._squares
        edges, counts = self._edges.T, self._counts.astype(self._edges.dtype)
        tiles = iter_row_slices(edges.shape, _TILE_ENTRIES)
        return np.concatenate([edges[tile] ** 2 @ counts for tile in tiles], dtype=np.float64)

    def share_products(
        self, others: Sequence["EdgeMatrix"] = (), batches: Sequence[np.ndarray] = ()
    ) -> None:
        """Multiply the edges once for this response and `others` of the same `edges` and `rows`.

        `batches`, if any, partition the edges. The same pass prepares their `compute_gram_blocks`.
        """
        responses = [self, *others]
        factors = [response._build_factors() for response in responses]
        stacked = np.hstack(factors, dtype=self._edges.dtype)
        products = self._multiply_batches(stacked, batches) if batches else self._edges.T @ stacked
        boundaries = np.cumsum([part.shape[1] for part in factors[:-1]], dtype=int)
        for response, part in zip(responses, np.split(products.T, boundaries), strict=True):
            response._factor_products = part
            response._squares = self.squares

    def compute_values(self, columns: slice = slice(None)) -> np.ndarray:
        """Return a new array of the residualised edges in `columns`, shape (n, columns)."""
        values = np.ascontiguousarray(self._edges[self._rows, columns], np.float64)
        if self._flip:
            values = values * self._flip.signs + self._flip.shift @ self._flip.effects[:, columns]
        return self.design.compute_residuals(values)

    def compute_gram_blocks(self, columns: np.ndarray) -> np.ndarray:
        """Return Y'Y, (blocks, size, size), within each row of `columns`. Requires no `flip`."""
        if columns.shape[1] == 1:
            return self.products[1][columns, None]
        if (gram := self._grams.pop(columns[0, 0], None)) is None:
            weighted = _gather_weighted(self._edges.T, columns.ravel(), *self._row_weights)
            gram = _compute_grams(weighted, columns.shape)
        projected = self._cross_products[2].T[columns]
        return gram - projected @ projected.mT

    @cached_property
    def _row_weights(self) -> tuple[np.ndarray, np.ndarray]:
        """The distinct `rows`, and the square roots of their counts."""
        rows = np.flatnonzero(self._counts).astype(np.uint32)
        return rows, np.sqrt(self._counts[rows], dtype=self._edges.dtype)

    def _multiply_batches(self, factors: np.ndarray, batches: Sequence[np.ndarray]) -> np.ndarray:
        """Return ``edges.T @ factors`` from the distinct rows; store the squares and the Grams."""
        edges, (rows, weights) = self._edges.T, self._row_weights
        factors = factors[rows] / weights[:, None]
        products = np.empty((len(edges), factors.shape[1]), edges.dtype)
        self._squares = np.empty(len(edges))
        for batch in batches:
            weighted = _gather_weighted(edges, batch.ravel(), rows, weights)
            products[batch.ravel()] = weighted @ factors
            self._squares[batch.ravel()] = np.vecdot(weighted, weighted)
            if batch.shape[1] > 1:
                self._grams[batch[0, 0]] = _compute_grams(weighted, batch.shape)
        return products

    @cached_property
    def _shift(self) -> np.ndarray:
        return (
            self.design.compute_residuals(self._flip.shift) if self._flip else self.design.x[:, :0]
        )

    def _build_factors(self) -> np.ndarray:
        """Return the tested columns, the shift and the basis, as weights of the rows of `edges`."""
        factors = np.hstack([self.design.x, self._shift, self.design.basis])
        weighted = np.zeros((len(self._edges), factors.shape[1]))
        signs = self._flip.signs if self._flip else 1.0
        weighted[self._rows] = factors * signs * self._counts[self._rows, None]
        return weighted

    @cached_property
    def _cross_products(self) -> list[np.ndarray]:
        """Products of the signed edges with the tested columns, the shift and the basis."""
        if self._factor_products is None:
            self.share_products()
        assert self._factor_products is not None
        boundaries = np.cumsum([self.design.x.shape[1], self._shift.shape[1]])
        return np.split(self._factor_products, boundaries)

    @cached_property
    def products(self) -> tuple[np.ndarray, np.ndarray]:
        """X'Y, shape (p, M), and diag(Y'Y), shape (M,), of the residualised edges Y."""
        cross, shift_cross, basis_cross = self._cross_products
        cross = np.ascontiguousarray(cross, np.float64)
        squares = self.squares - np.einsum("qm,qm->m", basis_cross, basis_cross)
        if not self._flip:
            return cross, squares
        shift, effects = self._shift, self._flip.effects
        squares += (effects * (2 * shift_cross + shift.T @ shift @ effects)).sum(axis=0)
        return cross + self.design.x.T @ shift @ effects, squares

    @cached_property
    def least_squares(self) -> tuple[np.ndarray, np.ndarray]:
        """Least-squares coefficients, (p, M), and residual standard deviations, (M,)."""
        cross, squares = self.products
        coef = self.design.inverse_gram @ cross
        residual_squares = np.maximum(squares - (coef * cross).sum(axis=0), 1e-12 * squares)
        return coef, np.sqrt(np.maximum(residual_squares, 1e-24) / (self.design.dof - len(coef)))


def _compute_grams(weighted: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """Return the Gram matrices of the rows of `weighted`, in batches of `shape`, (blocks, size)."""
    blocks = weighted.reshape(*shape, -1)
    return blocks @ blocks.mT


@compile_kernel
def _gather_weighted(
    edges: np.ndarray, columns: np.ndarray, rows: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return ``edges[columns][:, rows] * weights`` in one pass; `edges` has shape (M, n)."""
    result = np.empty((len(columns), len(rows)), edges.dtype)
    for index in range(len(columns)):
        source, target = edges[columns[index]], result[index]
        for k in range(len(rows)):
            target[k] = source[rows[k]] * weights[k]
    return result


def check_sample_size(scan_count: int, column_count: int) -> None:
    """Raise `InputError` if the design leaves under `MIN_RESIDUAL_DOF` degrees of freedom."""
    if scan_count < (required := column_count + 1 + MIN_RESIDUAL_DOF):
        raise InputError(
            f"The design has {column_count} columns, more than {scan_count} scans can support: "
            f"it needs at least {required} scans. Use fewer terms or levels."
        )


def iter_edge_tiles(scan_count: int, edge_count: int) -> Iterator[slice]:
    """Yield slices of the edges whose temporary arrays fit in the processor's cache."""
    step = max(_MIN_TILE_EDGE_COUNT, _TILE_ENTRIES // scan_count)
    return (slice(start, start + step) for start in range(0, edge_count, step))


def _compute_scales(residuals: np.ndarray, original: np.ndarray) -> np.ndarray:
    """Return the column root mean squares; infinity for a constant column, which zeroes it."""
    scales = np.sqrt((residuals**2).mean(axis=0))
    return np.where(scales > 1e-12 * np.abs(original).max(axis=0, initial=0), scales, np.inf)
