"""The data and the convergence rule that permutation and bootstrap refits share."""

from typing import NamedTuple

import numpy as np

from connectra.connreg.solvers.base import Solver
from connectra.exceptions import ConvergenceError


class RefitData(NamedTuple):
    """The input of every refit. Tasks must not modify it: cluster workers receive it read-only.

    `tested` has shape (n, p) and `adjust` (n, q). `x` and `y`, shape (n, M), are the tested columns
    and the edges with `adjust` projected out. `groups`, shape (n,), has consecutive codes from 0.
    """

    solver: Solver
    tested: np.ndarray
    adjust: np.ndarray
    x: np.ndarray
    y: np.ndarray
    groups: np.ndarray
    seed: int


def check_convergence_rate(converged_count: int, requested_count: int, kind: str) -> None:
    """Raise `ConvergenceError` if under 95% of the refits of this `kind` converged."""
    if converged_count < 0.95 * requested_count:
        raise ConvergenceError(
            f"Only {converged_count} of {requested_count} {kind} refits converged. "
            "Remove nearly collinear covariates, or use another method."
        )
