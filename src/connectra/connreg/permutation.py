"""The paper's permutation test (its Algorithm 1), on counts of selected edges."""

import numpy as np

from connectra._utils.checkpoints import Arrays
from connectra._utils.parallel import Runner
from connectra._utils.random_streams import create_replicate_rng
from connectra.connreg.problem import EdgeMatrix, ProjectedDesign, iter_edge_tiles
from connectra.connreg.resampling import RefitData, check_convergence_rate
from connectra.connreg.solvers.base import Precision
from connectra.connreg.solvers.mssl import build_identity_precision, fit_given_precision
from connectra.exceptions import ConvergenceError

_SCREEN_PENALTY_COUNT = 7  # the threshold here is lower than the final one, which leaves a margin
_MAX_VARIANCE_RATIO = 1.2


def describe_nonexchangeability(data: RefitData) -> str | None:
    """Return why permutations of single scans would be anticonservative, or None.

    They assume that a coefficient's variance is that of homoscedastic scans, which is compared with
    its sandwich variance, on average over the edges.
    """
    if data.groups.max() + 1 < len(data.groups):
        return "scans are grouped"
    basis, variances = np.linalg.qr(data.x)[0], np.zeros(len(data.x))
    for tile in iter_edge_tiles(*data.y.shape):
        squares = (data.y[:, tile] - basis @ (basis.T @ data.y[:, tile])) ** 2
        variances += squares @ (1 / np.maximum(squares.sum(axis=0), 1e-24))
    variances /= np.maximum(1 - (basis**2).sum(axis=1), 1e-6)
    ratio = (variances @ data.x**2).max() / variances.sum()
    if ratio > _MAX_VARIANCE_RATIO:
        return f"the scans that determine a tested column have {ratio:.2g} times the mean variance"
    return None


def count_permuted_selections(data: RefitData, permutations: int, runner: Runner) -> np.ndarray:
    """Return the number of selected edges under permutation, shape (converged refits, p)."""
    screens, null_response = [], EdgeMatrix(ProjectedDesign(data.x[:, :0], data.adjust), data.y)
    if data.solver.is_joint:
        precision = data.solver.solve_edges(null_response, data.groups).precision
        assert precision is not None
        screens = [precision, build_identity_precision(precision)]
    shared = (data, screens, null_response.squares)
    results = runner.map(_refit_permutation, shared, range(permutations), label="Permutations")
    counts = [result["counts"] for result in results if result]
    check_convergence_rate(len(counts), permutations, "permutation")
    return np.array(counts)


def compute_paper_p(observed_counts: np.ndarray, null_counts: np.ndarray) -> np.ndarray:
    """Return the p-value of each observed count against the row maxima of `null_counts`."""
    exceedances = (null_counts.max(axis=1)[:, None] >= observed_counts).sum(axis=0)
    return (1 + exceedances) / (1 + len(null_counts))


def _refit_permutation(shared: tuple[RefitData, list[Precision], np.ndarray], index: int) -> Arrays:
    data, screens, squares = shared
    order = create_replicate_rng(data.seed, "permutation", index).permutation(len(data.x))
    design = ProjectedDesign(data.x[order], data.adjust)
    counts = np.zeros(data.x.shape[1], int)
    try:
        for chunk in data.solver.iter_chunk_slices(*data.y.shape):
            response = EdgeMatrix(design, data.y[:, chunk], squares=squares[chunk])
            # A permutation barely changes Omega and usually selects nothing. That is much cheaper
            # to establish with Omega fixed at its final and at its initial value.
            screened = (fit_given_precision(response, s, _SCREEN_PENALTY_COUNT) for s in screens)
            if not screens or any(coef.any() for coef in screened):
                coef = data.solver.solve_edges(response, data.groups).coef
                counts += np.count_nonzero(coef, axis=1)
    except ConvergenceError:
        return {}
    return {"counts": counts}
