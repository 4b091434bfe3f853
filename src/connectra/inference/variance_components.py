"""Maximum-likelihood covariances of nested random effects, pooled over many responses.

The likelihood and its gradient take one pass up the tree of groups and one pass down, on q x q
matrices, so their cost is linear in the scans at any depth.
"""

from itertools import pairwise

import numpy as np
from scipy import sparse
from scipy.optimize import minimize

from connectra.inference.weighting import Groups

# L-BFGS-B's first step has length 1, and a root of 0 is a stationary point. From a root of 1 the
# step would end there, so the initial root is below the step and not half of it.
_INITIAL_INTERCEPT_SD, _INITIAL_SLOPE_SD = 0.8, 0.3
_MIN_UNSHRUNK_RESPONSE_COUNT = 64
_MIN_RESIDUAL_FRACTION = 1e-6  # keeps the likelihood bounded if the random effects fit exactly
_MAX_ITERATIONS, _DEVIANCE_TOLERANCE = 60, 0.05


def fit_covariance_roots(
    z: np.ndarray, residuals: np.ndarray, levels: list[Groups], widths: list[int]
) -> np.ndarray:
    """Return a root R of each level's D = R R', relative to the residual variance; (levels, q, q).

    `z` has shape (n, q) and `residuals` (n, M). `levels` are nested, outermost first, and each has
    random effects on the first `widths` columns of `z`.
    """
    likelihood = _Likelihood(z, residuals, levels)
    indices = np.arange(z.shape[1])
    is_free = np.tri(len(indices), dtype=bool) & (indices < np.c_[widths])[:, :, None]
    roots = is_free * np.diag(np.where(indices, _INITIAL_SLOPE_SD, _INITIAL_INTERCEPT_SD))
    # A standard normal prior on the roots identifies slopes that two scans per group do not. Few
    # responses would fit their own noise, which makes tests anticonservative, so a second prior
    # then shrinks the roots towards a fixed model: intercepts with D = 1, and no slopes.
    is_intercept = np.nonzero(is_free)[1] == 0
    ratio = max(1, _MIN_UNSHRUNK_RESPONSE_COUNT / residuals.shape[1])
    precisions = np.where(is_intercept, ratio, ratio**2) - 1

    def compute_objective(parameters: np.ndarray) -> tuple[float, np.ndarray]:
        roots[is_free], deviations = parameters, parameters - is_intercept
        deviance, gradients = likelihood.compute_deviance(roots)
        gradient = 2 * ((gradients @ roots)[is_free] + parameters + precisions * deviations)
        penalty = parameters @ parameters + precisions @ deviations**2
        return (deviance + penalty) / residuals.size, gradient / residuals.size

    options = {"maxiter": _MAX_ITERATIONS, "ftol": _DEVIANCE_TOLERANCE / residuals.size}
    roots[is_free] = minimize(
        compute_objective, roots[is_free], jac=True, method="L-BFGS-B", options=options
    ).x
    return roots


def sum_products(z: np.ndarray, values: np.ndarray, groups: Groups) -> np.ndarray:
    """Return each group's Z' `values`, shape (groups, q, k)."""
    return np.stack([groups.sum_by_group(column[:, None] * values) for column in z.T], axis=1)


class _Likelihood:
    """The sufficient statistics of the innermost groups, and the parent of every inner group."""

    def __init__(self, z: np.ndarray, residuals: np.ndarray, levels: list[Groups]) -> None:
        self._shape, self._total = residuals.shape, np.vdot(residuals, residuals)
        self._moments = sum_products(z, np.hstack([z, residuals]), levels[-1])  # [Z'Z, Z'Y]
        self._parents = [np.zeros(levels[0].count, int)]  # the root of the tree has no effects
        for outer, inner in pairwise(levels):
            self._parents.append(outer.codes[np.unique(inner.codes, return_index=True)[1]])
        self._memberships = [
            sparse.csr_array((np.ones(len(codes)), (codes, np.arange(len(codes)))))
            for codes in self._parents
        ]

    def compute_deviance(self, roots: np.ndarray) -> tuple[float, np.ndarray]:
        """Return -2 log likelihood, profiled over the scale, and its gradient in each level's D."""
        (row_count, edge_count), width = self._shape, roots.shape[1]
        identity, moments, steps = np.eye(width), self._moments, []
        squares, log_determinant = self._total * (1 + _MIN_RESIDUAL_FRACTION), 0.0
        # Upwards: integrate out each level, which turns Z'[Z, Y] into Z' V^-1 [Z, Y].
        for root, membership in zip(roots[::-1], self._memberships[::-1], strict=True):
            grams, products = moments[..., :width], moments[..., width:]
            precisions = identity + root.T @ grams @ root
            gains = root @ np.linalg.inv(precisions) @ root.T
            log_determinant += np.linalg.slogdet(precisions)[1].sum()
            squares -= np.vdot(gains, products @ products.mT)
            moments = (identity - grams @ gains) @ moments
            steps.append((gains, moments))
            moments = (membership @ moments.reshape(len(moments), -1)).reshape(
                -1, *moments.shape[1:]
            )
        # Downwards: the posterior mean and covariance of the sum of a group's outer effects.
        means, covariances = np.zeros((1, width, edge_count)), np.zeros((1, width, width))
        gradients = np.empty_like(roots)
        for index, (gains, moments) in enumerate(reversed(steps)):
            means, covariances = means[self._parents[index]], covariances[self._parents[index]]
            grams, covariance = moments[..., :width], roots[index] @ roots[index].T
            scores = moments[..., width:] - grams @ means
            information = (grams - grams @ covariances @ grams).sum(axis=0)
            gradients[index] = information - row_count / squares * (scores @ scores.mT).sum(axis=0)
            transfer = identity - covariance @ grams
            means, covariances = (
                means + covariance @ scores,
                gains + transfer @ covariances @ transfer.mT,
            )
        deviance = log_determinant + row_count * np.log(squares / self._total)
        return edge_count * deviance, edge_count * gradients
