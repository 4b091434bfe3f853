"""Whitening of grouped scans under random intercepts and slopes that all edges share.

The rows of group g have the covariance s (I + Z D Z'), where Z has the intercept and the columns
that vary within groups. If the slopes were ignored, the groups with the longest follow-up would
dominate the null fit, which shrinks their residuals and makes sign flips anticonservative.
"""

import numpy as np
from scipy import sparse

from connectra._utils.arrays import release_pages
from connectra._utils.parallel import map_blocks
from connectra.inference.basis import BasisFactory
from connectra.inference.weighting import (
    Groups,
    compute_column_norms,
    compute_reciprocal,
    iter_edge_blocks,
)

_MAX_SLOPE_COUNT = 8  # the first columns, which include the tested ones
_GROUPS_PER_SLOPE = 4  # with fewer, D overfits and the tests are anticonservative
_MAX_SAMPLED_EDGES = 512
_EM_STEP_COUNT = 30


def whiten_groups(edges: np.ndarray, design: np.ndarray, groups: Groups) -> np.ndarray:
    """Multiply each group's rows by (I + Z D Z')^(-1/2), with D fitted to the residuals.

    `edges`, (n, M), comes from `normalize_edges` and is whitened in place. `design` comes from
    `prepare_design`; its whitened copy is returned.
    """
    if groups.count == len(edges):
        return design
    scaled = design * compute_reciprocal(compute_column_norms(design)) * np.sqrt(len(design))
    slopes = np.flatnonzero(compute_column_norms(scaled[~groups.is_mean]) > 1e-6)
    z = scaled[:, [-1, *slopes[: min(_MAX_SLOPE_COUNT, groups.count // _GROUPS_PER_SLOPE)]]]
    basis = BasisFactory(design).unweighted_basis
    residuals = edges[:, :: edges.shape[1] // _MAX_SAMPLED_EDGES + 1].astype(np.float64)
    residuals -= basis @ (basis.T @ residuals)
    residuals *= compute_reciprocal(compute_column_norms(residuals), 1e-5)
    if not residuals.any():
        return design
    grams = _sum_products(z, z, groups)
    values, vectors = np.linalg.eigh(_fit_covariance(z, grams, residuals, groups))
    root = vectors * np.sqrt(values.clip(0))
    # With W = Z root and W'W = V diag(v) V', (I + W W')^(-1/2) = I - L L' for L = W V diag(scales).
    values, vectors = np.linalg.eigh(root.T @ grams @ root)
    scales = (1 + values + np.sqrt(1 + values)) ** -0.5
    entries = np.einsum("nq,nqr->nr", z @ root, (vectors * scales[:, None])[groups.codes])
    columns = groups.codes[:, None] * z.shape[1] + np.arange(z.shape[1])
    rows = np.arange(len(z)).repeat(z.shape[1])
    factor = sparse.csr_array((entries.ravel(), (rows, columns.ravel())))
    # L L' has one entry per pair of scans in a group: fewer than L, if the groups are small.
    gram = (factor @ factor.T).astype(np.float32) if groups.sizes.sum() <= entries.size else None

    def whiten_block(block: slice) -> None:
        part = edges[:, block]
        part -= factor @ (factor.T @ part) if gram is None else gram @ part

    map_blocks(whiten_block, iter_edge_blocks(entries.size, edges.shape[1]), edges.shape)
    release_pages(edges)
    return design - factor @ (factor.T @ design)


def _fit_covariance(
    z: np.ndarray, grams: np.ndarray, residuals: np.ndarray, groups: Groups
) -> np.ndarray:
    """Return D, (q, q), by EM steps (Laird and Ware 1982). `grams` has each group's Z'Z."""
    blocks = iter_edge_blocks(z.size, residuals.shape[1])
    products = (_sum_products(z, residuals[:, block], groups) for block in blocks)
    moments = sum(product @ product.mT for product in products)  # Z'R R'Z
    total, identity = np.vdot(residuals, residuals), np.eye(z.shape[1])
    covariance, noise = identity, total / len(z) / 2
    for _ in range(_EM_STEP_COUNT):
        gains = np.linalg.solve(covariance @ grams + identity, covariance[None])
        effects = gains @ moments @ gains + noise * gains  # the posterior second moments
        noise = (total - 2 * np.vdot(gains, moments) + np.vdot(effects, grams)) / len(z)
        noise = max(noise, 1e-6 * total / len(z))
        covariance = effects.mean(axis=0) / noise
        covariance = (covariance + covariance.T) / 2
    return covariance


def _sum_products(z: np.ndarray, values: np.ndarray, groups: Groups) -> np.ndarray:
    """Return each group's Z' `values`, shape (groups, q, k)."""
    return np.stack([groups.sum_by_group(column[:, None] * values) for column in z.T], axis=1)
