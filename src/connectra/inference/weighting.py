"""Row rotations and weights that make residuals uncorrelated and equally variable.

Sign flips are valid only for such rows.
"""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from connectra._utils.arrays import allocate_array, map_rows, release_pages
from connectra._utils.compilation import compile_kernel
from connectra._utils.parallel import map_blocks
from connectra.inference.basis import Basis, BasisFactory

_BLOCK_ENTRIES = 2**21
_PASS_COUNT = 3
_MAX_SAMPLED_EDGES = 2048
# Row variances are shrunk towards their mean with the weight of this many edges, which gives the
# weights of a Student t model. It matters only for connectomes of a few regions.
_PRIOR_EDGE_COUNT = 4
_MIN_EDGES_PER_ROW = 5  # with fewer, the covariance of a group's rows is mostly noise
_MIN_RESIDUAL_NORM = 1e-5  # a smaller residual of a unit-norm edge is float32 rounding error
_MAX_VARIANCE_RATIO = 1.15  # of the rows that dominate a test to all rows that enter it
MAX_LEVERAGE = 1 - 1e-6


def iter_edge_blocks(row_count: int, edge_count: int) -> Iterator[slice]:
    """Yield edge slices that limit a temporary array of `row_count` rows to a few megabytes."""
    step = max(64, _BLOCK_ENTRIES // row_count)
    return (slice(start, start + step) for start in range(0, edge_count, step))


def map_edge_blocks(function: Callable[[slice], Any], shape: tuple[int, ...]) -> list[Any]:
    """Return `function` of each slice of `iter_edge_blocks`. The calls may be concurrent."""
    return map_blocks(function, iter_edge_blocks(*shape), shape)


class Groups:
    """Groups of dependent scans. If `labels`, shape (n,), is None, each scan is its own group.

    `labels` of shape (n, levels) describes nested groups, outermost first, with labels that are
    unique within a column. The groups are then those of the first column.

    `rotate_rows` maps a group's rows to its scaled mean (in the group's first row) and orthonormal
    contrasts. The group's shared component then lies in one row, so row weights can whiten it for
    any intraclass correlation.

    Attributes
    ----------
    count : int
        The number of groups.
    codes, sizes, is_mean : ndarray of shape (n,)
        Each row's group index, its group's size, and whether it is the mean after rotation.
    normals : sparse array of shape (groups, n)
        N, of the rotation I - N'N.
    """

    def __init__(self, labels: np.ndarray | None, scan_count: int) -> None:
        rows = np.arange(scan_count)
        self._labels = np.reshape(rows if labels is None else labels, (scan_count, -1))
        _, first, self.codes, sizes = np.unique(
            self._labels[:, 0],
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        self.count = len(sizes)
        self.is_mean = rows == first[self.codes]
        self.sizes = sizes[self.codes]
        self._membership = sparse.csr_array((np.ones(scan_count, np.float32), (self.codes, rows)))
        # Normals of the Householder reflections that swap each first axis and constant vector.
        root = self.sizes**-0.5
        normals = (self.is_mean - root) / np.sqrt(np.where(self.sizes > 1, 1 - root, 1))
        self.normals = sparse.csr_array((normals, (self.codes, rows)))

    @cached_property
    def levels(self) -> list["Groups"]:
        """The groups of each level, outermost first, without repeats and single scans."""
        levels = (Groups(column, len(column)) for column in self._labels.T)
        return list({x.count: x for x in levels if x.count < len(self.codes)}.values())

    def rotate_rows(self, values: np.ndarray) -> np.ndarray:
        """Rotate `values`, shape (n, k). The map is orthogonal and preserves least squares."""
        if self.count == len(values):
            return values
        return values - self.normals.T @ (self.normals @ values)

    def sum_by_group(self, values: np.ndarray) -> np.ndarray:
        """Sum `values`, shape (n, k), within groups, giving shape (groups, k)."""
        return values if self.count == len(values) else self._membership @ values


def normalize_edges(edges: np.ndarray, groups: Groups, out: np.ndarray | None = None) -> np.ndarray:
    """Return `edges` centred, rotated and scaled to unit norm, as float32; constant edges are 0."""
    result = allocate_array(edges.shape) if out is None else out

    def normalize_block(block: slice) -> None:
        shifted = edges[:, block] - edges[0, block]  # exactly 0 on a constant edge
        centred = groups.rotate_rows(shifted - shifted.mean(axis=0))
        result[:, block] = centred * compute_reciprocal(compute_column_norms(centred))

    map_edge_blocks(normalize_block, edges.shape)
    release_pages(edges)
    release_pages(result)
    return result


def copy_edges(edges: np.ndarray) -> np.ndarray:
    """Return a copy of `edges` in memory, without making mapped `edges` resident."""
    return map_rows(np.asarray, edges, np.empty(edges.shape, edges.dtype))


def compute_precision_weighted_mean(edges: np.ndarray, labels: np.ndarray | None) -> np.ndarray:
    """Return the generalised least-squares mean, (M,), of `edges` with the group `labels`.

    Its error is uncorrelated with every contrast between scans, so it can choose what to test. The
    error of the plain mean correlates with the difference between a noisier and a quieter group.
    """
    groups = Groups(labels, len(edges))
    intercept = groups.rotate_rows(np.ones((len(edges), 1)))
    sample = normalize_edges(_sample_edges(edges), groups)
    precisions = equalize_row_variances(sample, BasisFactory(intercept))[0][:, None] ** 2
    weights = groups.rotate_rows(precisions * intercept)[:, 0]  # the rotation is its own inverse
    mean = (weights / weights.sum()).astype(edges.dtype) @ edges
    release_pages(edges)
    return mean


def compute_weighted_residuals(
    edges: np.ndarray, design: np.ndarray, columns: list[int], groups: Groups
) -> tuple[np.ndarray, Basis, np.ndarray]:
    """Fit the model without `columns`, on rows made uncorrelated and equally variable.

    `edges` comes from `normalize_edges` and `design` is rotated. Returns the weighted `columns`,
    (n, c), an orthonormal basis of the other weighted columns, (n, q), and the unit-norm
    residuals, (n, M).
    """
    residuals, factory = copy_edges(edges), BasisFactory(np.delete(design, columns, axis=1))
    weights, basis = equalize_row_variances(residuals, factory)
    tested = design[:, columns] * weights[:, None]
    if groups.count < len(edges):
        axes = _rotate_to_principal_axes(residuals, groups)
        weights, basis = equalize_row_variances(residuals, BasisFactory(axes @ basis))
        tested = (axes @ tested) * weights[:, None]
    return tested, basis, residuals


def compute_fixed_weight_residuals(
    edges: np.ndarray, design: np.ndarray, columns: list[int], weights: np.ndarray
) -> tuple[np.ndarray, Basis, np.ndarray]:
    """Return the same arrays as `compute_weighted_residuals` for given row `weights`, (n,)."""
    weighted_design = design * weights[:, None]
    factory = BasisFactory(np.delete(weighted_design, columns, axis=1))
    residuals = copy_edges(edges)
    _residualize_inplace(residuals, factory.unweighted_basis, weights.astype(np.float32)[:, None])
    _rescale_to_gls_residuals(residuals, factory)
    return weighted_design[:, columns], factory.unweighted_basis, residuals


def compute_leverage_weights(
    edges: np.ndarray, design: np.ndarray, columns: list[int]
) -> np.ndarray:
    """Return row weights, (n,), that are 1 unless the rows of high leverage are the noisier ones.

    That case, such as a small and noisy group, makes unweighted flips anticonservative. The rows'
    variances under the null model are then fitted as a line in the leverage on `columns`.
    """
    factory = BasisFactory(np.delete(design, columns, axis=1))
    variances = equalize_row_variances(_sample_edges(edges), factory)[0] ** -2
    nuisance, tested = factory.unweighted_basis, design[:, columns]
    leverage = (np.linalg.qr(tested - nuisance @ (nuisance.T @ tested))[0] ** 2).sum(axis=1)
    # For two groups, the roots give both the same total weight; the leverage favours the smaller.
    roots = np.sqrt(leverage)
    dominant, overall = (np.average(variances, weights=w) for w in (leverage, roots))
    if dominant <= _MAX_VARIANCE_RATIO * overall:
        return np.ones(len(edges))
    fitted = np.polyval(np.polyfit(leverage, variances, 1, w=np.sqrt(roots)), leverage)
    return np.maximum(fitted, variances.min()) ** -0.5


def _rescale_to_gls_residuals(residuals: np.ndarray, factory: BasisFactory) -> None:
    """Divide unit-norm `residuals` by their norm about the precision-weighted fit, in place.

    If the rows' variances differ, the error of the least-squares fit correlates with the scores.
    A large score then has a small residual norm, which makes the test anticonservative. The
    precisions come from the residuals of the null model, so they differ between hypotheses.
    """
    weights, weighted_basis = equalize_row_variances(_sample_edges(residuals), factory)
    projector = (weighted_basis * weights[:, None]).astype(np.float32)
    fitted_basis = weighted_basis / weights[:, None]
    gram = (fitted_basis.T @ fitted_basis).astype(np.float32)

    def rescale_block(block: slice) -> None:
        coef = projector.T @ residuals[:, block]
        residuals[:, block] /= np.sqrt(1 + np.einsum("qm,qm->m", coef, gram @ coef))

    map_edge_blocks(rescale_block, residuals.shape)


def _sample_edges(edges: np.ndarray) -> np.ndarray:
    return copy_edges(edges[:, :: edges.shape[1] // _MAX_SAMPLED_EDGES + 1])


def _rotate_to_principal_axes(residuals: np.ndarray, groups: Groups) -> sparse.csr_array:
    """Decorrelate each group's rows across the edges, in place; return that orthogonal (n, n) map.

    Means and contrasts remain correlated under individual slopes or when one condition is noisier,
    which the whitened statistics would mistake for an effect.
    """
    order = np.argsort(groups.codes, kind="stable")
    entries = []
    for size in np.unique(groups.sizes):
        rows = order[groups.sizes[order] == size].reshape(-1, size)
        if not 1 < size <= residuals.shape[1] / _MIN_EDGES_PER_ROW:
            rows, axes = rows.reshape(-1, 1), np.ones((rows.size, 1, 1))  # the identity
        else:
            blocks = list(iter_edge_blocks(rows.size, residuals.shape[1]))
            parts = (residuals[rows, block] for block in blocks)
            axes = np.linalg.eigh(sum((part @ part.mT).astype(float) for part in parts))[1].mT
            rotations = axes.astype(np.float32, order="C")
            for block in blocks:
                residuals[rows, block] = rotations @ residuals[rows, block]
        entries.append(np.broadcast_arrays(axes, rows[:, :, None], rows[:, None, :]))
    values, destination, source = (
        np.concatenate(part, axis=None) for part in zip(*entries, strict=True)
    )
    return sparse.csr_array((values, (destination, source)))


def equalize_row_variances(edges: np.ndarray, factory: BasisFactory) -> tuple[np.ndarray, Basis]:
    """Weight the rows so that their residual variances, pooled over edges, are equal.

    `edges` comes from `normalize_edges` and is overwritten with its weighted unit-norm residuals.
    The design of `factory` is rotated and includes the intercept. Returns the weights, shape (n,),
    and an orthonormal basis of the weighted design.
    """
    weights, basis = np.ones(len(edges)), factory.unweighted_basis
    squares = _residualize_inplace(edges, basis)
    data_weight = edges.shape[1] / (edges.shape[1] + _PRIOR_EDGE_COUNT)
    for _ in range(_PASS_COUNT):
        leverage = (basis**2).sum(axis=1)
        is_estimable = leverage < MAX_LEVERAGE
        variances = (
            squares[is_estimable] / (1 - leverage[is_estimable]) / weights[is_estimable] ** 2
        )
        if not variances.any():
            break
        previous, weights = weights, np.ones(len(edges))
        weights[is_estimable] = (
            data_weight * variances / variances.mean() + 1 - data_weight
        ) ** -0.5
        basis, scales = factory.compute_basis(weights), (weights / previous).astype(np.float32)
        squares = _residualize_inplace(edges, basis, scales[:, None])
    return weights, basis


def _residualize_inplace(
    edges: np.ndarray, basis: Basis, scales: np.ndarray | None = None
) -> np.ndarray:
    """Replace `edges` by its unit-norm residuals on `basis`; return the row sums of squares.

    The rows are first multiplied by `scales`, float32 of shape (n, 1).
    """
    scales = np.ones((len(edges), 1), np.float32) if scales is None else scales
    basis = basis.astype(np.float32)
    projector = (basis * scales).T

    def residualize_block(block: slice) -> np.ndarray:
        fitted = np.ascontiguousarray(basis @ (projector @ edges[:, block]))
        return _write_unit_residuals(edges, block.start, scales.ravel(), fitted)

    return np.array(map_edge_blocks(residualize_block, edges.shape), np.float64).sum(axis=0)


@compile_kernel
def _write_unit_residuals(
    edges: np.ndarray, start: int, scales: np.ndarray, fitted: np.ndarray
) -> np.ndarray:
    """Finish `_residualize_inplace` on the columns from `start`; `fitted` is overwritten."""
    factors, row_squares = np.zeros(fitted.shape[1], edges.dtype), np.empty(len(edges))
    for row in range(len(edges)):
        values, residuals, scale = edges[row, start:], fitted[row], scales[row]
        for k in range(len(factors)):
            residuals[k] = scale * values[k] - residuals[k]
            factors[k] += residuals[k] * residuals[k]
    for k in range(len(factors)):
        factors[k] = 1 / np.sqrt(factors[k]) if factors[k] > _MIN_RESIDUAL_NORM**2 else 0
    for row in range(len(edges)):
        values, residuals, total = edges[row, start:], fitted[row], np.float32(0)
        for k in range(len(factors)):
            values[k] = value = residuals[k] * factors[k]
            total += value * value
        row_squares[row] = total
    return row_squares


def compute_column_norms(values: np.ndarray) -> np.ndarray:
    """Return the Euclidean norm of each column."""
    return np.sqrt(np.einsum("ij,ij->j", values, values))


def compute_reciprocal(values: np.ndarray, floor: float = 0.0) -> np.ndarray:
    """Return 1 / `values`, and 0 where a value is at most `floor`."""
    return np.divide(1, values, out=np.zeros_like(values), where=values > floor)
