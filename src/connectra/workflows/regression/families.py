"""The sets of comparisons that are corrected together: the tested terms, and pairs of levels."""

from dataclasses import dataclass
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from connectra.design.formula import iter_column_names
from connectra.design.matrix import Design
from connectra.exceptions import InputError
from connectra.inference.hypotheses import Hypothesis
from connectra.results.schema.contrasts import ContrastSpec
from connectra.results.schema.regression import EffectSpec
from connectra.workflows.regression.contrasts import Contrast, build_contrasts

MAX_PAIRWISE_LEVELS = 20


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


def build_pairwise_family(design: Design, factor: str) -> Family:
    """Return the comparisons of all pairs of levels of a tested `factor`, a column or a term."""
    term, levels = _find_tested_factor(design, factor)
    if len(levels) > MAX_PAIRWISE_LEVELS:
        raise InputError(
            f"{term} has {len(levels)} levels, but `pairwise` compares at most "
            f"{MAX_PAIRWISE_LEVELS}. Merge levels, or select some with `where`.",
            *("pairwise", "where"),
        )
    indices, effects = design.terms[term], {}
    level_values = np.eye(len(levels))[:, 1:]  # the reference level has no column
    for low, high in combinations(range(len(levels)), 2):
        name = f"{term}[{levels[high]} - {levels[low]}]"
        spec = ContrastSpec("levels", term, levels[low], levels[high])
        effects[name] = TestedEffect(
            EffectSpec(name, term, name, spec, is_pairwise=True),
            Hypothesis((indices[high - 1],), indices[low - 1] if low else None),
            Contrast(indices, level_values[[low, high]], spec),
        )
    return Family({name: effect.hypothesis for name, effect in effects.items()}, effects)


def _find_tested_factor(design: Design, factor: str) -> tuple[str, list[str]]:
    for term in design.spec[: len(design.terms)]:
        name, node = next(iter(term.items()))
        names = {text.casefold() for text in (name, *iter_column_names(node))}
        if len(term) == 1 and "levels" in node and factor.strip("`").casefold() in names:
            return name, node["levels"]
    raise InputError(
        f"`pairwise` is '{factor}', which is not a factor in `test`. Add it there, as "
        f"C({factor}) if its levels are numbers.",
        *("pairwise", "test"),
    )
