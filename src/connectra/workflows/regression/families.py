"""The sets of comparisons that are corrected together: the tested terms, and pairs of levels."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from connectra.design.matrix import Design
from connectra.inference.hypotheses import Hypothesis
from connectra.results.schema.regression import EffectSpec
from connectra.workflows.regression.contrasts import Contrast, build_contrasts


class TestedEffect(NamedTuple):
    """A null hypothesis on the correlations, and the contrast whose size is reported for it."""

    spec: EffectSpec
    hypothesis: Hypothesis
    contrast: Contrast


@dataclass(frozen=True)
class Family:
    """Comparisons that share a family-wise correction.

    Attributes
    ----------
    terms : dict of str to Hypothesis
        The rows of covariates.tsv.
    columns : dict of str to TestedEffect
        The values of `term` in edges.tsv, in the order of `terms`. A curve's share one effect.
    """

    terms: dict[str, Hypothesis]
    columns: dict[str, TestedEffect]

    @property
    def effects(self) -> list[TestedEffect]:
        """The distinct effects."""
        return [effect for name, effect in self.columns.items() if name == effect.spec.column]

    @property
    def is_pairwise(self) -> bool:
        """Whether the family compares pairs of levels."""
        return self.effects[0].spec.is_pairwise

    @property
    def effect_indices(self) -> np.ndarray:
        """The index in `effects` of each of `columns`."""
        return np.cumsum([name == effect.spec.column for name, effect in self.columns.items()]) - 1

    @property
    def column_indices(self) -> list[np.ndarray]:
        """The indices in `columns` of each of `terms`."""
        ends = np.cumsum([len(term.columns) for term in self.terms.values()])
        return np.split(np.arange(ends[-1]), ends[:-1])

    def build_effect_contrasts(self, column_count: int) -> dict[Hypothesis, np.ndarray]:
        """Return each effect's hypothesis and weights on `column_count` design columns."""
        weights = np.zeros((len(self.effects), column_count))
        for row, (_, _, contrast) in zip(weights, self.effects, strict=True):
            row[contrast.columns] = contrast.values[1] - contrast.values[0]
        return {effect.hypothesis: row for effect, row in zip(self.effects, weights, strict=True)}


def build_term_family(
    design: Design, participants: pd.DataFrame, persons: np.ndarray | None = None
) -> Family:
    """Return the tested terms, with one effect per column, except one per curve."""
    contrasts, columns = build_contrasts(design, participants, persons), {}
    for term, indices in design.terms.items():
        for index in indices:
            contrast, column = contrasts[index], design.columns[index]
            if contrast.spec.kind == "curve":
                spec = EffectSpec(term, term, design.columns[indices[0]], contrast.spec)
                columns[column] = TestedEffect(spec, Hypothesis(tuple(indices)), contrast)
            else:
                spec = EffectSpec(column, term, column, contrast.spec)
                columns[column] = TestedEffect(spec, Hypothesis((index,)), contrast)
    return Family({name: Hypothesis(tuple(term)) for name, term in design.terms.items()}, columns)
