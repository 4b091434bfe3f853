"""Summaries of the held-out graphs and selected regions, and the test of graph sparsity."""

import numpy as np
import pandas as pd
from scipy.linalg import orth
from scipy.special import entr

from connectra._utils.random_streams import create_replicate_rng
from connectra.evaluation.region_test import AtlasSignificance
from connectra.evaluation.splits import Labels

PERMUTATION_COUNT = 1999


def compute_association_p(
    values: np.ndarray,
    labels: Labels,
    fold_indices: np.ndarray,
    seed: int = 0,
    nuisances: np.ndarray | None = None,
    variance_inflation: float = 1.0,
) -> float:
    """Test one held-out value per scan for association with the target, by permutation.

    Parameters
    ----------
    values : ndarray of shape (n_scans,)
        Each comes from a model that was not trained on that scan.
    labels : Labels
        The target, with the groups and blocks.
    fold_indices : ndarray of int, shape (n_scans,)
        `values` are permuted within each combination of fold and block.
    seed : int
        The seed of the permutations.
    nuisances : ndarray of shape (n_scans, n_nuisances), optional
        Regressed out of the target, and out of `values` before and after each permutation.
    variance_inflation : float
        Divides the observed statistic. Permutations omit the dependence between folds, whose
        models are trained on each other's scans.

    Returns
    -------
    float
        The p-value of the sum of squared partial correlations with the columns of the response.
    """
    sample_indices, cells = _assign_samples(labels, fold_indices)
    response = _average_rows(labels.target.build_response(labels.y), sample_indices)
    basis = np.zeros((len(cells), 0))
    if nuisances is not None:
        residuals = _compute_residuals(_average_rows(nuisances, sample_indices), cells, basis)
        basis = orth(residuals, rcond=1e-8)
    rng = create_replicate_rng(seed, "class difference")
    permuted = _permute_values(_average_rows(values[:, None], sample_indices), cells, basis, rng)
    correlations = permuted @ _compute_residuals(response, cells, basis)
    # Rounding makes equivalent permutations tie, so that the p-value counts them.
    statistics = np.sum(correlations**2, axis=1).round(10)
    return float(np.mean(statistics >= statistics[0] / variance_inflation))


def compute_sparsity(graphs: np.ndarray) -> np.ndarray:
    """Return one minus the mean perplexity of each graph's rows over n_regions, as (n_scans,).

    The perplexity is the effective number of regions that a region attends to.
    """
    perplexities = [np.exp(entr(graph).sum(axis=1)).mean() for graph in graphs]
    return 1 - np.array(perplexities, dtype=float) / graphs.shape[-1]


def build_region_table(
    regions: list[str], labels: Labels, indices: np.ndarray, significance: AtlasSignificance
) -> pd.DataFrame:
    """Return the share of held-out scans for which pooling selected each region, and its test.

    `indices` (n_predictions, n_selected) holds the selected regions of each row of `labels`.
    """
    strata = labels.strata
    subsets = {"kept": indices} | {
        f"kept_{suffix}": indices[strata == stratum]
        for suffix, stratum in labels.target.stratum_suffixes.items()
    }
    shares = {
        name: np.bincount(subset.ravel(), minlength=len(regions)) / len(subset)
        for name, subset in subsets.items()
    }
    return pd.DataFrame({"region": regions} | shares).assign(
        statistic=significance.region_statistic,
        p_fwer=significance.region_p_fwer,
        view=significance.region_view,
    )


def compute_stratum_means(matrices: np.ndarray, labels: Labels) -> np.ndarray:
    """Return the mean (n_strata, n_regions, n_regions) of `matrices` in each stratum."""
    masks = labels.strata == np.unique(labels.strata)[:, None]
    return np.stack([matrices.mean(0, dtype=float, where=mask[:, None, None]) for mask in masks])


def build_edge_table(
    regions: list[str], labels: Labels, means: np.ndarray, significance: AtlasSignificance
) -> pd.DataFrame:
    """Return one row per directed edge. `means[s, a, b]` is the weight from region b to a."""
    destinations, sources = np.indices(means.shape[1:]).reshape(2, -1)
    names, suffixes = np.array(regions, dtype=object), labels.target.stratum_suffixes
    return pd.DataFrame(
        {"source": names[sources], "target": names[destinations]}
        | {f"mean_{suffix}": means[stratum].ravel() for suffix, stratum in suffixes.items()}
    ).assign(
        t=significance.edge_t.ravel(),
        p_fwer=significance.edge_p_fwer.ravel(),
        view=significance.edge_view.ravel(),
    )


def _assign_samples(labels: Labels, fold_indices: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the sample index of each scan, and the permutation cell of each sample.

    A group's scans of one stratum are one sample. The samples of a group with several strata form
    their own cell. Other samples share a cell with those of the same fold and block.
    """
    _, first_rows, sample_indices = np.unique(
        labels.units * len(labels.target.stratum_names) + labels.strata,
        return_index=True,
        return_inverse=True,
    )
    units, cells = labels.units[first_rows], fold_indices[first_rows]
    if labels.blocks is not None:
        cells = cells * (labels.blocks.max() + 1) + labels.blocks[first_rows]
    is_paired = np.bincount(units)[units] > 1
    return sample_indices, np.unique(np.where(is_paired, -1 - units, cells), return_inverse=True)[1]


def _permute_values(
    values: np.ndarray, cells: np.ndarray, basis: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return residual `values` and their permutations: (1 + PERMUTATION_COUNT, n_samples)."""
    contrasts = np.tile(_compute_residuals(values, cells, basis).T, (1 + PERMUTATION_COUNT, 1))
    for cell in np.unique(cells):
        contrasts[1:, cells == cell] = rng.permuted(contrasts[1:, cells == cell], axis=1)
    return _compute_residuals(contrasts.T, cells, basis).T


def _average_rows(values: np.ndarray, codes: np.ndarray) -> np.ndarray:
    return pd.DataFrame(values).groupby(codes).mean().to_numpy()


def _compute_residuals(values: np.ndarray, cells: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Return columns of unit norm, without their cell means and the orthonormal `basis`."""
    residuals = values - _average_rows(values, cells)[cells]
    residuals -= basis @ (basis.T @ residuals)
    norms = np.linalg.norm(residuals, axis=0)
    is_nonzero = norms > 1e-9 * np.linalg.norm(values, axis=0)
    return np.divide(residuals, norms, out=np.zeros_like(residuals), where=is_nonzero)
