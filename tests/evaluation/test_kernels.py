import numpy as np
import pytest
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from connectra.evaluation import kernels
from connectra.targets.binary import BinaryTarget


def simulate_features(n=80, feature_count=200, shift=0.15, seed=0):
    rng = np.random.default_rng(seed)
    y = (rng.random(n) < 0.4).astype(int)
    return (rng.standard_normal((n, feature_count)) + shift * y[:, None]) / np.sqrt(
        feature_count
    ), y


def center_values(values):
    return values - values.mean()


@pytest.mark.parametrize("feature_count", [3, 200])
def test_logistic_path_matches_scikit_learn(feature_count):
    x, y = simulate_features(feature_count=feature_count)
    train = np.arange(10, 70)
    path = kernels.fit_logistic_path(x @ x.T, train, y[train])
    for cost, values in zip(kernels.LOGISTIC_COSTS, path, strict=True):
        reference = LogisticRegression(C=cost, solver="newton-cg", tol=1e-10).fit(
            x[train], y[train]
        )
        np.testing.assert_allclose(values, x @ reference.coef_[0], atol=2e-3)


def test_ridge_path_matches_scikit_learn():
    x, _ = simulate_features()
    y, train = 50 + x[:, :9].sum(axis=1), np.arange(10, 70)
    x -= x[train].mean(axis=0)
    path = kernels.fit_ridge_path(x @ x.T, train, y[train])
    for penalty, values in zip(kernels.RIDGE_PENALTIES, path, strict=True):
        expected = x @ Ridge(penalty).fit(x[train], y[train]).coef_
        np.testing.assert_allclose(values, expected, atol=1e-9)


def test_svms_match_scikit_learn_on_the_features():
    x, y = simulate_features()
    train = np.arange(10, 70)
    references = [
        SVC(C=cost, kernel=kernel, gamma=1).fit(x[train], y[train])
        for kernel in ("linear", "rbf")
        for cost in kernels.SVM_COSTS
    ]
    for reference, values in zip(
        references, kernels.fit_svm_path(x @ x.T, train, y[train]), strict=True
    ):
        np.testing.assert_allclose(
            center_values(values), center_values(reference.decision_function(x)), atol=1e-4
        )


@pytest.mark.parametrize("learner", [kernels.fit_logistic_path, kernels.fit_svm_path])
def test_tuned_models_rank_well_and_are_calibrated(learner):
    x, y = simulate_features(n=1200, shift=0.2)
    probability = kernels.compute_tuned_predictions(
        learner, BinaryTarget(), x @ x.T, y[:200], np.arange(200) % 5
    )
    assert roc_auc_score(y[200:], probability) > 0.9
    assert np.mean((probability - y[200:]) ** 2) == pytest.approx(
        np.mean(probability * (1 - probability)), abs=0.03
    )


def test_confound_regression_on_gram_matches_regression_on_features():
    x, y = simulate_features()
    confounds = np.random.default_rng(1).standard_normal((80, 3))
    x += confounds[:, :1]
    train = np.arange(60)
    residuals = x - LinearRegression().fit(confounds[train], x[train]).predict(confounds)
    np.testing.assert_allclose(
        kernels._compute_outputs(kernels.fit_logistic_path, y[:, None], x @ x.T, train, confounds),
        kernels._compute_outputs(
            kernels.fit_logistic_path, y[:, None], residuals @ residuals.T, train, None
        ),
        atol=1e-6,
    )


def test_null_probabilities_stay_near_prevalence_with_many_site_confounds():
    x, y = simulate_features(n=120, feature_count=3000, shift=0)
    sites = np.eye(30)[np.arange(120) % 30]
    inner = np.random.default_rng(0).permutation(90) % 5
    probability = kernels.compute_tuned_predictions(
        kernels.fit_logistic_path, BinaryTarget(), x @ x.T, y[:90], inner, sites
    )
    assert np.abs(probability - y[:90].mean()).max() < 0.25


def test_constant_feature_predicts_prevalence():
    y = np.array([0, 0, 1] * 5)
    probability = kernels.compute_tuned_predictions(
        kernels.fit_logistic_path, BinaryTarget(), np.full((20, 20), 3.0), y, np.arange(15) % 5
    )
    np.testing.assert_allclose(probability, 1 / 3)


@pytest.mark.parametrize("seed", range(6))
def test_logistic_path_converges_on_separable_skewed_feature(seed):
    rng = np.random.default_rng(seed)
    motion = rng.lognormal(0, 1.2, 300)
    features = np.column_stack([motion, np.eye(15)[rng.integers(15, size=300)]])
    features = (features - features.mean(0)) / features.std(0) / 4
    y = (motion > np.median(motion)).astype(float)
    outputs = kernels.fit_logistic_path(features @ features.T, np.arange(300), y)[-1]
    model = LogisticRegression(C=kernels.LOGISTIC_COSTS[-1], tol=1e-10, max_iter=10000)
    expected = features @ model.fit(features, y).coef_[0]
    np.testing.assert_allclose(outputs, expected, rtol=0.01, atol=0.02)
