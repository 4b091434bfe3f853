import numpy as np
import pytest
from scipy.stats import norm
from skglm.penalties import SLOPE

from connectra.connreg.solvers import slope
from connectra.connreg.solvers.slope import solve_slope
from connectra.exceptions import ConvergenceError


def draw_regression(rows, columns, correlation, edges, density=0.3):
    rng = np.random.default_rng(columns)
    x = rng.normal(size=(rows, columns)) * np.sqrt(1 - correlation)
    x += rng.normal(size=(rows, 1)) * np.sqrt(correlation)
    x = (x - x.mean(axis=0)) / x.std(axis=0)
    y = x @ (rng.random((columns, edges)) < density) * 0.6 + rng.normal(size=(rows, edges))
    return x, y - y.mean(axis=0)


def fit_slope(x, y, **options):
    return solve_slope(x.T @ x, x.T @ y, (y**2).sum(axis=0), **options)


def solve_reference_slope(x, y):
    """Algorithm 5 of Bogdan et al. (2015), by plain proximal gradient on skglm's penalty."""
    rows, columns = x.shape
    critical = norm.ppf(1 - 0.01 * np.arange(1, columns + 1) / (2 * columns)) * np.sqrt(rows)
    step = 1 / np.linalg.norm(x, 2) ** 2
    coef, support = np.zeros(columns), None
    while not np.array_equal(support, support := coef != 0):
        residual = y - x[:, support] @ np.linalg.lstsq(x[:, support], y)[0]
        penalty = SLOPE(critical * np.sqrt(residual @ residual / (rows - support.sum() - 1)))
        previous = np.inf
        while np.abs(coef - previous).max() > 1e-12:
            previous, coef = coef, penalty.prox_vec(coef + step * x.T @ (y - x @ coef), step)
    return coef


@pytest.mark.parametrize(("columns", "correlation"), [(1, 0), (7, 0.3), (20, 0.7)])
def test_slope_matches_skglm(columns, correlation):
    x, y = draw_regression(100, columns, correlation, edges=8)
    expected = np.array([solve_reference_slope(x, edge) for edge in y.T]).T
    coef = fit_slope(x, y, dof=99)
    assert expected.any()
    np.testing.assert_allclose(coef, expected, atol=1e-6)
    assert np.array_equal(coef != 0, expected != 0)


def test_noise_is_selected_at_about_the_nominal_rate():
    x, y = draw_regression(400, 6, 0, edges=10_000, density=0)
    assert 0.006 < fit_slope(x, y, dof=399).any(axis=0).mean() < 0.013


def test_refit_is_least_squares_on_the_same_support():
    x, y = draw_regression(80, 8, 0.4, edges=20)
    shrunk, refitted = fit_slope(x, y, dof=79), fit_slope(x, y, dof=79, refit=True)
    assert np.array_equal(shrunk != 0, refitted != 0)
    np.testing.assert_allclose((x.T @ (y - x @ refitted))[shrunk != 0], 0, atol=1e-9)


def test_duplicate_columns_share_an_effect_and_zero_inputs_get_none():
    x, y = draw_regression(80, 3, 0.999, edges=50)
    x = np.column_stack([x, x[:, 0], np.zeros(80)])
    y[:, 0], y[:, 1] = 0, x[:, 1]
    coef = fit_slope(x, y, dof=79)
    np.testing.assert_allclose(coef[0], coef[3], atol=1e-9)
    np.testing.assert_allclose(coef[:, 1], [0, 1, 0, 0, 0], atol=1e-3)
    assert not coef[4].any()
    assert not coef[:, 0].any()


def test_slope_is_scale_equivariant():
    x, y = draw_regression(80, 5, 0.2, edges=10)
    np.testing.assert_allclose(fit_slope(x, y * 1e-6, dof=79) * 1e6, fit_slope(x, y, dof=79))


def test_unconverged_descent_raises_convergence_error(monkeypatch):
    monkeypatch.setattr(slope, "_solve_all_edges", lambda *_: False)
    with pytest.raises(ConvergenceError, match="SLOPE"):
        fit_slope(*draw_regression(40, 3, 0, edges=2), dof=39)
