import numpy as np
from numpy.testing import assert_allclose
from sklearn.linear_model import LinearRegression

from connectra.connectome.confounds import fit_confounds, remove_confounds

RNG = np.random.default_rng(0)
CONFOUNDS = RNG.standard_normal((40, 3))
FEATURES = RNG.standard_normal((40, 6)) + CONFOUNDS @ RNG.standard_normal((3, 6)) + 5


def compute_test_residuals(features, confounds):
    return remove_confounds(
        features[30:], confounds[30:], fit_confounds(features[:30], confounds[:30])
    )


def test_held_out_residuals_match_scikit_learn():
    predicted = LinearRegression().fit(CONFOUNDS[:30], FEATURES[:30]).predict(CONFOUNDS[30:])
    actual = compute_test_residuals(FEATURES.reshape(40, 2, 3), CONFOUNDS)
    assert_allclose(actual, (FEATURES[30:] - predicted).reshape(10, 2, 3))


def test_without_confounds_the_training_mean_is_removed():
    actual = remove_confounds(FEATURES[30:], None, fit_confounds(FEATURES[:30], None))
    assert_allclose(actual, FEATURES[30:] - FEATURES[:30].mean(axis=0))


def test_residuals_are_invariant_to_units_duplicate_columns_and_unseen_sites():
    unseen = np.arange(40) >= 30
    degenerate = np.column_stack([CONFOUNDS * [1e-9, 1, 1e9], CONFOUNDS[:, 1], unseen])
    assert_allclose(
        compute_test_residuals(FEATURES, degenerate),
        compute_test_residuals(FEATURES, CONFOUNDS),
        atol=1e-9,
    )


def test_float32_residuals_are_accurate_for_a_confound_with_a_large_mean():
    dates = CONFOUNDS + np.array([2e7, 0, 0])
    actual = compute_test_residuals(FEATURES.astype(np.float32), dates)
    assert actual.dtype == np.float32
    assert_allclose(actual, compute_test_residuals(FEATURES, CONFOUNDS), atol=1e-4)
