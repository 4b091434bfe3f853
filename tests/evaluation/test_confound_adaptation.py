import numpy as np

from connectra.evaluation.confounds import Confounds, build_confound_matrix

SITES = np.array(["a", "a", "a", "b", "c", "b"])
AGES = np.array([[20.0], [30], [40], [50], [60], [70]])
LENGTHS = np.array([100, 200, 100, 200, 100, 10])


def test_new_site_gets_training_means_and_length_is_clipped():
    matrix = build_confound_matrix(AGES, SITES, ["a", "b", "c"], LENGTHS)
    actual = Confounds(matrix, SITES, True).adapt_test_rows(np.arange(4), np.array([4, 5]))
    np.testing.assert_array_equal(actual[:4], matrix[:4])
    np.testing.assert_allclose(actual[4:], [[60, 0.75, 0.25, 0, 0.0075], [70, 0, 1, 0, 0.01]])


def test_unknown_length_gets_training_mean():
    confounds = Confounds(build_confound_matrix(AGES, None, [], LENGTHS), has_length=True)
    actual = confounds.summarize_rows(np.arange(4)).adapt_matrix(np.array([[90, np.nan]]), None)
    np.testing.assert_allclose(actual, [[90, 0.0075]])
