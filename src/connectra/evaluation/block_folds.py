"""Folds for scans that are compared within blocks, such as sites.

A scan is scored only if its fold has another value of the target in its block. A small block is
therefore divided into a few stratified chunks, which go to different folds, and not over all folds.
"""

import numpy as np
import pandas as pd
from scipy.optimize import linear_sum_assignment

from connectra.targets.base import Target


def assign_block_folds(
    target: Target,
    y: np.ndarray,
    units: np.ndarray,
    blocks: np.ndarray,
    fold_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return the fold index (n_scans,) of each scan.

    Parameters
    ----------
    target : Target
        The type of `y`.
    y, units, blocks : ndarray of shape (n_scans,)
        The encoded target, the independent unit and the block. No fold divides a unit, and a unit
        with scans in several blocks counts towards that of its first scan.
    fold_count : int
    rng : Generator
    """
    _, first_rows, units = np.unique(units, return_index=True, return_inverse=True)
    strata = target.assign_strata(y)
    # A scan's weight makes every stratum count equally in the balance of the folds.
    weights = np.eye(strata.max() + 1)[strata] / np.bincount(strata)[strata, None]
    loads, folds = np.zeros((fold_count, weights.shape[1])), np.empty(len(y), dtype=int)
    unit_counts = pd.Series(units).groupby(strata).nunique()
    block_rows = pd.Series(y).groupby(blocks[first_rows][units]).indices.values()
    for rows in sorted(block_rows, key=len, reverse=True):
        # No chunk has more than a fold's share of a stratum, so every fold gets one.
        block_counts = pd.Series(units[rows]).groupby(strata[rows]).nunique()
        min_count = int(np.ceil((block_counts * fold_count / unit_counts).max()))
        chunks = _split_block(
            target.assign_strata(y[rows]), units[rows], min_count, fold_count, rng
        )
        chunk_loads = pd.DataFrame(weights[rows]).groupby(chunks).sum().to_numpy()
        order = rng.permutation(fold_count)  # breaks ties
        # Empty folds are filled first. The product minimises the sum of the squared loads.
        costs = chunk_loads @ loads[order].T + loads.size * loads[order].any(axis=1)
        chunk_folds = order[linear_sum_assignment(costs)[1]]
        loads[chunk_folds] += chunk_loads
        folds[rows] = chunk_folds[chunks]
    return folds


def _split_block(
    strata: np.ndarray, units: np.ndarray, min_count: int, max_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the chunk index of each scan of one block."""
    units = np.unique(units, return_inverse=True)[1]
    unit_counts = np.sort(pd.Series(units).groupby(strata).nunique())
    minority_count = unit_counts[-min(2, len(unit_counts))]
    # Two units of each stratum are compared more efficiently than one. With two chunks, the
    # training scans of each include the block.
    chunk_count = np.clip(max(minority_count // 2, min(minority_count, 2)), min_count, max_count)
    chunk_count = min(chunk_count, units.max() + 1)
    mean_strata = np.bincount(units, strata) / np.bincount(units)
    order = np.lexsort([rng.random(len(mean_strata)), mean_strata])
    return np.argsort(order)[units] % chunk_count
