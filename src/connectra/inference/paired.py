"""The paired effect size d_z: a within-person difference over the SD of such differences."""

from collections.abc import Callable
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse

from connectra.inference.weighting import compute_column_norms, compute_reciprocal

_RANK_TOLERANCE = 1e-8


class PairedModel:
    """A least-squares fit of the variation within persons, from which their means are removed.

    Parameters
    ----------
    transform : callable
        Maps the scans' rows, (n, k), to rows whose errors have the variance of a difference.
    row_dof : int
        The rank of `transform`.
    design : ndarray of shape (n, p)
    contrast : ndarray of shape (p,)
        The combination of coefficients that is the mean difference.

    Attributes
    ----------
    is_estimable : bool
        Whether the variation within persons determines `contrast` and the SD.
    """

    def __init__(
        self,
        transform: Callable[[np.ndarray], np.ndarray],
        row_dof: int,
        design: np.ndarray,
        contrast: np.ndarray,
    ) -> None:
        scales = design.std(axis=0)
        standardized, contrast = (design - design.mean(axis=0)) / scales, contrast / scales
        left, singular_values, right = np.linalg.svd(transform(standardized), full_matrices=False)
        rank = np.count_nonzero(singular_values > _RANK_TOLERANCE * len(design) ** 0.5)
        coordinates = right[:rank] @ contrast
        error = np.linalg.norm(contrast - coordinates @ right[:rank]) / np.linalg.norm(contrast)
        self._transform, self._basis, self._dof = transform, left[:, :rank], row_dof - rank
        self._weights = coordinates / singular_values[:rank]
        self.is_estimable = self._dof > 0 and error < _RANK_TOLERANCE**0.5

    @classmethod
    def from_cells(
        cls, persons: np.ndarray, signs: np.ndarray, design: np.ndarray, contrast: np.ndarray
    ) -> Self:
        """Return the model of each person's difference between the means of cells of k factors.

        `signs`, (n, k), is 1 for a factor's high level, -1 for its low level and 0 for a scan that
        is not compared. A person who lacks one of the 2**k cells is omitted.
        """
        rows = np.flatnonzero(signs.all(axis=1))
        cells = pd.Series((signs[rows] > 0) @ 2 ** np.arange(signs.shape[1]), rows)
        cells = cells[cells.groupby(persons[rows]).transform("nunique") == 2 ** signs.shape[1]]
        rows = cells.index.to_numpy()
        codes, distinct = pd.factorize(persons[rows])
        weights = signs[rows].prod(axis=1) / cells.groupby([codes, cells]).transform("size")
        matrix = sparse.csr_array((weights, (codes, rows)), (len(distinct), len(persons)))
        return cls(matrix.dot, len(distinct), design, contrast)

    @classmethod
    def from_deviations(
        cls,
        persons: np.ndarray,
        rows: np.ndarray,
        cell_count: int,
        design: np.ndarray,
        contrast: np.ndarray,
    ) -> Self:
        """Return the model of the deviations of the scans `rows` from their person's mean.

        A slope has no cells that all persons share. A difference of `cell_count` scans has that
        multiple of a scan's variance within its person.
        """
        codes, distinct = pd.factorize(persons[rows])
        weights = 1 / np.bincount(codes)[codes]
        means = sparse.csr_array((weights, (codes, rows)), (len(distinct), len(persons)))

        def transform(values: np.ndarray) -> np.ndarray:
            return (values[rows] - (means @ values)[codes]) * cell_count**0.5

        return cls(transform, len(rows) - len(distinct), design, contrast)

    def compute_effect_sizes(self, values: np.ndarray) -> np.ndarray:
        """Return d_z of each column of `values`, (n, M). It is 0 where no difference varies."""
        differences = self._transform(values.astype(np.float64))
        projection = self._basis.T @ differences
        sd = compute_column_norms(differences - self._basis @ projection) / self._dof**0.5
        return self._weights @ projection * compute_reciprocal(sd, 1e-12)
