import numpy as np
import pytest

from connectra import InputError
from connectra._utils.parallel import Runner
from connectra._utils.random_streams import create_replicate_rng
from connectra.connreg.bootstrap import check_bootstrap_size, compute_stability, find_threshold
from connectra.connreg.model import create_solver, fit_sparse
from connectra.connreg.permutation import compute_paper_p, count_permuted_selections
from connectra.connreg.problem import EdgeMatrix, ProjectedDesign, SignFlip


def draw_data(effect, subjects=600, seed=0):
    rng = np.random.default_rng(seed)
    covariates = rng.standard_normal((subjects, 3))
    edges = rng.standard_normal((subjects, 28)) + 0.7 * rng.standard_normal((subjects, 1))
    edges[:, :3] += effect * covariates[:, :1]
    return covariates, edges


def estimate_stability(covariates, edges, method="mssl", groups=None):
    fit, data = fit_sparse(create_solver(method), covariates, edges, None, groups)
    return compute_stability(data, fit, 40, Runner(1), 0.05)


def test_paper_p_counts_the_data_as_one_permutation():
    null = np.array([[0, 0], [1, 0], [0, 3]])
    np.testing.assert_allclose(
        compute_paper_p(np.array([0, 1, 2, 4]), null), [1, 3 / 4, 2 / 4, 1 / 4]
    )


def test_products_are_those_of_the_resampled_and_flipped_edges():
    rng = np.random.default_rng(0)
    design, edges = draw_data(1, subjects=50)
    rows, signs = np.sort(rng.integers(50, size=50)), rng.choice([-1.0, 1.0], (50, 1))
    shift, effects = rng.standard_normal((50, 2)), rng.standard_normal((2, 28))
    projection = ProjectedDesign(design[rows, :2], design[rows, 2:])
    response = EdgeMatrix(projection, edges, rows, SignFlip(signs[rows], shift[rows], effects))
    full = np.column_stack([projection.x, design[rows, 2:], np.ones(50)])
    coef, squares, *_ = np.linalg.lstsq(full, (edges * signs + shift @ effects)[rows])
    np.testing.assert_allclose(response.least_squares[0], coef[:2])
    np.testing.assert_allclose(response.least_squares[1] ** 2, squares / 46)
    np.testing.assert_allclose(response.products[1], (response.compute_values() ** 2).sum(axis=0))


def test_batched_products_are_those_of_the_resampled_edges():
    rng = np.random.default_rng(0)
    design, edges = draw_data(1, subjects=50)
    rows, signs = np.sort(rng.integers(50, size=50)), rng.choice([-1.0, 1.0], (50, 1))
    flip = SignFlip(signs[rows], rng.standard_normal((50, 2))[rows], rng.standard_normal((2, 28)))
    projection, order = ProjectedDesign(design[rows, :2], design[rows, 2:]), rng.permutation(28)
    responses = [EdgeMatrix(projection, edges, rows, item) for item in (None, flip)]
    batches = [order[:4].reshape(4, 1), order[4:10].reshape(2, 3), order[10:].reshape(1, 18)]
    responses[0].share_products(responses[1:], batches)
    for response in responses:
        values = response.compute_values()
        np.testing.assert_allclose(response.products[0], projection.x.T @ values)
        np.testing.assert_allclose(response.products[1], (values**2).sum(axis=0))
    for batch in batches:
        blocks = responses[0].compute_values().T[batch]
        np.testing.assert_allclose(responses[0].compute_gram_blocks(batch), blocks @ blocks.mT)


def test_screened_permutations_match_full_refits():
    covariates, edges = (
        values**3 for values in draw_data(0, subjects=300)
    )  # outliers cause selections
    solver = create_solver("mssl")
    data = fit_sparse(solver, covariates, edges)[1]._replace(solver=solver)
    counts = count_permuted_selections(data, 300, Runner(1))
    orders = (
        create_replicate_rng(0, "permutation", index).permutation(300) for index in range(300)
    )
    fits = (fit_sparse(solver, covariates[order], edges)[0] for order in orders)
    full = [np.count_nonzero(fit.coef, axis=1) for fit in fits]
    has_selection = np.any(full, axis=1)
    assert has_selection.sum() >= 10
    assert np.sum((counts != full).any(axis=1)) <= 0.1 * has_selection.sum()


@pytest.mark.parametrize("method", ["mssl", "slope"])
def test_only_planted_effects_are_stable(method):
    stability = estimate_stability(*draw_data(0.4), method)
    assert np.flatnonzero(stability.stable).tolist() == [0, 1, 2]


def test_noise_has_no_stable_coefficient():
    stability = estimate_stability(*draw_data(0))
    assert stability.coef.any()
    assert not stability.stable.any()


def test_grouped_duplicate_scans_have_no_stable_coefficient():
    covariates, edges = (np.repeat(values, 6, axis=0) for values in draw_data(0, subjects=40))
    assert estimate_stability(covariates, edges).stable.any()
    assert not estimate_stability(covariates, edges, groups=np.arange(240) // 6).stable.any()


def test_threshold_exceeds_null_stabilities():
    false_counts = np.zeros((20, 50), int)
    false_counts[:, 0] = 12  # every null cohort has a coefficient of stability 0.6
    stability = np.array([1.0, 0.9, 0.6, 0.1])
    assert find_threshold(stability, false_counts, np.full(20, 20), 0.05) == 0.65
    assert find_threshold(stability[2:], false_counts, np.full(20, 20), 0.05) is None


def test_small_bootstrap_samples_are_rejected():
    with pytest.raises(InputError, match="3 groups"):
        check_bootstrap_size(90, 2, np.arange(90) % 3)
    with pytest.raises(InputError, match="support 15 columns"):
        check_bootstrap_size(26, 15, None)
