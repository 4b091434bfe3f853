"""The multivariate spike-and-slab lasso (Deshpande, Rockova and George 2019).

It estimates sparse coefficients and a sparse precision matrix Omega of the edges by following the
posterior mode while both spike rates increase. docs/regression.md states the model.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import ClassVar

import numpy as np

from connectra._utils.parallel import map_blocks
from connectra.connreg.problem import EdgeMatrix, iter_edge_tiles
from connectra.connreg.solvers.base import Precision, Solution, Solver
from connectra.connreg.solvers.blocks import (
    EdgePartition,
    get_max_block_size,
    partition_edges,
    screen_edge_pairs,
)
from connectra.connreg.solvers.mssl_kernels import (
    compress_precision,
    update_precision,
)
from connectra.connreg.solvers.mssl_screening import update_coefficients
from connectra.exceptions import ConvergenceError

PENALTY_COUNT = 10
# Indices of the spike rates of the coefficients and of Omega. Omega's index lags by two, so that
# the coefficients become sparse first.
_PATH = [(index, max(index - 2, 0)) for index in range(PENALTY_COUNT)] + [(-1, -1)]
_MAX_ITERATIONS_PER_PENALTY = 5
_PATH_TOLERANCE = 1e-3  # intermediate solutions are only warm starts
_REFIT_TOLERANCE = 1e-2
_REFIT_BLOCK_SIZE = 32
_MAX_UNSCREENED_EDGE_COUNT = 256  # 23 regions


@dataclass(frozen=True)
class MsslSolver(Solver):
    """mSSL with its settings.

    Attributes
    ----------
    standardize : bool
        Whether to divide each edge by its least-squares residual standard deviation.
    max_block_size : int, optional
        The maximum number of edges per block of Omega (default: `get_max_block_size`).
    max_exhaustive_edge_count : int
        With more edges, only the pairs of edges that share a region are screened for dependence.
    partition : EdgePartition, optional
        Fixed blocks of Omega, which replace the screen for dependent pairs.
    tolerance : float
        Convergence tolerance at the last spike rates. The earlier ones use at least 0.001.
    """

    standardize: bool = True
    max_block_size: int | None = None
    max_exhaustive_edge_count: int = 2**15  # 256 regions
    partition: EdgePartition | None = None
    tolerance: float = 1e-5
    is_joint: ClassVar[bool] = True

    def iter_chunk_slices(self, scan_count: int, edge_count: int) -> Iterator[slice]:
        """Yield one slice of all edges."""
        yield slice(edge_count)

    def list_block_batches(self) -> list[np.ndarray]:
        """Return the batches of `partition`, if there is one."""
        return list(self.partition.iter_block_batches()) if self.partition else []

    def estimate_memory(self, scan_count: int, edge_count: int) -> int:
        """Return the approximate bytes of the blocks of Omega. Refits do not screen the edges."""
        return 32 * edge_count * get_max_block_size(edge_count)

    def solve_edges(self, response: EdgeMatrix, groups: np.ndarray | None) -> Solution:
        """Fit all edges of `response` jointly; `groups` is unused."""
        return Solution(*fit_mssl(response, self))

    def build_refit_solver(self, precision: Precision | None) -> "MsslSolver":
        """Return a solver for refits, of which only the selected entries are used.

        It stops earlier, and reuses the screen of `precision`: each block contains a connected
        component of that estimate, and smaller components are merged along the screened pairs,
        without a limit on their size if `precision` is one block.
        """
        solver = replace(self, tolerance=_REFIT_TOLERANCE)
        if precision is None or precision.screened_pairs is None:
            return solver
        selected, edge_count = np.transpose(precision.to_sparse().nonzero()), len(precision.order)
        pairs = np.vstack([selected, precision.screened_pairs])
        is_single_block = edge_count <= (self.max_block_size or get_max_block_size(edge_count))
        is_unlimited = is_single_block | (np.arange(len(pairs)) < len(selected))
        max_sizes = np.where(is_unlimited, edge_count, _REFIT_BLOCK_SIZE)
        return replace(solver, partition=partition_edges(pairs, edge_count, max_sizes))


def fit_mssl(response: EdgeMatrix, solver: MsslSolver) -> tuple[np.ndarray, Precision]:
    """Return the coefficients of ``response.design.x``, shape (p, M), and Omega."""
    deviations = response.least_squares[1]
    scale = deviations if solver.standardize else np.ones_like(deviations)
    sample_size = response.design.dof + 1.0
    coef_spikes = _compute_coef_spikes(sample_size)
    precision_spikes = _compute_precision_spikes(sample_size, len(scale))
    partition, pairs = _find_partition(response, solver, scale, precision_spikes[0])
    order, bounds = partition
    gram, cross, factor = _compute_moments(response, scale, order)
    products = _compute_block_products(response, scale, partition)

    coef, coef_weight, precision_weight = np.zeros_like(cross), 0.5, 0.5
    precisions = _build_identity_blocks(bounds)
    covariances, states, solved_coef = precisions.copy(), np.ones((len(bounds) - 1, 3)), coef.copy()
    arrays = compress_precision(precisions, bounds)
    for coef_index, precision_index in _PATH:
        tolerance = solver.tolerance if coef_index == -1 else max(solver.tolerance, _PATH_TOLERANCE)
        for _ in range(_MAX_ITERATIONS_PER_PENALTY):
            previous, spike = coef.copy(), coef_spikes[coef_index]
            coef_weight, coef_converged = update_coefficients(
                coef, coef_weight, gram, cross, arrays, sample_size, spike, 10 * tolerance
            )
            precision_weight, change, precision_converged = update_precision(
                *(precisions, covariances, states, solved_coef, precision_weight),
                *(products, bounds, coef, cross - gram @ coef / 2),
                *(sample_size, 0.01 * sample_size, precision_spikes[precision_index], tolerance),
            )
            arrays = compress_precision(precisions, bounds)
            if change < 1e-2 and _has_settled(coef, previous, sample_size):
                break
    if not (coef_converged and precision_converged):
        raise ConvergenceError(
            "mSSL did not converge. Remove nearly collinear covariates or edges, "
            "or use the slope method."
        )
    return (coef * factor)[:, np.argsort(order)] * scale, Precision(order, scale, arrays, pairs)


def _has_settled(coef: np.ndarray, previous: np.ndarray, sample_size: float) -> bool:
    is_changed = coef != previous
    coef, previous = coef[is_changed], previous[is_changed]
    return bool((abs(coef - previous) <= (abs(previous) + sample_size**-0.5) / 100).all())


def fit_given_precision(
    response: EdgeMatrix, precision: Precision, penalty_count: int = PENALTY_COUNT
) -> np.ndarray:
    """Return the coefficients, (p, M), after `penalty_count` spike rates with Omega fixed.

    `precision` must come from a standardised fit.
    """
    scale, sample_size = response.least_squares[1], response.design.dof + 1.0
    gram, cross, factor = _compute_moments(response, scale, precision.order)
    # Numba would compile the kernel again for the read-only arrays that a cluster worker receives.
    arrays = tuple(np.require(array, requirements="W") for array in precision.arrays)
    coef, weight = np.zeros_like(cross), 0.5
    for spike in _compute_coef_spikes(sample_size)[:penalty_count]:
        weight, _ = update_coefficients(
            coef, weight, gram, cross, arrays, sample_size, spike, 10 * _REFIT_TOLERANCE
        )
    return (coef * factor)[:, np.argsort(precision.order)] * scale


def build_identity_precision(precision: Precision) -> Precision:
    """Return the identity matrix, the initial value of every fit, with the order of `precision`."""
    size = len(precision.order)
    return replace(precision, arrays=compress_precision(np.ones(size), np.arange(size + 1)))


def _build_identity_blocks(bounds: np.ndarray) -> np.ndarray:
    sizes, counts = np.unique(np.diff(bounds), return_counts=True)
    blocks = (
        np.tile(np.eye(size).ravel(), count) for size, count in zip(sizes, counts, strict=True)
    )
    return np.concatenate(list(blocks))


def _compute_coef_spikes(sample_size: float) -> np.ndarray:
    return np.linspace(10, sample_size, PENALTY_COUNT)


def _compute_precision_spikes(sample_size: float, edge_count: int) -> np.ndarray:
    """Return Omega's spike rates. The first, divided by n, is the threshold on covariances.

    The threshold is 0.1 when n is much larger than M. Otherwise it rises to the largest
    correlation expected from noise, so that Omega stays sparse.
    """
    noise = np.sqrt(4 * np.log(edge_count) / sample_size) * min(1, edge_count / sample_size)
    return sample_size * np.linspace(np.clip(noise, 0.1, 1), 1, PENALTY_COUNT)


def _compute_moments(
    response: EdgeMatrix, scale: np.ndarray, order: np.ndarray
) -> tuple[np.ndarray, np.ndarray, float]:
    """Return X'X, X'Y and the factor that scales X to squared column norms of dof + 1."""
    design = response.design
    factor = ((design.dof + 1) / len(design.x)) ** 0.5
    cross = factor * response.products[0] / scale
    return factor**2 * design.gram, np.ascontiguousarray(cross[:, order]), factor


def _find_partition(
    response: EdgeMatrix, solver: MsslSolver, scale: np.ndarray, first_spike: float
) -> tuple[EdgePartition, np.ndarray | None]:
    """Return the blocks of Omega, and the screened pairs if a screen was necessary."""
    edge_count = len(scale)
    max_block_size = solver.max_block_size or get_max_block_size(edge_count)
    single_block = EdgePartition(np.arange(edge_count), np.array([0, edge_count]))
    # A fit in one block does not use the screen, but its refits do, to avoid a cost of M^2 each.
    if solver.partition or edge_count <= (solver.max_block_size or _MAX_UNSCREENED_EDGE_COUNT):
        return solver.partition or single_block, None
    residuals = np.empty((edge_count, len(response.design.x)), np.float32)

    def fill_tile(tile: slice) -> None:
        fitted = response.design.x @ response.least_squares[0][:, tile]
        residuals[tile] = ((response.compute_values(tile) - fitted) / scale[tile]).T

    map_blocks(fill_tile, iter_edge_tiles(*residuals.T.shape), residuals.shape)
    # Inner products of the residuals are n times covariances, so the threshold is the spike rate.
    pairs = screen_edge_pairs(
        residuals, first_spike, edge_count <= solver.max_exhaustive_edge_count
    )
    if edge_count <= max_block_size:
        return single_block, pairs
    return partition_edges(pairs, edge_count, max_block_size), pairs


def _compute_block_products(
    response: EdgeMatrix, scale: np.ndarray, partition: EdgePartition
) -> np.ndarray:
    """Return the concatenated, flattened diagonal blocks of the scaled Y'Y."""
    batches = (
        response.compute_gram_blocks(edges) / (scale[edges, None] * scale[edges][:, None])
        for edges in partition.iter_block_batches()
    )
    return np.concatenate([batch.ravel() for batch in batches])
