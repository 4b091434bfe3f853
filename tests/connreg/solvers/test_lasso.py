import numpy as np
import pytest
from sklearn.linear_model import LassoCV
from sklearn.model_selection import PredefinedSplit

from connectra.connreg.solvers import lasso
from connectra.connreg.solvers.lasso import draw_folds, fit_lasso
from connectra.exceptions import ConvergenceError, InputError


def draw_regression(rows, columns, correlation, edges=12, seed=0):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(rows, columns)) * np.sqrt(1 - correlation)
    x += rng.normal(size=(rows, 1)) * np.sqrt(correlation)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    coef = rng.normal(size=(columns, edges)) * (rng.random((columns, edges)) < 0.25)
    y = x @ coef + rng.normal(size=(rows, edges))
    return x, y - y.mean(axis=0)


def fit_seeded(x, y, **options):
    return fit_lasso(x, y, rng=np.random.default_rng(1), **options)


@pytest.mark.parametrize(
    ("rows", "columns", "correlation", "group_size"),
    [(60, 1, 0, 1), (83, 7, 0.3, 1), (50, 12, 0.9, 1), (64, 5, 0.5, 8)],
)
def test_lasso_matches_scikit_learn(rows, columns, correlation, group_size):
    x, y = draw_regression(rows, columns, correlation, edges=3)
    groups = np.arange(rows) // group_size
    split = PredefinedSplit(draw_folds(rows, np.random.default_rng(1), groups))
    oracle = LassoCV(cv=split, tol=1e-12, max_iter=100_000)
    expected = np.array([oracle.fit(x, edge).coef_ for edge in y.T]).T
    coef = fit_seeded(x, y, groups=groups)
    assert expected.any()
    np.testing.assert_allclose(coef, expected, atol=1e-7)
    assert np.array_equal(coef != 0, np.abs(expected) > 1e-12)


def test_degenerate_columns_satisfy_optimality_conditions():
    x, y = draw_regression(40, 6, 0.999, edges=300)
    rare = np.arange(40) == 3
    x = np.column_stack([x, x[:, 0], -x[:, 1], np.zeros(40), (rare - rare.mean()) / rare.std()])
    y[:, 0] = 0
    coef = fit_seeded(x, y)
    products = x.T @ (y - x @ coef)
    bound = np.sign(coef) * np.abs(products).max(axis=0)
    np.testing.assert_allclose(products[coef != 0], bound[coef != 0], rtol=1e-6)
    assert coef.any()
    assert not coef[8].any()
    assert not coef[:, 0].any()


def test_refit_is_least_squares_on_the_same_support():
    x, y = draw_regression(70, 8, 0.5)
    shrunk, refitted = fit_seeded(x, y), fit_seeded(x, y, refit=True)
    assert np.array_equal(shrunk != 0, refitted != 0)
    np.testing.assert_allclose((x.T @ (y - x @ refitted))[shrunk != 0], 0, atol=1e-9)


def test_folds_keep_groups_together():
    groups = np.random.default_rng(0).integers(30, size=100)
    folds = draw_folds(100, np.random.default_rng(0), groups)
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
    assert set(folds) == set(range(10))
    with pytest.raises(InputError, match="one group"):
        draw_folds(100, np.random.default_rng(0), np.zeros(100))


def test_unterminated_path_raises_convergence_error(monkeypatch):
    monkeypatch.setattr(lasso, "_solve_at_penalties", lambda *_: False)
    with pytest.raises(ConvergenceError, match="lasso"):
        fit_seeded(*draw_regression(40, 3, 0))
