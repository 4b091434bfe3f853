"""Orthonormal bases of a row-weighted design, at linear cost in the levels of a large factor."""

from typing import TypeAlias

import numpy as np
from scipy import sparse

Basis: TypeAlias = np.ndarray | sparse.csr_array
_MIN_DISJOINT_COLUMNS = 32  # with fewer, dense products are faster


def find_disjoint_columns(design: np.ndarray) -> np.ndarray:
    """Return a mask of columns with pairwise disjoint supports, such as a factor's indicators.

    The mask is all False unless they are numerous enough to benefit from sparse storage.
    """
    supports = (design != 0).T
    is_disjoint, is_covered = np.zeros(len(supports), bool), np.zeros(len(design), bool)
    for column in np.argsort(supports.sum(axis=1), kind="stable"):
        if not is_covered[supports[column]].any():
            is_disjoint[column] = True
            is_covered |= supports[column]
    return is_disjoint & (is_disjoint.sum() >= max(_MIN_DISJOINT_COLUMNS, 0.8 * len(supports)))


class BasisFactory:
    """Orthonormalises one full-rank design, shape (n, q), under varying row weights.

    Columns with disjoint supports are orthogonal under any weights, so only the remaining columns
    need a QR decomposition, and the basis stays sparse. `unweighted_basis` is the basis of the
    design itself.
    """

    def __init__(self, design: Basis) -> None:
        design = design if isinstance(design, np.ndarray) else design.toarray()
        is_disjoint = find_disjoint_columns(design)
        self._dense = design[:, ~is_disjoint]
        self._disjoint = sparse.csr_array(design[:, is_disjoint]) if is_disjoint.any() else None
        self.unweighted_basis = self.compute_basis(np.ones(len(design)))

    def compute_basis(self, weights: np.ndarray) -> Basis:
        """Return an orthonormal basis, (n, q), of the design with rows multiplied by `weights`."""
        dense = self._dense * weights[:, None]
        if self._disjoint is None:
            return np.linalg.qr(dense)[0]
        disjoint = self._disjoint * weights[:, None]
        disjoint = disjoint * (disjoint**2).sum(axis=0) ** -0.5
        dense -= disjoint @ (disjoint.T @ dense)
        return sparse.hstack([disjoint, sparse.coo_array(np.linalg.qr(dense)[0])], format="csr")
