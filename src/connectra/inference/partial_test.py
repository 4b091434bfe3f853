"""The partial sign-flip test of each term's effect on the connectome, given all other columns."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import false_discovery_control

from connectra._utils.arrays import is_large
from connectra._utils.parallel import Runner
from connectra.exceptions import InputError
from connectra.inference.basis import find_disjoint_columns
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.intervals import Estimates, fit_least_squares
from connectra.inference.multiple_testing import (
    compute_max_statistic_p,
    compute_minimum_p,
)
from connectra.inference.random_effects import RandomEffects
from connectra.inference.sign_flips import run_sign_flips
from connectra.inference.statistics import (
    MaxScore,
    MaxWhitenedScore,
    QuadraticForm,
    ScoreHistogram,
    Statistic,
    compute_pooled_p,
)
from connectra.inference.weighting import (
    Groups,
    compute_column_norms,
    compute_reciprocal,
    normalize_edges,
)

_MIN_GROUP_COUNT = 6  # with five, no p-value can be below 2 / 2^5 = 0.0625
_MIN_RESIDUAL_DOF = 3
_TERM_STATISTICS = (MaxScore(), MaxWhitenedScore(), QuadraticForm())


@dataclass(frozen=True)
class PartialTest:
    """The result of `run_partial_test`. All arrays but `p` have shape (tested columns, M).

    Attributes
    ----------
    p : ndarray of shape (terms,)
        Family-wise across the terms.
    estimate, ci_low, ci_high : ndarray
        The coefficient and its 95% interval, in edge units per unit of the column.
    t : ndarray
        From the variance-weighted regression.
    p_fwer : ndarray
        Family-wise across all edges of all tested columns.
    q : ndarray
        Benjamini-Hochberg adjusted across the edges of one term.
    notes : list of str
        One sentence per term that too few scans determine.
    """

    p: np.ndarray
    estimate: np.ndarray
    ci_low: np.ndarray
    ci_high: np.ndarray
    t: np.ndarray
    p_fwer: np.ndarray
    q: np.ndarray
    notes: list[str]


def run_partial_test(
    edges: np.ndarray,
    design: np.ndarray,
    terms: Mapping[str, Sequence[int] | Hypothesis],
    groups: np.ndarray | None = None,
    *,
    unharmonized: np.ndarray | None = None,
    flips: int = 9999,
    seed: int = 0,
    runner: Runner | None = None,
) -> PartialTest:
    """Test each term, adjusting for all other columns of the design.

    Parameters
    ----------
    edges : ndarray of shape (n, M)
        The responses.
    design : ndarray of shape (n, p)
        Of full rank, without an intercept.
    terms : mapping
        The column indices of each tested term, or a `Hypothesis` on a linear contrast. The
        rows of the result follow this order.
    groups : ndarray of shape (n,) or (n, levels), optional
        Nested labels, outermost first. Scans with equal outermost labels are flipped together.
    unharmonized : ndarray of shape (n, M), optional
        The responses before ComBat, which rescales effects. If given, the estimates are theirs.
    flips : int
        The number of random sign flips. With 0, the p-values are NaN.
    seed : int
        Determines the signs.
    runner : Runner, optional
        Runs the batches of flips (default: on all cores).

    Returns
    -------
    PartialTest
    """
    grouping = Groups(groups, len(edges))
    design = prepare_design(design, grouping)
    tested = {
        name: term if isinstance(term, Hypothesis) else Hypothesis(tuple(term))
        for name, term in terms.items()
    }
    _check_testable(design, tested, grouping)
    columns = [Hypothesis((c,), term.weights) for term in tested.values() for c in term.columns]
    column_terms = np.repeat(list(tested), [len(term.columns) for term in tested.values()])
    normalized = normalize_edges(edges, grouping)
    contrasts = np.vstack([term.build_contrasts(design.shape[1]) for term in tested.values()])
    estimated = edges if unharmonized is None else unharmonized
    random_effects = RandomEffects(normalized, design, grouping)
    fit = fit_least_squares(estimated, random_effects, design, contrasts, grouping)
    if len(grouping.levels) > 1:  # the row weights of each hypothesis whiten a single level
        random_effects.whiten_inplace(normalized)
        design = random_effects.whiten_rows(design)
    # Each whole term is a hypothesis, and so is each column given the rest of its term.
    hypotheses: dict[Hypothesis, list[Statistic]] = {
        t: [*_TERM_STATISTICS] for t in tested.values()
    }
    for column in columns:
        hypotheses.setdefault(column, [MaxScore()]).append(ScoreHistogram())
    results = run_sign_flips(
        normalized,
        design,
        grouping,
        hypotheses,
        flips=flips,
        seed=seed,
        runner=runner,
        uses_cosets=is_large(edges.shape),
    )

    by_column = [results[column] for column in columns]
    t = np.array([result.t for result in by_column])
    p, p_fwer, q = np.full(len(terms), np.nan), np.full_like(t, np.nan), np.full_like(t, np.nan)
    if flips:
        by_term = [results[term].statistics for term in tested.values()]
        p = compute_minimum_p(np.array([[null[s] for s in _TERM_STATISTICS] for null in by_term]))
        maxima = np.max([result.statistics[MaxScore()] for result in by_column], axis=0)
        p_fwer = compute_max_statistic_p(maxima, np.square([r.scores for r in by_column]))
        pooled = np.array(
            [compute_pooled_p(r.statistics[ScoreHistogram()], r.scores) for r in by_column]
        )
        for rows in np.array(list(terms))[:, None] == column_terms:
            q[rows] = false_discovery_control(pooled[rows], axis=None).reshape(-1, t.shape[1])
    low, high = fit.estimate - fit.margin, fit.estimate + fit.margin
    notes = _describe_unsupported_terms(column_terms, fit, grouping)
    return PartialTest(p, fit.estimate, low, high, t, p_fwer, q, notes)


def prepare_design(design: np.ndarray, groups: Groups) -> np.ndarray:
    """Centre `design`, (n, p), append the intercept and rotate the rows by `groups`."""
    means = np.where(find_disjoint_columns(design), 0, design.mean(axis=0))  # preserves sparsity
    rotated = groups.rotate_rows(np.column_stack([design - means, np.ones(len(design))]))
    return np.where(np.abs(rotated) > 1e-14 * np.abs(rotated).max(axis=0), rotated, 0)


def _check_testable(design: np.ndarray, terms: dict[str, Hypothesis], groups: Groups) -> None:
    scan_count, column_count = design.shape
    if groups.count < _MIN_GROUP_COUNT:
        raise InputError(
            f"There are only {groups.count} {_name_sampling_units(groups)}, and a p-value of 0.05 "
            f"needs {_MIN_GROUP_COUNT}. Use `groups` for participants or families, and `adjust` "
            "for a column with few values, such as site.",
            *("groups", "adjust"),
        )
    if scan_count - column_count < _MIN_RESIDUAL_DOF:
        raise InputError(
            f"The design has {column_count} columns with the intercept, more than {scan_count} "
            f"scans can support: {_MIN_RESIDUAL_DOF} residual degrees of freedom are required. "
            "Remove terms, or merge levels of a factor."
        )
    if groups.count == scan_count:
        return
    within = (design * compute_reciprocal(compute_column_norms(design)))[~groups.is_mean]
    within_rank = np.linalg.matrix_rank(within, tol=1e-8)
    if groups.count - (column_count - within_rank) >= _MIN_RESIDUAL_DOF:
        return
    for name, term in terms.items():
        reduced_rank = np.linalg.matrix_rank(np.delete(within, term.columns, axis=1), tol=1e-8)
        if within_rank - reduced_rank < len(term.columns):
            raise InputError(
                f"'{name}' can only be tested between groups, and {groups.count} groups are too "
                f"few for the {column_count - within_rank} columns that are constant within them. "
                "Remove terms, or merge levels of a factor."
            )


def _describe_unsupported_terms(
    column_terms: np.ndarray, fit: Estimates, groups: Groups
) -> list[str]:
    notes, units = [], _name_sampling_units(groups)
    for name in dict.fromkeys(column_terms):
        count = fit.effective_group_count[column_terms == name].min()
        if count < _MIN_GROUP_COUNT - 0.5:
            notes.append(
                f"A level or an extreme value of '{name}' is estimated from about {count:.0f} of "
                f"the {units}, too few for sign flips to detect its effect. "
                "A large p-value is not evidence of no effect."
            )
        if np.isnan(fit.margin[column_terms == name, 0]).any():
            notes.append(
                f"An estimate for '{name}' has no confidence interval: it depends on a single one "
                f"of the {units}, whose variance cannot be estimated."
            )
    return notes


def _name_sampling_units(groups: Groups) -> str:
    return "scans" if groups.count == len(groups.codes) else "groups"
