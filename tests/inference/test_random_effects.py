"""Whitening and row weights."""

import numpy as np
import pytest

from connectra.inference.partial_test import prepare_design, run_partial_test
from connectra.inference.random_effects import RandomEffects
from connectra.inference.variance_components import fit_covariance_roots
from connectra.inference.weighting import Groups, compute_leverage_weights, normalize_edges


def test_whitened_design_has_the_gram_matrix_of_generalized_least_squares():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(100), rng.integers(1, 6, 100))
    time = np.arange(len(person)) - np.searchsorted(person, person)
    is_same = person[:, None] == person
    covariance = np.eye(len(person)) + is_same * (2 + np.outer(time, time))
    edges = np.linalg.cholesky(covariance) @ rng.normal(size=(len(person), 300))
    groups, columns = Groups(person, len(person)), np.column_stack([time, person % 2])
    design = prepare_design(columns, groups)
    whitened = RandomEffects(normalize_edges(edges, groups), design, groups).whiten_rows(design)
    design = np.column_stack([columns - columns.mean(axis=0), np.ones(len(person))])
    expected = design.T @ np.linalg.solve(covariance, design)
    np.testing.assert_allclose(whitened.T @ whitened, expected, rtol=0.05, atol=0.5)


def test_weight_of_a_group_depends_on_its_size_and_not_on_its_own_residuals():
    rng, sizes = np.random.default_rng(0), np.array([40, 25, 15, 12, 10, 8, 6, 4])
    codes = np.repeat(np.arange(8), sizes)
    shifts = rng.normal(size=(8, 200)) * np.array([1, 1, 1, 3, 1, 1, 1, 1])[:, None]
    groups, edges = Groups(codes, 120), shifts[codes] + rng.normal(size=(120, 200))
    design = prepare_design(codes[:, None] % 2, groups)
    whitener = RandomEffects(normalize_edges(edges, groups), design, groups).whiten_rows(
        np.eye(120)
    )
    variances = whitener.diagonal() ** -2
    between = (variances[groups.is_mean] - variances[1]) / sizes
    assert between == pytest.approx(between[0])


@pytest.mark.parametrize(("count", "sd", "expected"), [(10, 2, 0.5), (10, 0.5, 1), (30, 2, 1)])
def test_only_a_noisier_minority_is_downweighted(count, sd, expected):
    is_member, groups = np.arange(60) < count, Groups(None, 60)
    edges = np.random.default_rng(0).normal(size=(60, 400)) * np.where(is_member, sd, 1)[:, None]
    design = prepare_design(is_member[:, None] * 1.0, groups)
    weights = compute_leverage_weights(normalize_edges(edges, groups), design, [0])
    np.testing.assert_allclose(weights / weights[-1], np.where(is_member, expected, 1), rtol=0.05)


def draw_nested_labels(rng, family_count=60):
    """Return the codes, (n, 3), of families, of their people and of those people's days."""
    levels = [np.arange(family_count)]
    for _ in range(3):
        rows = np.repeat(np.arange(len(levels[0])), rng.integers(1, 3, len(levels[0])))
        levels = [*(codes[rows] for codes in levels), np.arange(len(rows))]
    return rng.permutation(np.column_stack(levels[:-1]))


@pytest.mark.parametrize("slope_variance", [0, 1])
def test_nested_estimates_equal_generalized_least_squares_with_the_true_covariance(slope_variance):
    rng = np.random.default_rng(0)
    labels = draw_nested_labels(rng)
    columns = rng.normal(size=(len(labels), 2)) + rng.normal(size=(60, 2))[labels[:, 0]]
    is_same = labels[:, None] == labels
    covariance = np.eye(len(labels)) + is_same @ np.array([1.0, 2.0, 0.5])
    covariance += slope_variance * is_same[..., 1] * np.outer(columns[:, 0], columns[:, 0])
    edges = np.linalg.cholesky(covariance) @ rng.normal(size=(len(labels), 200))
    design = np.column_stack([columns, np.ones(len(labels))])
    weighted = np.linalg.solve(covariance, design)
    variances = np.linalg.inv(design.T @ weighted)
    result = run_partial_test(edges, columns, {"x": [0, 1]}, labels, flips=0)
    errors = result.estimate - (variances @ weighted.T @ edges)[:2]
    assert np.sqrt((errors**2).mean(axis=1) / variances.diagonal()[:2]).max() < 0.1
    assert ((result.ci_low < 0) & (result.ci_high > 0)).mean() == pytest.approx(0.95, abs=0.03)


def test_variance_components_maximize_the_dense_likelihood():
    rng = np.random.default_rng(1)
    labels = draw_nested_labels(rng, 12)
    z = np.column_stack([np.ones(len(labels)), rng.normal(size=len(labels))])
    residuals = rng.normal(size=(len(labels), 64))
    for codes in labels.T:
        residuals += np.einsum("nq,nqm->nm", z, rng.normal(size=(len(labels), 2, 64))[codes])

    def compute_deviance(roots):
        parts = (
            (z @ r @ r.T @ z.T) * (c[:, None] == c) for r, c in zip(roots, labels.T, strict=True)
        )
        covariance = np.eye(len(z)) + sum(parts)
        squares = np.vdot(residuals, np.linalg.solve(covariance, residuals))
        penalty = np.vdot(roots, roots)
        return 64 * (np.linalg.slogdet(covariance)[1] + len(z) * np.log(squares)) + penalty

    roots = fit_covariance_roots(z, residuals, Groups(labels, len(z)).levels, [2, 2, 2])
    for step in 0.01 * rng.normal(size=(10, *roots.shape)):
        assert compute_deviance(roots) < min(map(compute_deviance, (roots + step, roots - step)))


@pytest.mark.parametrize("share", [0.0, 0.1, 0.25, 0.6, 0.95])
def test_variance_share_of_one_level_is_recovered(share):
    rng, labels = np.random.default_rng(0), np.arange(200) // 2
    noise, groups = rng.normal(size=(2, 200, 100)), Groups(labels, 200)
    edges = normalize_edges(share**0.5 * noise[0, labels] + (1 - share) ** 0.5 * noise[1], groups)
    design = prepare_design(rng.normal(size=(100, 1))[labels], groups)
    (variance,) = RandomEffects(edges, design, groups).variances
    assert variance / (1 + variance) == pytest.approx(share, abs=0.03)
