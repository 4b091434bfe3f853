"""Unpenalised estimates, with confidence intervals robust to unequal variances and groups."""

from dataclasses import dataclass

import numpy as np
from scipy.special import stdtrit

from connectra._utils.arrays import release_pages
from connectra.inference.random_effects import RandomEffects
from connectra.inference.weighting import (
    MAX_LEVERAGE,
    Groups,
    compute_column_norms,
    compute_reciprocal,
    map_edge_blocks,
)


@dataclass(frozen=True)
class Estimates:
    """Least-squares estimates of some contrasts of the coefficients.

    Attributes
    ----------
    estimate, margin : ndarray of shape (contrasts, M)
        The estimate and the half-width of its 95% interval. The margin is NaN where one group has
        full leverage, because its variance cannot be estimated.
    residual_sd : ndarray of shape (M,)
        The standard deviation of the unweighted residuals.
    effective_group_count : ndarray of shape (contrasts,)
        The effective number of groups that determine each contrast's estimate.
    """

    estimate: np.ndarray
    margin: np.ndarray
    residual_sd: np.ndarray
    effective_group_count: np.ndarray


def fit_least_squares(
    edges: np.ndarray,
    random_effects: RandomEffects,
    design: np.ndarray,
    contrasts: np.ndarray,
    groups: Groups,
) -> Estimates:
    """Fit `edges` on a rotated `design` by generalised least squares, with a sandwich variance.

    `contrasts` has shape (c, p). Each group's squared contribution is scaled to be unbiased under
    `random_effects` (HC2 for ungrouped scans). The degrees of freedom are those of Bell and
    McCaffrey (2002). The variance remains consistent if `random_effects` is misspecified.
    """
    basis, triangle = np.linalg.qr(random_effects.whiten_rows(design))
    unwhitened_basis = np.linalg.solve(triangle.T, design.T).T
    influences = contrasts @ np.linalg.solve(triangle, basis.T)
    corrections = (_compute_small_sample_correction(row, basis, groups) for row in influences)
    inflation, dof, group_counts = zip(*corrections, strict=True)
    estimate, margin = np.empty((2, len(contrasts), edges.shape[1]))
    residual_sd = np.empty(edges.shape[1])

    def fit_block(block: slice) -> None:
        rotated = groups.rotate_rows((edges[:, block] - edges[0, block]).astype(np.float64))
        weighted = random_effects.whiten_rows(rotated)
        estimate[:, block], coef = influences @ weighted, basis.T @ weighted
        weighted -= basis @ coef
        for row, influence in enumerate(influences * inflation):
            contributions = groups.sum_by_group(influence[:, None] * weighted)
            margin[row, block] = compute_column_norms(contributions)
        if weighted is not rotated:
            weighted = rotated - unwhitened_basis @ coef
        residual_sd[block] = compute_column_norms(weighted) / np.sqrt(len(basis) - basis.shape[1])

    map_edge_blocks(fit_block, edges.shape)
    release_pages(edges)
    margin *= stdtrit(dof, 0.975)[:, None]
    return Estimates(estimate, margin, residual_sd, np.array(group_counts))


def _compute_small_sample_correction(
    influence: np.ndarray, basis: np.ndarray, groups: Groups
) -> tuple[np.ndarray, float, float]:
    """Return one contrast's row inflation factors, degrees of freedom and effective group count."""
    variances = groups.sum_by_group(influence[:, None] ** 2)[:, 0]
    fitted = groups.sum_by_group(influence[:, None] * basis)
    leverage = (fitted**2).sum(axis=1) * compute_reciprocal(variances, 1e-12 * variances.sum())
    inflation = np.sqrt(compute_reciprocal(1 - leverage, 1 - MAX_LEVERAGE))
    fitted *= inflation[:, None]
    # Satterthwaite: tr(C)^2 / tr(C^2), with C the covariance of the groups' contributions.
    off_diagonal = np.sum((fitted.T @ fitted) ** 2) - np.sum((fitted**2).sum(axis=1) ** 2)
    squared_trace, diagonal = variances.sum() ** 2, variances @ variances
    dof = squared_trace / (diagonal + off_diagonal) if inflation.all() else np.nan
    return inflation[groups.codes], dof, squared_trace / diagonal
