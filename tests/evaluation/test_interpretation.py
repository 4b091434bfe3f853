import numpy as np
import pytest
from scipy import stats

from connectra.evaluation import interpretation
from connectra.evaluation.interpretation import compute_association_p
from connectra.evaluation.region_test import AtlasSignificance
from connectra.evaluation.splits import Labels
from connectra.targets.multiclass import MulticlassTarget


def draw_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def build_significance(size):
    regions, edges = np.arange(size), np.arange(size**2).reshape(size, size)
    return AtlasSignificance(regions, regions, regions, edges, edges, edges)


def test_p_matches_exact_permutation_test():
    y = np.arange(12) % 2
    values = draw_noise(12) + y
    exact = stats.ttest_ind(values[1::2], values[::2], method=stats.PermutationMethod()).pvalue
    actual = compute_association_p(values, Labels(y), np.zeros(12, dtype=int))
    assert actual == pytest.approx(exact, abs=0.02)


def test_variance_inflation_scales_normal_deviate():
    y = np.arange(400) % 2
    values = draw_noise(400) + 0.2 * y
    z = abs(stats.ttest_ind(values[1::2], values[::2]).statistic)
    actual = compute_association_p(values, Labels(y), 0 * y, variance_inflation=2)
    assert actual == pytest.approx(2 * stats.norm.sf(z / 2**0.5), abs=0.025)


def test_p_for_three_classes_matches_analysis_of_variance():
    y = np.arange(60) % 3
    values, labels = draw_noise(60) + 0.3 * (y == 1), Labels(y, target=MulticlassTarget((0, 1, 2)))
    expected = stats.f_oneway(*values.reshape(20, 3).T).pvalue
    assert compute_association_p(values, labels, 0 * y) == pytest.approx(expected, abs=0.03)


def test_null_p_values_are_uniform_despite_folds_repeated_scans_and_skew(monkeypatch):
    monkeypatch.setattr(interpretation, "PERMUTATION_COUNT", 199)
    persons = np.arange(40).repeat(2)
    fold_indices = persons // 10
    labels = Labels((persons % 10 <= 2 * fold_indices).astype(int), persons)
    p_values = []
    for seed in range(150):
        values = np.exp(draw_noise(40, seed=seed))[persons] + 5 * fold_indices
        p_values.append(compute_association_p(values, labels, fold_indices, seed))
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_null_p_values_are_uniform_after_adjusting_for_confound(monkeypatch):
    monkeypatch.setattr(interpretation, "PERMUTATION_COUNT", 199)
    y, fold_indices = np.arange(60) % 2, np.arange(60) // 20
    site = np.where(np.arange(60) % 5, y, 1 - y)[:, None].astype(float)
    cohorts = [draw_noise(60, seed=seed) + 3 * site[:, 0] for seed in range(80)]
    assert compute_association_p(cohorts[0], Labels(y), fold_indices) < 0.05
    p_values = [
        compute_association_p(x, Labels(y), fold_indices, i, site) for i, x in enumerate(cohorts)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert compute_association_p(cohorts[0], Labels(y), fold_indices, 0, 7.0 * y[:, None]) == 1


def test_sparsity_matches_row_perplexity():
    halves = np.kron(np.eye(2), np.full((2, 2), 0.5))
    graphs = np.stack([np.full((4, 4), 0.25), halves, np.eye(4)])
    np.testing.assert_allclose(interpretation.compute_sparsity(graphs), [0, 0.5, 0.75], atol=1e-12)


def test_region_table_has_selection_share_per_class():
    kept, labels = np.array([[0, 1], [1, 2], [1, 2], [0, 2]]), Labels(np.array([1, 0, 0, 1]))
    table = interpretation.build_region_table(list("abcd"), labels, kept, build_significance(4))
    assert table.kept.tolist() == [0.5, 0.75, 0.75, 0]
    assert table.kept_positive.tolist() == [1, 0.5, 0.5, 0]
    assert table.kept_negative.tolist() == [0, 1, 1, 0]


def test_edge_source_is_graph_column_and_target_is_row():
    y = np.arange(20) % 2
    graphs = draw_noise(20, 3, 3)
    graphs[y == 1, 0, 2] += 10
    means = interpretation.compute_stratum_means(graphs, Labels(y))
    table = interpretation.build_edge_table(list("abc"), Labels(y), means, build_significance(3))
    top = table.loc[table.mean_positive.idxmax()]
    assert (top.source, top.target, top.t) == ("c", "a", 2)
    assert top.mean_positive == pytest.approx(graphs[y == 1, 0, 2].mean())


def test_permutations_stay_within_blocks():
    y, blocks, values = np.arange(40) % 2, np.arange(40) // 20, draw_noise(40)
    by_block = compute_association_p(values, Labels(y, blocks=blocks), 0 * y)
    assert by_block == compute_association_p(values + 9 * blocks, Labels(y), blocks)
