import numpy as np
import pytest
from sklearn.covariance import ledoit_wolf_shrinkage, shrunk_covariance

from connectra import InputError
from connectra.connectome.estimation import compute_correlations
from connectra.connectome.shrinkage import Shrinkage


def simulate_series(lengths, region_count=12):
    rng = np.random.default_rng(0)
    mixing = rng.normal(size=(region_count, region_count))
    return [rng.normal(size=(length, region_count)) @ mixing + 100 for length in lengths]


def compute_pearson(series):
    return np.array([np.corrcoef(scan.T) for scan in series])


def test_correlations_and_intensities_match_numpy_and_scikit_learn():
    series = simulate_series([8, 30, 55, 200, 90, 41])
    expected = [ledoit_wolf_shrinkage(scan / scan.std(axis=0)) for scan in series]
    correlations, intensities = compute_correlations(series)
    np.testing.assert_allclose(correlations, compute_pearson(series), atol=1e-12)
    np.testing.assert_allclose(intensities, expected, rtol=1e-10)
    assert Shrinkage.fit(correlations, intensities).intensity == pytest.approx(np.median(expected))


def test_transform_matches_scikit_learn_and_preserves_its_input():
    correlations = compute_pearson(simulate_series([30, 50, 70]))
    actual = Shrinkage(0.2).transform(correlations)
    np.testing.assert_allclose(actual, shrunk_covariance(correlations, 0.2), atol=1e-12)
    np.testing.assert_array_equal(Shrinkage(0.2).transform(correlations[0]), actual[0])


def test_gaps_are_ignored():
    (scan,) = simulate_series([40])
    with_gaps = np.insert(scan, [0, 7, 7], np.nan, axis=0)
    np.testing.assert_allclose(compute_correlations([with_gaps])[0], compute_pearson([scan]))


def test_intensity_is_capped_for_uncorrelated_series():
    series = np.random.default_rng(0).normal(size=(9, 500, 40))
    assert Shrinkage.fit(*compute_correlations(series)).intensity == 0.95


def test_constant_region_raises():
    series = simulate_series([30, 30])
    series[1][:, 3] = 0.1
    with pytest.raises(InputError, match="Series 2 has a constant"):
        compute_correlations(series)


@pytest.mark.parametrize("intensity", [-0.1, 1, np.nan])
def test_intensity_outside_the_unit_interval_raises(intensity):
    with pytest.raises(InputError, match="at least 0 and less than 1"):
        Shrinkage(intensity)


def test_well_conditioned_matrices_are_not_shrunk():
    correlations = compute_pearson(simulate_series([200, 300], region_count=5))
    assert Shrinkage.fit(correlations).intensity == 0


@pytest.mark.parametrize("decimals", [3, 15])
def test_singular_matrix_sets_the_intensity(decimals):
    correlations = compute_pearson(simulate_series([200, 6, 300])).round(decimals)
    shrinkage = Shrinkage.fit(correlations)
    assert np.linalg.eigvalsh(shrinkage.transform(correlations)).min() == pytest.approx(0.05)
    shrinkage.check_conditioning(correlations, ["a", "b", "c"])
    with pytest.raises(InputError, match="b is nearly singular"):
        Shrinkage(0.0).check_conditioning(correlations, ["a", "b", "c"])
