"""Whitening and row weights."""

import numpy as np
import pytest

from connectra.inference.intervals import compute_random_intercept_weights
from connectra.inference.partial_test import prepare_design
from connectra.inference.random_effects import whiten_groups
from connectra.inference.weighting import Groups, compute_leverage_weights, normalize_edges


def test_whitened_design_has_the_gram_matrix_of_generalized_least_squares():
    rng = np.random.default_rng(0)
    person = np.repeat(np.arange(100), rng.integers(1, 6, 100))
    time = np.arange(len(person)) - np.searchsorted(person, person)
    is_same = person[:, None] == person
    covariance = np.eye(len(person)) + is_same * (2 + np.outer(time, time))
    edges = np.linalg.cholesky(covariance) @ rng.normal(size=(len(person), 300))
    groups, columns = Groups(person, len(person)), np.column_stack([time, person % 2])
    whitened = whiten_groups(
        normalize_edges(edges, groups), prepare_design(columns, groups), groups
    )
    design = np.column_stack([columns - columns.mean(axis=0), np.ones(len(person))])
    expected = design.T @ np.linalg.solve(covariance, design)
    np.testing.assert_allclose(whitened.T @ whitened, expected, rtol=0.05, atol=0.5)


def test_weight_of_a_group_depends_on_its_size_and_not_on_its_own_residuals():
    rng, sizes = np.random.default_rng(0), np.array([40, 25, 15, 12, 10, 8, 6, 4])
    codes = np.repeat(np.arange(8), sizes)
    shifts = rng.normal(size=(8, 200)) * np.array([1, 1, 1, 3, 1, 1, 1, 1])[:, None]
    groups, edges = Groups(codes, 120), shifts[codes] + rng.normal(size=(120, 200))
    design = prepare_design(codes[:, None] % 2, groups)
    variances = (
        compute_random_intercept_weights(normalize_edges(edges, groups), design, groups) ** -2
    )
    between = (variances[groups.is_mean] - variances[1]) / sizes
    assert between == pytest.approx(between[0])


@pytest.mark.parametrize(("count", "sd", "expected"), [(10, 2, 0.5), (10, 0.5, 1), (30, 2, 1)])
def test_only_a_noisier_minority_is_downweighted(count, sd, expected):
    is_member, groups = np.arange(60) < count, Groups(None, 60)
    edges = np.random.default_rng(0).normal(size=(60, 400)) * np.where(is_member, sd, 1)[:, None]
    design = prepare_design(is_member[:, None] * 1.0, groups)
    weights = compute_leverage_weights(normalize_edges(edges, groups), design, [0])
    np.testing.assert_allclose(weights / weights[-1], np.where(is_member, expected, 1), rtol=0.05)
