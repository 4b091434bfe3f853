import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

from connectra.inference.view_tests import TargetTest


def simulate_views(rng, scan_count, region_count=6):
    noise = rng.standard_normal((scan_count, region_count, region_count))
    return {
        "symmetric": noise + noise.mT,
        "antisymmetric": noise - noise.mT,
        "region": rng.standard_normal((scan_count, region_count, 1)),
    }


@pytest.mark.parametrize(
    "response",
    [np.arange(90)[:, None] % 2, np.linspace(0, 2, 90)[:, None], np.tile(np.eye(3), (30, 1))],
)
def test_planted_regions_and_edges_are_the_significant_ones(response):
    rng = np.random.default_rng(0)
    first, second = simulate_views(rng, 90), simulate_views(rng, 90, 4)
    first["antisymmetric"][:, 1, 4] += 4 * response[:, -1]
    first["antisymmetric"][:, 4, 1] -= 4 * response[:, -1]
    second["region"][:, 2, 0] += 3 * response[:, -1]
    result = TargetTest(response.astype(float)).test_views([first.items(), second.items()])
    edges, regions = result.atlases
    assert result.p < 0.01
    assert_array_equal(np.argwhere(edges.edge_p_fwer <= 0.01), [[1, 4], [4, 1]])
    # Several classes are tested jointly, so their t has no sign.
    assert edges.edge_t[1, 4] == edges.edge_t[4, 1] * (-1 if response.shape[1] == 1 else 1) > 4
    assert edges.edge_view[1, 4] == "antisymmetric"
    assert_array_equal(np.flatnonzero(edges.region_p_fwer <= 0.01), [1, 4])
    assert_array_equal(np.flatnonzero(regions.region_p_fwer <= 0.01), [2])
    assert regions.region_view[2] == "region"


def test_edge_t_is_near_least_squares_for_equally_variable_scans():
    rng = np.random.default_rng(0)
    view, (y, age) = simulate_views(rng, 40, 150)["symmetric"], rng.standard_normal((2, 40))
    sites = np.arange(40) % 3
    result = TargetTest(y[:, None], None, [sites], age[:, None], flips=19).test_views(
        [[("a", view)]]
    )
    design = np.column_stack([y, age, np.eye(3)[sites]])
    coefficients, squared_errors = np.linalg.lstsq(design, view.reshape(40, -1))[:2]
    errors = np.sqrt(squared_errors / 35 * np.linalg.inv(design.T @ design)[0, 0])
    # The scans' estimated weights differ from 1 by about 1 / sqrt(edges).
    assert_allclose(result.atlases[0].edge_t.ravel(), coefficients[0] / errors, atol=0.1)


def count_rejections(structure, is_declared):
    """Return the rejections at 0.2 of regions, edges and the global test in 100 null cohorts."""
    counts = np.zeros(3)
    for seed in range(100):
        rng = np.random.default_rng(seed)
        levels = np.arange(36) // (3 if structure == "groups" else 12)
        views, effects = simulate_views(rng, 36, 3), simulate_views(rng, 12, 3)
        views = {name: view + 2 * effects[name][levels] for name, view in views.items()}
        y = rng.standard_normal((12, 1))[levels] + 0.3 * rng.standard_normal((36, 1))
        options = {structure: levels if structure == "groups" else [levels]} if is_declared else {}
        result = TargetTest(y, seed=seed, flips=49, **options).test_views([views.items()])
        atlas = result.atlases[0]
        counts += np.array([atlas.region_p_fwer.min(), atlas.edge_p_fwer.min(), result.p]) <= 0.201
    return counts


@pytest.mark.parametrize("structure", ["groups", "strata"])
def test_family_wise_error_rate_holds_under_dependence(structure):
    # The counts are binomial with mean 20 and standard deviation 4.
    assert_allclose(count_rejections(structure, True), 20, atol=11)
    assert count_rejections(structure, False).min() > 60


def test_paired_design_is_compared_within_groups():
    rng = np.random.default_rng(0)
    groups, y = np.arange(40) // 2, np.arange(40)[:, None] % 2.0
    views = simulate_views(rng, 40)
    views["region"][:, 3] += 3 * y
    result = TargetTest(y, groups).test_views([views.items()]).atlases[0]
    assert_array_equal(np.flatnonzero(result.region_p_fwer <= 0.01), [3])


def test_family_wise_error_rate_holds_for_repeated_scans_within_families():
    persons, p_values = np.arange(80) // 2, []
    for seed in range(40):
        rng = np.random.default_rng(seed)
        views = {
            "view": 2 * simulate_views(rng, 40, 12)["symmetric"][persons]
            + simulate_views(rng, 80, 12)["symmetric"]
        }
        y = rng.standard_normal((40, 1))[persons]
        p_values.append(
            TargetTest(y, persons // 2, seed=seed, flips=99).test_views([views.items()]).p
        )
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def draw_noise(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("variance_inflation", [1, 2])
def test_p_of_values_matches_t_test_with_inflated_variance(variance_inflation):
    y = np.arange(400) % 2
    values = draw_noise(400) + 0.2 * y
    z = abs(stats.ttest_ind(values[1::2], values[::2]).statistic)
    actual = TargetTest(1.0 * y[:, None], flips=3999).test_values(values, variance_inflation)
    assert actual == pytest.approx(2 * stats.norm.sf(z / variance_inflation**0.5), abs=0.02)


def test_p_of_values_for_three_classes_matches_analysis_of_variance():
    y = np.arange(600) % 3
    values = draw_noise(600) + 0.1 * (y == 1)
    expected = stats.f_oneway(*values.reshape(200, 3).T).pvalue
    actual = TargetTest(np.eye(3)[y], flips=3999).test_values(values)
    assert actual == pytest.approx(expected, abs=0.03)


def test_null_p_of_values_is_uniform_despite_folds_repeated_scans_and_skew():
    persons = np.arange(40).repeat(2)
    folds = persons // 10
    y = (persons % 10 <= 2 * folds)[:, None] * 1.0
    p_values = [
        TargetTest(y, persons, [folds], seed=seed, flips=199).test_values(
            np.exp(draw_noise(40, seed=seed))[persons] + 5 * folds
        )
        for seed in range(150)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01


def test_null_p_of_values_is_uniform_after_adjusting_for_confound():
    y = np.arange(60)[:, None] % 2.0
    site = np.where(np.arange(60)[:, None] % 5, y, 1 - y)
    cohorts = [draw_noise(60, seed=seed) + 3 * site[:, 0] for seed in range(80)]
    assert TargetTest(y).test_values(cohorts[0]) < 0.05
    p_values = [
        TargetTest(y, confounds=site, seed=seed, flips=199).test_values(values)
        for seed, values in enumerate(cohorts)
    ]
    assert stats.kstest(p_values, "uniform").pvalue > 0.01
    assert TargetTest(y, confounds=7 * y).test_values(cohorts[0]) == 1


def test_p_of_values_ignores_offsets_of_strata():
    y, blocks, values = np.arange(40)[:, None] % 3.0, np.arange(40) // 20, draw_noise(40)
    test = TargetTest(y, strata=[blocks])
    assert test.test_values(values) == test.test_values(values + 9 * blocks)
