"""Comparisons of all pairs of levels of a factor, overall or within each level of another."""

from itertools import combinations, product

import numpy as np
import pandas as pd

from connectra.design.factors import evaluate_encoded_factor
from connectra.design.formula import Node, iter_column_names, mask_quoted
from connectra.design.matrix import Design
from connectra.exceptions import InputError
from connectra.inference.hypotheses import Hypothesis
from connectra.results.schema.contrasts import Condition, ContrastSpec
from connectra.results.schema.regression import EffectSpec
from connectra.workflows.regression.contrasts import Contrast, find_conditions, is_within_variable
from connectra.workflows.regression.families import Family, TestedEffect

MAX_PAIRWISE_LEVELS = 20


def build_pairwise_family(
    design: Design, pairwise: str, participants: pd.DataFrame, persons: np.ndarray | None = None
) -> Family:
    """Return the comparisons that `pairwise`, "factor" or "factor | factor", specifies.

    `participants` and `persons` have the rows of `design`.
    """
    factors = _find_factors(design, pairwise)
    (name, levels), *moderators = ((name, node["levels"]) for name, node in factors.items())
    if len(levels) > MAX_PAIRWISE_LEVELS:
        raise InputError(
            f"{name} has {len(levels)} levels, but `pairwise` compares at most "
            f"{MAX_PAIRWISE_LEVELS}. Merge levels, or select some with `where`.",
            *("pairwise", "where"),
        )
    # The columns that the first factor changes, and that no variable outside `factors` does.
    terms = [term for term in design.spec if name in term and set(term) <= set(factors)]
    if untested := [":".join(term) for term in terms if ":".join(term) not in design.terms]:
        raise InputError(
            f"`pairwise` compares the levels of {name}, so {untested[0]} must be tested. Move it "
            "from `adjust` to `test`, which fits the same model.",
            *("pairwise", "adjust", "test"),
        )
    columns = [column for term in terms for column in design.terms[":".join(term)]]
    cells = np.array([evaluate_encoded_factor(n, factors[n], participants) for n in factors]).T
    is_within = is_within_variable(np.eye(len(levels))[cells[:, 0]], persons)
    fixed = [c for t in terms for c in find_conditions(design, t) if c.variable not in factors]
    term, effects = next(":".join(t) for t in terms if len(t) == len(factors)), {}
    for stratum in product(*(range(len(values)) for _, values in moderators)):
        conditions = [
            Condition(n, values[i]) for (n, values), i in zip(moderators, stratum, strict=True)
        ]
        suffix = "".join(f" | {c.variable} = {c.value}" for c in conditions)
        # Every cell has a scan, because the design has full rank.
        rows = [(cells == (level, *stratum)).all(axis=1).argmax() for level in range(len(levels))]
        for low, high in combinations(range(len(levels)), 2):
            values, weights = (
                design.matrix[[rows[low], rows[high]]][:, columns],
                np.zeros(design.n_tested),
            )
            weights[columns] = values[1] - values[0]
            key = f"{name}[{levels[high]} - {levels[low]}{suffix}]"
            spec = ContrastSpec(
                *("levels", name, levels[low], levels[high]),
                conditions=(*conditions, *dict.fromkeys(fixed)),
                is_within=is_within,
            )
            effects[key] = TestedEffect(
                EffectSpec(key, term, key, spec, is_pairwise=True),
                Hypothesis.from_contrast(weights),
                Contrast(columns, values, spec),
            )
    return Family({key: effect.hypothesis for key, effect in effects.items()}, effects)


def _find_factors(design: Design, pairwise: str) -> dict[str, Node]:
    """Return the factors that `pairwise` names, whose interaction must be a tested term."""
    if not isinstance(pairwise, str):
        raise InputError('`pairwise` must be text, such as "session | arm".', "pairwise")
    tested = design.spec[: len(design.terms)]
    factors = {n: node for term in tested[::-1] for n, node in term.items() if "levels" in node}

    def find_factor(text: str) -> str | None:
        key = text.strip().strip("`").casefold()
        for name, node in factors.items():
            if key in (alias.casefold() for alias in (name, *iter_column_names(node))):
                return name
        return None

    first, separator, _ = mask_quoted(pairwise).partition("|")
    is_split = separator and find_factor(pairwise) is None
    texts = [pairwise[: len(first)], pairwise[len(first) + 1 :]] if is_split else [pairwise]
    names = [name for text in texts if (name := find_factor(text))]
    has_third_part = is_split and "|" in mask_quoted(texts[1])
    if has_third_part or not all(map(str.strip, texts)) or len(set(names)) < len(names):
        raise InputError(
            f"`pairwise` must be one factor, or two such as \"session | arm\", got '{pairwise}'.",
            "pairwise",
        )
    if set(names) in map(set, tested) and len(names) == len(texts):
        return {name: factors[name] for name in names}
    if not is_split:
        raise InputError(
            f"`pairwise` is '{pairwise}', which is not a factor in `test`. Add it there, as "
            f"C({pairwise}) if its levels are numbers.",
            *("pairwise", "test"),
        )
    left, right = (find_factor(text) or f"C({text.strip()})" for text in texts)
    raise InputError(
        f"`pairwise` is '{pairwise}', which needs two factors and their interaction in `test`. "
        f"Write {right} * {left} there.",
        *("pairwise", "test"),
    )
