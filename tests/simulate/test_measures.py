import numpy as np
import pytest
from sklearn.metrics import roc_auc_score, roc_curve

from connectra.simulate.measures import compute_selection_measures, compute_test_measures


@pytest.mark.parametrize("null_rate", [0.0002, 0.05, 0.8])
def test_selection_measures_agree_with_scikit_learn(null_rate):
    rng = np.random.default_rng(0)
    truth = rng.random((30, 45)) < 0.1
    stability = rng.binomial(20, np.where(truth, rng.random(truth.shape) ** 0.3, null_rate)) / 20
    actual = compute_selection_measures(stability, truth)

    false_rates, true_rates, thresholds = roc_curve(
        truth.ravel(), stability.ravel(), drop_intermediate=False
    )
    assert actual["tp"] == true_rates[false_rates <= 0.01].max()
    assert actual["threshold"] == thresholds[false_rates > 0.01].max()
    # scikit-learn rescales the area so that chance, 0.01 / 2 here, scores a half.
    rescaled = roc_auc_score(truth.ravel(), stability.ravel(), max_fpr=0.01)
    assert actual["pauc"] == pytest.approx(0.005 + (2 * rescaled - 1) * 0.995)


def test_perfect_ranking_scores_one():
    truth = np.eye(30, 45)
    assert compute_selection_measures(truth, truth) == {"tp": 1, "pauc": 1, "threshold": 0}


def test_power_counts_covariates_and_error_counts_data_sets():
    truth = np.array([[1, 0], [0, 2], [0, 0], [0, 0]])
    assert compute_test_measures(np.array([0.05, 0.06, 1, 0.2]), truth) == {
        "power": 0.5,
        "error": 0,
    }
    assert compute_test_measures(np.array([0, 0, 1, 0.01]), truth) == {"power": 1, "error": 1}
