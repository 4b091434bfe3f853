"""The interface that every sparse solver implements."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from connectra.connreg.problem import EdgeMatrix

_CHUNK_ENTRIES = 2**19


@dataclass(frozen=True)
class Precision:
    """The precision matrix Omega of the edges, permuted by `order` and divided by `scale`.

    `arrays` contains its diagonal, followed by its CSR row pointers, column indices and entries.
    `screened_pairs`, shape (pairs, 2), are the candidates that formed its blocks, if any.
    """

    order: np.ndarray
    scale: np.ndarray
    arrays: tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
    screened_pairs: np.ndarray | None = None

    def to_sparse(self) -> sparse.csr_array:
        """Return Omega in the original edge order and units, shape (M, M)."""
        _, starts, neighbours, entries = self.arrays
        rows, columns = np.repeat(self.order, np.diff(starts)), self.order[neighbours]
        entries = entries / (self.scale[rows] * self.scale[columns])
        return sparse.csr_array((entries, (rows, columns)), shape=(len(self.order),) * 2)


class Solution(NamedTuple):
    """Coefficients of the projected design, shape (p, M), and Omega if the solver is joint."""

    coef: np.ndarray
    precision: Precision | None = None


class Solver(ABC):
    """A sparse regression method with its settings.

    The default methods are those of a solver that fits each edge separately. A joint solver
    estimates the precision matrix of the edges together with the coefficients.
    """

    is_joint: ClassVar[bool] = False
    uses_products: ClassVar[bool] = True  # whether it reads `EdgeMatrix.products`

    @abstractmethod
    def solve_edges(self, response: EdgeMatrix, groups: np.ndarray | None) -> Solution:
        """Fit one chunk of edges. `groups`, shape (n,), labels the dependent scans."""

    def iter_chunk_slices(self, scan_count: int, edge_count: int) -> Iterator[slice]:
        """Yield independent slices of the edges, whose temporary arrays take a few megabytes."""
        step = max(64, _CHUNK_ENTRIES // scan_count)
        return (slice(start, start + step) for start in range(0, edge_count, step))

    def list_block_batches(self) -> list[np.ndarray]:
        """Return the arguments of its calls of `compute_gram_blocks`, if they are fixed."""
        return []

    def estimate_memory(self, scan_count: int, edge_count: int) -> int:
        """Return the approximate bytes that one fit needs in addition to its input."""
        return 64 * max(_CHUNK_ENTRIES, 64 * scan_count)

    def build_refit_solver(self, precision: Precision | None) -> "Solver":
        """Return the solver for resamples of the data whose fit gave `precision`."""
        return self
