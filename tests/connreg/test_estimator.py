import numpy as np
import pytest
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from connectra import ConnReg, InputError, from_fisher, to_fisher


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    covariates, edges = rng.standard_normal((150, 3)), rng.normal(0.1, 0.05, (150, 15))
    edges[:, 4] += 0.1 * covariates[:, 1]
    return covariates, from_fisher(edges)


@pytest.mark.parametrize("method", ["mssl", "slope", "lasso"])
def test_predict_returns_correlation_matrices_with_planted_effect(cohort, method):
    model = clone(ConnReg(method=method)).fit(*cohort)
    assert (model.coef_.shape, model.intercept_.shape) == ((15, 3), (15,))
    assert model.precision_.shape == (15, 15)
    low, high = predicted = model.predict([[0, 0, 0], [0, 30, 0]])
    assert (np.linalg.eigvalsh(predicted) > 0).all()
    assert (high.diagonal() == 1).all()
    assert (to_fisher(high) - to_fisher(low))[4] == pytest.approx(3, rel=0.2)


def test_fit_accepts_connectomes_or_edges(cohort):
    covariates, connectomes = cohort
    from_edges = ConnReg().fit(covariates, to_fisher(connectomes))
    np.testing.assert_array_equal(ConnReg().fit(*cohort).coef_, from_edges.coef_)


class EdgeRegressor(ConnReg):
    """Predicts in the space of `y`, as the generic checks assume; `predict` returns matrices."""

    predict = ConnReg.predict_edges


@parametrize_with_checks(
    [EdgeRegressor(method) for method in ("mssl", "slope", "lasso")],
    expected_failed_checks=lambda _: {"check_regressor_multioutput": "10 columns on 11 rows"},
)
def test_estimator_passes_scikit_learn_checks(estimator, check, monkeypatch):
    monkeypatch.setattr("connectra.connreg.problem.MIN_RESIDUAL_DOF", 1)  # checks use 10 rows
    check(estimator)


@pytest.mark.parametrize("random_state", [None, np.random.RandomState(0), np.int64(3)])
def test_lasso_accepts_every_kind_of_random_state(cohort, random_state):
    model = ConnReg("lasso", random_state=random_state).fit(*cohort)
    assert model.coef_[4, 1] == pytest.approx(0.1, rel=0.2)


def test_grid_search_finds_a_predictive_model(cohort):
    search = GridSearchCV(ConnReg(), {"method": ["mssl", "slope"]}, cv=3).fit(*cohort)
    assert search.best_score_ > 0


@pytest.mark.parametrize("method", ["mssl", "slope", "lasso"])
def test_adjustment_removes_confound_exactly(cohort, method):
    covariates, connectomes = cohort
    rng = np.random.default_rng(1)
    confound, effect = covariates[:, :1] + rng.standard_normal((150, 1)), rng.normal(0, 0.01, 15)
    edges = to_fisher(connectomes)
    clean = ConnReg(method).fit(covariates, edges, adjust=confound)
    confounded = ConnReg(method).fit(covariates, edges + confound * effect, adjust=confound)
    np.testing.assert_allclose(confounded.coef_, clean.coef_, atol=1e-6)
    np.testing.assert_allclose(
        (confounded.adjust_coef_ - clean.adjust_coef_)[:, 0], effect, atol=1e-6
    )


def test_invalid_input_raises_input_error(cohort):
    covariates, connectomes = cohort
    with pytest.raises(InputError, match="Column 3 of X is constant"):
        ConnReg().fit(np.column_stack([covariates, np.ones(150)]), connectomes)
    with pytest.raises(InputError, match="more than 8 scans can support"):
        ConnReg().fit(covariates[:8], connectomes[:8])
    with pytest.raises(InputError, match="got 'ridge'"):
        ConnReg("ridge").fit(*cohort)
