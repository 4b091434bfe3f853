import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from sklearn.covariance import graphical_lasso as sklearn_graphical_lasso

from connectra.connreg.solvers.graphical_lasso import solve_graphical_lasso


def draw_sample_covariance(rows, size, rng):
    mixed = rng.standard_normal((rows, size)) @ (np.eye(size) + rng.normal(0, 0.25, (size, size)))
    return mixed.T @ mixed / rows


def solve_to_convergence(sample, penalty, start=None):
    covariance, precision = start or (np.eye(len(sample)), np.eye(len(sample)))
    assert solve_graphical_lasso(sample, penalty, covariance, precision, 1e-10)
    return covariance, precision


@given(st.integers(1, 20), st.integers(5, 80), st.integers(0, 100))
def test_solution_satisfies_optimality_conditions(size, rows, seed):
    rng = np.random.default_rng(seed)
    sample, penalty = draw_sample_covariance(rows, size, rng), rng.uniform(0.01, 0.3, (size, size))
    penalty += penalty.T
    _, precision = solve_to_convergence(sample, penalty)
    gradient, active = np.linalg.inv(precision) - sample, precision != 0
    np.testing.assert_allclose(gradient[active], (penalty * np.sign(precision))[active], atol=1e-6)
    assert (np.abs(gradient) <= penalty + 1e-6).all()


def test_solution_matches_scikit_learn():
    sample = draw_sample_covariance(200, 25, np.random.default_rng(0))
    _, precision = solve_to_convergence(sample, np.full((25, 25), 0.15))
    # A penalty on the diagonal, which scikit-learn lacks, equals adding it to the sample's.
    _, expected = sklearn_graphical_lasso(
        sample + 0.15 * np.eye(25), 0.15, tol=1e-9, enet_tol=1e-12
    )
    assert 0 < np.mean(expected == 0) < 0.9
    np.testing.assert_allclose(precision, expected, atol=1e-6)


def test_solution_is_independent_of_warm_start():
    rng, penalty = np.random.default_rng(1), np.full((15, 15), 0.05)
    first, second = draw_sample_covariance(10, 15, rng), 9 * draw_sample_covariance(10, 15, rng)
    warm = solve_to_convergence(second, penalty, solve_to_convergence(first, penalty))
    np.testing.assert_allclose(warm[1], solve_to_convergence(second, penalty)[1], atol=1e-6)
