"""Scores of class probabilities that compare scans within blocks only."""

import numpy as np
import pandas as pd

from connectra.targets.estimates import Estimate, HeldOut


def estimate_auc(held_out: HeldOut, is_positive: np.ndarray, scores: np.ndarray) -> Estimate:
    """Return the probability that a positive scan outranks a negative one of its fold and block.

    Scans of different folds are never compared. Their models were trained on different prevalences
    and sites, which shifts each fold against its own labels and lowers a pooled AUC.

    Parameters
    ----------
    held_out : HeldOut
        The fold, block and unit of each prediction.
    is_positive : ndarray of bool, shape (n_predictions,)
        Whether the scan is in the positive class.
    scores : ndarray of shape (n_predictions,)
        Higher for the positive class.

    Returns
    -------
    Estimate
        Its value is NaN if no fold has both classes in one block.
    """
    concordances, weights = np.zeros((2, len(scores)))
    for rows in held_out.cells:
        positives, negatives = rows[is_positive[rows]], rows[~is_positive[rows]]
        if not len(positives) or not len(negatives):
            continue
        # Two scans of one person are easier to rank, and are a large share of a small fold's pairs.
        pairs = (held_out.units[positives, None] != held_out.units[negatives]).astype(float)
        if not pairs.any():
            pairs += 1
        pairs *= pairs.size / len(rows) / pairs.sum()  # van Elteren's weight
        concordant = pairs * (1 + np.sign(scores[positives, None] - scores[negatives])) / 2
        for members, axis in ((positives, 1), (negatives, 0)):
            concordances[members] = concordant.sum(axis)
            weights[members] = pairs.sum(axis)
    if not weights.any():
        return Estimate(np.nan, weights)
    auc = concordances.sum() / weights.sum()
    return Estimate(auc, 2 * (concordances - auc * weights) / weights.sum())


def compute_balancing_weights(held_out: HeldOut) -> np.ndarray:
    """Return weights (n_predictions,) that give every block the class proportions of the cohort.

    A block with one class has weight zero. With one block, all weights are equal.
    """
    block_indices = pd.factorize(held_out.blocks)[0]
    counts = np.zeros((block_indices.max() + 1, held_out.y.max() + 1))
    np.add.at(counts, (block_indices, held_out.y), 1)
    reciprocals = 1 / np.where(counts > 0, counts, np.inf)
    block_weights = (np.count_nonzero(counts, axis=1) > 1) / reciprocals.sum(axis=1)
    class_weights = counts.sum(axis=0) / counts.sum()
    return (block_weights[:, None] * class_weights * reciprocals)[block_indices, held_out.y]
