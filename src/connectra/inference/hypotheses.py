"""Null hypotheses on the columns of a design, and the t statistics of their scores."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from scipy.special import betainccinv, stdtr

_T_GRID = np.sinh(np.linspace(0, 6, 1500))
_MIN_TAIL_PROBABILITY = 1e-200


class Hypothesis(NamedTuple):
    """Each coefficient of `columns`, plus a weighted sum of other coefficients, is 0.

    `weights` has the column index and the weight of each term of that sum.
    """

    columns: tuple[int, ...]
    weights: tuple[tuple[int, float], ...] = ()

    @classmethod
    def from_contrast(cls, contrast: np.ndarray) -> Self:
        """Return the hypothesis that `contrast`, (p,), times the coefficients is 0.

        Its largest weight must be positive. The estimate is the contrast divided by that weight.
        """
        pivot = int(contrast.argmax())
        others = (int(index) for index in np.flatnonzero(contrast) if index != pivot)
        return cls((pivot,), tuple((i, float(contrast[i] / contrast[pivot])) for i in others))

    def recode_design(self, design: np.ndarray) -> np.ndarray:
        """Return an equivalent design, (n, p), in which `columns` have coefficients of 0."""
        recoded = design.copy() if self.weights else design
        for index, weight in self.weights:
            recoded[:, index] -= weight * design[:, self.columns].sum(axis=1)
        return recoded

    def build_contrasts(self, column_count: int) -> np.ndarray:
        """Return the combinations of coefficients that are 0, shape (columns, `column_count`)."""
        contrasts = np.eye(column_count)[list(self.columns)]
        for index, weight in self.weights:
            contrasts[:, index] = weight
        return contrasts

    def compute_scale(self, design: np.ndarray) -> "ScoreScale":
        """Return the scale of the scores under `design`, (n, p), which includes the intercept."""
        return ScoreScale(len(self.columns), len(design) - design.shape[1] + len(self.columns))


@dataclass(frozen=True)
class ScoreScale:
    """The monotone map from a hypothesis's score to t.

    The score of several columns is the norm of theirs. Its t has the two-sided p-value of their F
    statistic, which makes hypotheses with different numbers of columns comparable.

    Attributes
    ----------
    column_count : int
        The number of tested columns.
    dof : int
        The residual degrees of freedom of the null model.
    """

    column_count: int
    dof: int

    def convert_to_t(self, scores: np.ndarray) -> np.ndarray:
        """Return the t of each score."""
        if self.column_count > 1:
            return np.interp(scores, *self._lookup_table)
        return scores * np.sqrt((self.dof - 1) / np.maximum(self.dof - scores**2, 1e-6 * self.dof))

    def convert_to_score(self, t: float) -> float:
        """Return the score of a positive `t`."""
        if self.column_count > 1:
            return float(np.interp(t, *self._lookup_table[::-1]))
        return t * (self.dof / (self.dof - 1 + t**2)) ** 0.5

    @cached_property
    def _lookup_table(self) -> tuple[np.ndarray, np.ndarray]:
        """Scores and their t. Under the null hypothesis, score^2 / dof has a beta distribution."""
        residual_dof = self.dof - self.column_count
        p = 2 * stdtr(residual_dof, -_T_GRID)
        p = p[p > _MIN_TAIL_PROBABILITY]
        fractions = betainccinv(self.column_count / 2, residual_dof / 2, p)
        return np.sqrt(self.dof * fractions), _T_GRID[: len(p)]
