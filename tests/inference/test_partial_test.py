import itertools
import tracemalloc

import numpy as np
import pytest
from scipy import stats
from sklearn.covariance import ledoit_wolf

from connectra._utils.parallel import Runner
from connectra.exceptions import InputError
from connectra.inference import basis, sign_flips, statistics
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.partial_test import prepare_design, run_partial_test
from connectra.inference.weighting import Groups, normalize_edges

TERMS = {"first": [0], "pair": [1, 2]}
FIELDS = ("p", "estimate", "ci_low", "ci_high", "t", "p_fwer", "q")


def draw_study(rows=40, edges=21, effect=0.8, seed=0):
    """Four columns, of which the first moves three edges; subjects differ in variance."""
    rng = np.random.default_rng(seed)
    design = rng.normal(size=(rows, 4))
    noise = rng.normal(size=(rows, edges)) + rng.normal(size=(rows, 1))
    values = noise * rng.uniform(0.7, 1.4, (rows, 1))
    values[:, :3] += effect * design[:, :1]
    return values, design


def run_test(edges, design, terms=TERMS, flips=499, **options):
    return run_partial_test(edges, design, terms, flips=flips, **{"runner": Runner(1)} | options)


def compute_residuals(values, others):
    return values - others @ np.linalg.pinv(others) @ values


def compute_weighted_model(edges, design, columns):
    """Return the tested columns, the others and unit-norm residuals, at equal row variances."""
    others = np.column_stack([np.delete(design, columns, axis=1), np.ones(len(design))])
    w, count = np.ones((len(edges), 1)), edges.shape[1]
    for last in (False, False, False, True):
        y = compute_residuals(w * edges, w * others)
        y /= np.linalg.norm(y, axis=0)
        if last:
            return w * design[:, columns], w * others, y
        free = compute_residuals(np.eye(len(y)), w * others).diagonal()[:, None]
        variance = (y**2).sum(axis=1, keepdims=True) / free / w**2
        w = ((count * variance / variance.mean() + 4) / (count + 4)) ** -0.5


def enumerate_flips(edges, design, columns):
    """Return the scores, (flips, columns, M), and the three statistics; flip 0 is the data."""
    x, others, y = compute_weighted_model(edges, design, columns)
    signs = np.array(list(itertools.product([1], *[(1, -1)] * (len(y) - 1))))
    flipped = np.linalg.qr(
        compute_residuals(signs[:, :, None] * compute_residuals(x, others), others)
    )[0]
    u, whitener = flipped.mT @ y, np.linalg.inv(ledoit_wolf(y, assume_centered=True)[0])
    white = u @ whitener / np.linalg.norm(y @ whitener, axis=0)
    largest = [(scores**2).sum(axis=1).max(axis=1) for scores in (u, white)]
    return u, np.array([*largest, (u @ whitener * u).sum(axis=(1, 2))])


@pytest.mark.parametrize(("count", "seed"), [(10, 0), (10, 1), (28, 2), (28, 3)])
def test_p_values_match_exhaustive_enumeration(count, seed):
    edges, design = draw_study(14, count, effect=1.5, seed=seed)
    result = run_test(edges, design, flips=19_999)

    values = np.array([enumerate_flips(edges, design, term)[1] for term in TERMS.values()])
    smallest = stats.rankdata(-values, "max", axis=2).min(axis=1)
    p = (smallest.min(axis=0) <= smallest[:, :1]).mean(axis=1)
    np.testing.assert_allclose(result.p, p, atol=0.01, rtol=0.03)

    sizes = np.abs([enumerate_flips(edges, design, [column])[0][:, 0] for column in range(3)])
    p_fwer = (sizes.max(axis=(0, 2)) >= sizes[:, 0, :, None]).mean(axis=2)
    np.testing.assert_allclose(result.p_fwer, p_fwer, atol=0.01)

    pooled = np.array([(size.ravel() >= size[0, :, None]).mean(axis=1) for size in sizes])
    for term in TERMS.values():
        q = stats.false_discovery_control(pooled[term], axis=None)
        np.testing.assert_allclose(result.q[term].ravel(), q, rtol=0.1)


def evaluate_statistics(edges, design, columns, family, flips):
    groups, hypotheses = Groups(None, len(edges)), {Hypothesis(tuple(columns)): family}
    edges, design = normalize_edges(edges, groups), prepare_design(design, groups)
    (result,) = sign_flips.run_sign_flips(
        edges, design, groups, hypotheses, flips=flips, seed=0, runner=Runner(1)
    ).values()
    return result.statistics


class FirstEdgeScore(statistics.Statistic):
    def add_tile(self, accumulator, tile):
        if tile.edges.start == 0:
            accumulator += tile.scores[:, 0, 0]


def test_custom_statistic_gets_the_same_flips_on_a_second_response():
    edges, design = draw_study()
    first, second = (
        evaluate_statistics(values, design, [1], [FirstEdgeScore()], 1200)[FirstEdgeScore()]
        for values in (edges, -np.tanh(edges / 10))
    )
    assert first.shape == (1201,)
    x, others, y = compute_weighted_model(edges, design, [1])
    correlation = compute_residuals(x, others)[:, 0] @ y[:, 0]
    correlation /= np.linalg.norm(compute_residuals(x, others))
    assert first[0] == pytest.approx(correlation * np.sqrt(40 - 4), abs=1e-4)
    assert np.corrcoef(first, second)[0, 1] < -0.98


@pytest.mark.parametrize("groups", [None, np.arange(240) // 2])
def test_sparse_basis_of_a_large_factor_matches_the_dense_basis(groups, monkeypatch):
    edges, design = draw_study(240)
    design = np.column_stack([np.eye(40)[np.arange(240) // 6][:, 1:], design[:, :1]])
    terms = {"factor": list(range(39)), "slope": [39]}
    rotated = prepare_design(design, Groups(groups, 240))
    assert basis.find_disjoint_columns(rotated).sum() == 39
    actual = run_test(edges, design, terms, flips=99, groups=groups)
    monkeypatch.setattr(basis, "_MIN_DISJOINT_COLUMNS", 1000)
    expected = run_test(edges, design, terms, flips=99, groups=groups)
    for name in ("estimate", "ci_low", "t"):
        np.testing.assert_allclose(getattr(actual, name), getattr(expected, name), atol=1e-3)
    np.testing.assert_allclose(actual.p, expected.p, atol=0.011)
    np.testing.assert_allclose(actual.p_fwer, expected.p_fwer, atol=0.021)


@pytest.mark.parametrize("count", [10, 600])
@pytest.mark.parametrize("columns", TERMS.values())
def test_flip_statistics_match_explicit_formulas(count, columns):
    edges, design = draw_study(11, count)
    family = [statistics.MaxScore(), statistics.MaxWhitenedScore(), statistics.QuadraticForm()]
    actual = np.array(list(evaluate_statistics(edges, design, columns, family, 299).values()))
    expected = enumerate_flips(edges, design, columns)[1]
    actual, expected = np.log(actual / actual[:, :1]), np.log(expected / expected[:, :1])
    assert np.abs(actual[:, :, None] - expected[:, None]).max(axis=0).min(axis=1).max() < 1e-3


def test_t_is_that_of_weighted_least_squares():
    edges, design = draw_study()
    x, others, y = compute_weighted_model(edges, design, [1])
    full = np.column_stack([x, others])
    coef, squares = np.linalg.lstsq(full, y)[:2]
    errors = np.sqrt(squares / (40 - 5) * np.linalg.inv(full.T @ full)[0, 0])
    np.testing.assert_allclose(run_test(edges, design).t[1], coef[0] / errors, atol=1e-4)


def test_group_difference_has_welch_standard_error():
    edges, label = draw_study(30)[0], np.arange(30) < 10
    result = run_test(edges, label[:, None] * 1.0, {"label": [0]}, flips=0)
    difference = edges[label].mean(axis=0) - edges[~label].mean(axis=0)
    error = difference / stats.ttest_ind(edges[label], edges[~label], equal_var=False).statistic
    dof = (1 / 10 + 1 / 20) ** 2 / (1 / (10**2 * 9) + 1 / (20**2 * 19))
    np.testing.assert_allclose(result.estimate[0], difference)
    np.testing.assert_allclose(result.ci_high[0] - difference, stats.t.ppf(0.975, dof) * error)
    assert np.isnan([*result.p, *result.p_fwer.flat, *result.q.flat]).all()


def test_paired_scans_get_the_paired_interval():
    edges, (person, after) = draw_study(40)[0], np.divmod(np.arange(40), 2)
    result = run_test(edges, after[:, None] * 1.0, {"after": [0]}, groups=person)
    paired = stats.ttest_rel(edges[1::2], edges[::2]).confidence_interval()
    np.testing.assert_allclose([result.ci_low[0], result.ci_high[0]], paired)


def test_strong_effect_reaches_the_minimum_p():
    edges, design = draw_study(300, effect=1.5)
    result = run_test(edges, design, {str(column): [column] for column in range(4)}, flips=1999)
    assert result.p[0] == result.p_fwer.min() == 1 / 2000
    assert result.p[1:].min() > 0.05


def test_q_has_no_floor_from_the_number_of_flips():
    edges, design = draw_study(100, 4950, effect=1.5)
    q = run_test(edges, design, {"first": [0]}, flips=199).q[0]
    assert q[:3].max() < 0.05 < np.median(q)


def test_result_is_invariant_to_units_and_nuisance_effects():
    edges, design = draw_study()
    transformed = (edges + 30 * design[:, 3:]) * np.geomspace(1e-6, 1e3, 21) + 5
    before, after = (
        run_test(edges, design),
        run_test(transformed, design * [1e-5, 1, 1e4, 7] + 2000),
    )
    np.testing.assert_allclose(after.t, before.t, atol=1e-3)
    np.testing.assert_allclose(after.p, before.p, atol=0.005)


def test_factor_p_is_invariant_to_reference_level():
    edges, levels = draw_study(45, effect=0)[0], np.eye(3)[np.arange(45) % 3]
    first, last = (run_test(edges, x, {"factor": [0, 1]}).p for x in (levels[:, 1:], levels[:, :2]))
    assert first == pytest.approx(last, abs=0.003)


def test_copies_of_a_scan_add_no_evidence_within_a_group():
    edges, design = draw_study(30, effect=0.3)
    person = np.repeat(np.arange(30), 3)
    copies = edges[person] + np.random.default_rng(1).normal(0, 0.01, (90, 21))
    once = run_test(edges, design, {"first": [0]}, flips=1999)
    grouped = run_test(copies, design[person], {"first": [0]}, flips=1999, groups=person)
    assert run_test(copies, design[person], {"first": [0]}).p[0] < 0.01 < grouped.p[0]
    np.testing.assert_allclose(grouped.ci_high, once.ci_high, atol=0.02)


def test_result_is_invariant_to_batching_and_resumption(monkeypatch, tmp_path):
    edges, design = draw_study(effect=0.3)
    whole = run_test(edges, design, flips=2500)
    monkeypatch.setattr(sign_flips, "_MAX_RESIDENT_BYTES", 1)
    for _ in ("run", "resumed"):
        split = run_test(edges, design, flips=2500, runner=Runner(2, checkpoints=tmp_path))
        for name in FIELDS:
            np.testing.assert_array_equal(getattr(split, name), getattr(whole, name))
    assert (run_test(edges, design, flips=2500, seed=1).p != whole.p).any()


def test_constant_and_fully_explained_edges_are_never_significant():
    edges, design = draw_study()
    edges[:, 5], edges[:, 6] = 0.3, design[:, 3]
    result = run_test(edges, design)
    assert all(np.isfinite(getattr(result, name)).all() for name in FIELDS)
    assert (result.p_fwer[:, 5:7] == 1).all()
    assert (result.q[:, 5:7] == 1).all()


def test_memory_stays_near_that_of_the_edges_at_400_regions():
    edges, design = draw_study(200, 79_800)
    tracemalloc.start()
    run_test(edges, design, {"first": [0]}, flips=99)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.3 * edges.nbytes


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        (7, {}, "5 columns with the intercept, more than 7 scans can support"),
        (40, {"groups": np.arange(40) % 5}, "only 5 groups"),
    ],
)
def test_untestable_design_raises_input_error(rows, options, message):
    with pytest.raises(InputError, match=message):
        run_test(*draw_study(rows), **options)


def test_too_few_groups_for_between_group_columns_raises():
    edges, design = draw_study(28)
    family = np.arange(28) % 7
    with pytest.raises(InputError, match=r"'first' can only be tested between groups.* 7 groups"):
        run_test(edges, design[family], groups=family)


@pytest.mark.parametrize(("members", "notes"), [(1, 2), (3, 1), (12, 0)])
def test_small_level_is_noted(members, notes):
    label = (np.arange(40) < members)[:, None] * 1.0
    result = run_test(draw_study()[0], label, {"rare": [0]})
    assert len(result.notes) == notes
    assert all("'rare'" in note for note in result.notes)
