"""Linear shrinkage of correlation matrices towards the identity.

One intensity applies to all scans. A per-scan intensity would depend on scan length, and would
appear as a group effect whenever one group has shorter scans.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np

from connectra._utils.arrays import Rows, iter_row_slices
from connectra._utils.parallel import map_in_threads
from connectra.connectome.estimation import REPAIRED_EIGENVALUE
from connectra.exceptions import InputError

# Nearly uncorrelated series have a Ledoit-Wolf intensity of 1, which would zero every edge.
MAX_INTENSITY = 0.95
# Below this eigenvalue, the matrix logarithm is dominated by rounding and temporal filtering.
MIN_EIGENVALUE = 1e-4


@dataclass(frozen=True)
class Shrinkage:
    """Transformer from a correlation matrix R to (1 - intensity) R + intensity I.

    Attributes
    ----------
    intensity : float
        The weight of the identity matrix, at least 0 and less than 1.
    """

    intensity: float

    def __post_init__(self) -> None:
        if not 0 <= self.intensity < 1:
            raise InputError(
                f"`shrinkage` must be at least 0 and less than 1, not {self.intensity}.",
                "shrinkage",
            )

    @classmethod
    def fit(cls, correlations: Rows, ledoit_wolf_intensities: np.ndarray | None = None) -> Self:
        """Estimate the intensity from training scans.

        Parameters
        ----------
        correlations : ndarray of shape (n_scans, n_regions, n_regions)
            Unshrunk correlation matrices.
        ledoit_wolf_intensities : ndarray of shape (n_scans,), optional
            If given, the intensity is their median. Otherwise it is 0, unless a matrix has an
            eigenvalue below `MIN_EIGENVALUE`; then it raises the smallest eigenvalue of all to
            `REPAIRED_EIGENVALUE`.

        Returns
        -------
        Shrinkage
            The fitted transformer.
        """
        if ledoit_wolf_intensities is not None:
            return cls(min(float(np.median(ledoit_wolf_intensities)), MAX_INTENSITY))
        smallest, index = find_smallest_eigenvalue(correlations, MIN_EIGENVALUE)
        return cls(0.0 if index is None else (REPAIRED_EIGENVALUE - smallest) / (1 - smallest))

    def transform(self, correlations: np.ndarray) -> np.ndarray:
        """Return a shrunk copy of `correlations`, of shape (..., n_regions, n_regions)."""
        shrunk = correlations * (1 - self.intensity)
        np.einsum("...kk->...k", shrunk)[:] = 1
        return shrunk

    def check_conditioning(self, correlations: Rows, sources: Sequence[str]) -> None:
        """Raise `InputError`, naming one of `sources`, if a shrunk matrix is nearly singular."""
        bound = (MIN_EIGENVALUE / 2 - self.intensity) / (1 - self.intensity)
        smallest, index = find_smallest_eigenvalue(correlations, bound)
        if index is not None:
            raise InputError(
                f"{sources[index]} is nearly singular or indefinite at the fixed shrinkage of "
                f"{self.intensity:.3g}: its smallest eigenvalue is {smallest:.3g} before "
                "shrinkage. Exclude the scan, or fit with a larger shrinkage."
            )


def find_smallest_eigenvalue(
    matrices: Rows, bound: float, lower_bounds: np.ndarray | None = None, jobs: int | None = 1
) -> tuple[float, int | None]:
    """Return the smallest eigenvalue of a stack of symmetric matrices, and its matrix's index.

    If no eigenvalue is below `bound`, return `bound` and None. `lower_bounds` (n_matrices,) on the
    eigenvalues are raised in place, so that a later call skips most matrices.
    """
    known = np.full(len(matrices), -np.inf) if lower_bounds is None else lower_bounds
    order = np.argsort(known, kind="stable")[: np.count_nonzero(known < bound)]
    minima = [(bound, -1)]

    def check_block(block: slice) -> None:
        smallest = min(minima)[0]
        if not len(rows := order[block][known[order[block]] < smallest]):
            return
        values = matrices[rows].astype(np.float64, copy=False)
        try:  # Cholesky rules out a smaller eigenvalue at a tenth of the cost of computing it.
            np.linalg.cholesky(values - smallest * np.eye(values.shape[1]))
            known[rows] = smallest
        except np.linalg.LinAlgError:
            # Rounding makes the minimum independent of the order in which threads find ties.
            known[rows] = eigenvalues = np.linalg.eigvalsh(values)[:, 0].round(12)
            if eigenvalues.min() < smallest:
                minima.append((float(eigenvalues.min()), int(rows[eigenvalues.argmin()])))

    map_in_threads(check_block, iter_row_slices((len(order), *matrices.shape[1:])), jobs)
    smallest, index = min(minima)
    return smallest, None if index < 0 else index
