"""Bootstrap selection frequencies (stabilities), and their false discovery threshold."""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from connectra._utils.checkpoints import Arrays
from connectra._utils.parallel import Runner, map_blocks
from connectra._utils.random_streams import create_replicate_rng
from connectra.connreg.model import SparseFit, find_edge_pairs
from connectra.connreg.problem import EdgeMatrix, ProjectedDesign, SignFlip, iter_edge_tiles
from connectra.connreg.resampling import RefitData, check_convergence_rate
from connectra.connreg.solvers.mssl import fit_given_precision
from connectra.exceptions import ConvergenceError, InputError

_NULL_COHORT_COUNT = 20  # allows a single discovery at a false discovery rate of 0.05
_BOOTSTRAPS_PER_NULL_COHORT = 20
_WEAK_EFFECT_Z = 3.0  # causes false selections on dependent edges, but is not reliably detected
_MIN_GROUP_COUNT = 8


@dataclass(frozen=True)
class Stability:
    """Selection frequencies over the bootstrap refits.

    Attributes
    ----------
    coef : ndarray of shape (p, M)
    pairs : ndarray of shape (n_pairs,)
        In the order of `find_edge_pairs` on the original fit.
    threshold : float or None
        The lowest stability that controls the false discovery rate, if there is one.
    converged_count : int
        The number of refits that the frequencies are based on.
    """

    coef: np.ndarray
    pairs: np.ndarray
    threshold: float | None
    converged_count: int

    @property
    def stable(self) -> np.ndarray:
        """Mask of the coefficients at or above the threshold, shape (p, M)."""
        return self.coef >= (self.threshold or np.inf)


def check_bootstrap_size(scan_count: int, column_count: int, groups: np.ndarray | None) -> None:
    """Raise `InputError` if bootstrap samples would be too small to fit."""
    if groups is not None and (group_count := len(np.unique(groups))) < _MIN_GROUP_COUNT:
        raise InputError(
            f"There are {group_count} groups, and the bootstrap needs {_MIN_GROUP_COUNT}. "
            "Use `groups` for participants or families, and `adjust` for sites.",
            *("groups", "adjust"),
        )
    if column_count + 4 > 0.6 * scan_count:
        raise InputError(
            f"A bootstrap sample contains about {0.63 * scan_count:.0f} of the {scan_count} scans, "
            f"too few to support {column_count} columns. Use fewer terms, or `bootstraps=0`.",
            "bootstraps",
        )


def compute_stability(
    data: RefitData, fit: SparseFit, bootstraps: int, runner: Runner, fdr: float | None = None
) -> Stability:
    """Refit on `bootstraps` samples of whole groups, and find the threshold for `fdr` if given.

    The threshold is calibrated on null cohorts: the data with sign-flipped residuals.
    """
    effects, pairs = _estimate_null_effects(data), _index_edge_pairs(fit.precision)
    # Each null cohort is refitted on one in every `stride` samples.
    stride = max(1, bootstraps // _BOOTSTRAPS_PER_NULL_COHORT)
    cohorts = range(_NULL_COHORT_COUNT if fdr else 0)
    items = [(b, [c for c in cohorts if c % stride == b % stride]) for b in range(bootstraps)]
    coef_counts, pair_counts, converged_count = np.zeros(effects.size), np.zeros(len(pairs)), 0
    null_counts = np.zeros((len(cohorts), effects.size), np.uint8)
    null_refit_counts = np.zeros(len(cohorts), int)
    shared = (data, effects, pairs)
    for index, result in runner.stream(_refit_bootstrap, shared, items, label="Bootstraps"):
        if result:
            selected = np.unpackbits(result["selected"], axis=1, count=effects.size)
            coef_counts += selected[0]
            pair_counts += result["pairs"]
            converged_count += 1
            null_counts[items[index][1]] += selected[1:]
            null_refit_counts[items[index][1]] += 1
    check_convergence_rate(converged_count, bootstraps, "bootstrap")
    stability = (coef_counts / converged_count).reshape(effects.shape)
    false_counts = null_counts[:, effects.ravel() == 0]
    threshold = find_threshold(stability, false_counts, null_refit_counts, fdr) if fdr else None
    return Stability(stability, pair_counts / converged_count, threshold, converged_count)


def find_threshold(
    stability: np.ndarray, false_counts: np.ndarray, refit_counts: np.ndarray, fdr: float
) -> float | None:
    """Return the lowest stability threshold whose estimated false discovery rate is within `fdr`.

    `false_counts`, shape (null cohorts, zero coefficients), counts the selections in each null
    cohort's `refit_counts` refits. These counts limit the resolution of the threshold.
    """
    step_count = max(1, min(refit_counts.min(), _BOOTSTRAPS_PER_NULL_COHORT))
    for step in range(1, step_count + 1):
        min_counts = np.ceil(step * refit_counts / step_count)[:, None]
        expected_false = (1 + np.count_nonzero(false_counts >= min_counts)) / len(false_counts)
        if expected_false <= fdr * np.count_nonzero(stability >= step / step_count):
            return step / step_count
    return None


def _estimate_null_effects(data: RefitData) -> np.ndarray:
    """Return the true coefficients of the null cohorts, shape (p, M).

    Real effects cause false selections on dependent edges, so null cohorts need them too. Effects
    above the universal threshold keep their estimates. The number of weak effects is estimated
    from the excess of the other squared z-scores over 1, and assigned to the largest of them.
    """
    design = ProjectedDesign(data.tested, data.adjust)
    estimate, deviations = EdgeMatrix(design, data.y).least_squares
    errors = design.inverse_gram.diagonal()[:, None] ** 0.5 * deviations
    coordinates = (data.groups, np.arange(len(data.x)))
    influences = [sparse.csr_array((row, coordinates)) for row in design.inverse_gram @ data.x.T]

    def apply_sandwich(tile: slice) -> None:
        residuals = np.subtract(data.y[:, tile], data.x @ estimate[:, tile], order="C")
        sandwich = [np.linalg.norm(influence @ residuals, axis=0) for influence in influences]
        errors[:, tile] = np.maximum(errors[:, tile], sandwich)

    map_blocks(apply_sandwich, iter_edge_tiles(*data.y.shape), data.y.shape)
    z = estimate / errors
    is_strong = z**2 > 2 * np.log(z.size + 1)
    other_squares = np.where(is_strong, 0, z**2).ravel()
    weak_count = max(other_squares.sum() - np.sum(~is_strong), 0) / _WEAK_EFFECT_Z**2
    weak = np.argsort(-other_squares)[: round(weak_count)]
    effects = estimate * is_strong
    effects.flat[weak] = np.copysign(_WEAK_EFFECT_Z * errors.flat[weak], z.flat[weak])
    return effects


def _index_edge_pairs(precision: sparse.csr_array) -> np.ndarray:
    return np.ravel_multi_index(find_edge_pairs(precision).coords, precision.shape)


def _refit_bootstrap(
    shared: tuple[RefitData, np.ndarray, np.ndarray], item: tuple[int, list[int]]
) -> Arrays:
    """Refit one bootstrap sample of the data, and the same rows of the item's null cohorts."""
    (data, effects, pairs), (index, cohorts) = shared, item
    rows = _draw_rows(data, create_replicate_rng(data.seed, "bootstrap", index))
    design, groups = ProjectedDesign(data.tested[rows], data.adjust[rows]), data.groups[rows]
    rngs = (create_replicate_rng(data.seed, "null", cohort) for cohort in cohorts)
    cohort_signs = [rng.choice([-1.0, 1.0], len(data.x))[groups, None] for rng in rngs]
    selected = np.empty((1 + len(cohorts), *effects.shape), bool)
    try:
        for chunk in data.solver.iter_chunk_slices(*data.y.shape):
            flips = (SignFlip(s, (1 - s) * data.x[rows], effects[:, chunk]) for s in cohort_signs)
            response = EdgeMatrix(design, data.y[:, chunk], rows)
            null_responses = [EdgeMatrix(design, data.y[:, chunk], rows, flip) for flip in flips]
            if data.solver.uses_products:
                response.share_products(null_responses, data.solver.list_block_batches())
            selected[0, :, chunk], precision = data.solver.solve_edges(response, groups)
            for position, response in enumerate(null_responses, 1):
                if precision:  # sign flips preserve the residual cross-products, and so Omega
                    selected[position, :, chunk] = fit_given_precision(response, precision)
                else:
                    selected[position, :, chunk] = data.solver.solve_edges(response, groups).coef
    except ConvergenceError:
        return {}
    return {
        "selected": np.packbits(selected.reshape(len(selected), -1), axis=1),
        "pairs": np.isin(pairs, _index_edge_pairs(precision.to_sparse()) if precision else []),
    }


def _draw_rows(data: RefitData, rng: np.random.Generator) -> np.ndarray:
    """Draw groups with replacement and return their rows; redraw if the fit would be saturated."""
    group_count, column_count = data.groups.max() + 1, data.x.shape[1] + data.adjust.shape[1]
    min_distinct_rows = min(column_count + 3, 0.6 * len(data.groups))
    while True:
        drawn = rng.integers(group_count, size=group_count)
        counts = np.bincount(drawn, minlength=group_count)[data.groups]
        if np.count_nonzero(counts) >= min_distinct_rows and counts.sum() > column_count + 2:
            return np.repeat(np.arange(len(counts)), counts)
