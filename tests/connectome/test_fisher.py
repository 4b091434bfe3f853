import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.linalg import expm, logm

from connectra import InputError, from_fisher, to_fisher
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle


def simulate_correlations(count, regions, seed=0):
    draws = np.random.default_rng(seed).standard_normal((count, regions, 3 * regions))
    return np.array([np.corrcoef(series) for series in draws])


def test_edges_are_the_lower_triangle_of_the_logarithm():
    stack = simulate_correlations(3, 7)
    expected = [logm(matrix)[np.tril_indices(7, -1)] for matrix in stack]
    np.testing.assert_allclose(to_fisher(stack), expected, atol=1e-12)


@given(st.floats(-0.999, 0.999))
def test_fisher_transform_of_two_regions_is_arctanh(r):
    np.testing.assert_allclose(to_fisher([[1, r], [r, 1]]), [np.arctanh(r)], atol=1e-12)
    np.testing.assert_allclose(from_fisher([np.arctanh(r)]), [[1, r], [r, 1]], atol=1e-10)


@given(st.integers(2, 12), st.floats(0, 1), st.integers(0, 100))
def test_from_fisher_returns_a_correlation_matrix_that_round_trips(regions, scale, seed):
    edges = np.random.default_rng(seed).normal(0, scale, regions * (regions - 1) // 2)
    matrix = from_fisher(edges)
    assert (matrix.diagonal() == 1).all()
    assert np.linalg.eigvalsh(matrix)[0] > 0
    np.testing.assert_allclose(to_fisher(matrix), edges, atol=1e-7)


def test_ill_conditioned_inverse_matches_fixed_point_iteration():
    edges = np.random.default_rng(0).normal(0, 4.5, 45)
    logarithm, diagonal = build_symmetric_matrix(edges), np.zeros(10)
    for _ in range(3000):
        diagonal -= np.log(expm(logarithm + np.diag(diagonal)).diagonal())
    assert np.ptp(np.linalg.eigvalsh(logarithm + np.diag(diagonal))) > np.log(1e15)
    np.testing.assert_allclose(from_fisher(edges), expm(logarithm + np.diag(diagonal)), atol=1e-9)


def test_from_fisher_is_independent_of_the_other_rows():
    edges = np.random.default_rng(0).normal(0, [[0.01], [0.3], [3]], (3, 28))
    np.testing.assert_allclose(from_fisher(edges), [from_fisher(row) for row in edges], atol=1e-10)
    assert from_fisher(edges[:0]).shape == (0, 8, 8)


def test_to_fisher_is_permutation_equivariant():
    matrix, order = simulate_correlations(1, 6)[0], [3, 1, 5, 0, 2, 4]
    expected = build_symmetric_matrix(to_fisher(matrix))[np.ix_(order, order)]
    np.testing.assert_allclose(
        to_fisher(matrix[np.ix_(order, order)]), extract_lower_triangle(expected), atol=1e-12
    )


def test_leading_axes_are_preserved_for_any_job_count():
    stack = simulate_correlations(300, 30).reshape(2, 150, 30, 30)
    edges = to_fisher(stack, jobs=2)
    assert edges.shape == (2, 150, 435)
    np.testing.assert_array_equal(edges, to_fisher(stack, jobs=1))
    np.testing.assert_allclose(from_fisher(edges), stack, atol=1e-9)


def test_hcp_edges_match_the_published_edges(shared_data):
    published = np.load(shared_data / "hcp" / "reference.npz")["edges"]
    edges = to_fisher(np.load(shared_data / "hcp" / "networks.npy"))
    np.testing.assert_allclose(edges, published, atol=1e-5)


@pytest.mark.parametrize(
    ("matrix", "message"),
    [
        ([[1, 0.5], [0.1, 1]], "not symmetric"),
        ([[2, 0.5], [0.5, 2]], "diagonal"),
        ([[1, np.nan], [np.nan, 1]], "missing"),
        ([[1, 1.2], [1.2, 1]], "indefinite"),
        (np.ones((3, 4)), "shape"),
    ],
)
def test_invalid_correlation_matrix_raises(matrix, message):
    with pytest.raises(InputError, match=message):
        to_fisher(matrix)


def test_non_triangular_edge_count_raises():
    with pytest.raises(InputError, match="4 edges"):
        from_fisher(np.zeros(4))
