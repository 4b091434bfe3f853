from itertools import pairwise

import numpy as np
import pytest
from scipy import stats
from scipy.sparse.csgraph import connected_components

from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import (
    build_symmetric_matrix,
    count_regions,
    extract_lower_triangle,
)
from connectra.inference.clusters import find_components
from connectra.inference.hypotheses import ScoreScale


def compute_edge_statistics(t, threshold):
    """Return each edge's component label (-1 if it has none), extent and TFCE."""
    edges = np.flatnonzero(np.abs(t) > threshold)
    components = find_components(edges, t[edges], EdgeSet(count_regions(len(t))), threshold)
    labels, extents, enhanced = np.full(len(t), -1), np.zeros(len(t)), np.zeros(len(t))
    for array, values in zip((labels, extents, enhanced), components[1:], strict=True):
        array[components.edges] = values
    return labels, extents, enhanced


def compute_expected_extents(t, threshold):
    extents = np.zeros(len(t))
    for is_included in (t >= threshold, t <= -threshold):
        labels = connected_components(build_symmetric_matrix(is_included))[1]
        edge_labels = labels[np.tril_indices(len(labels), -1)[0]][is_included]
        extents[is_included] = np.bincount(edge_labels, minlength=1)[edge_labels]
    return extents


@pytest.mark.parametrize(("edge_count", "threshold"), [(1, 0.1), (3, 9), (45, 0.5), (300, 2.5)])
def test_statistics_match_a_component_search_at_every_height(edge_count, threshold):
    t = np.random.default_rng(0).normal(0, 1.5, edge_count).round(1) + 0.01  # with ties
    _, extents, enhanced = compute_edge_statistics(t, threshold)
    np.testing.assert_array_equal(extents, compute_expected_extents(t, threshold))
    heights = np.unique(np.append(np.abs(t).clip(threshold), threshold))
    expected = np.zeros(edge_count)
    for low, high in pairwise(heights):
        expected += compute_expected_extents(t, high) ** 0.5 * (high**3 - low**3) / 3
    np.testing.assert_allclose(enhanced, expected, rtol=1e-10)


def test_components_match_bctpy():
    bct = pytest.importorskip("bct")
    first, second = np.random.default_rng(0).normal(size=(2, 12, 780))
    t = stats.ttest_ind(first, second).statistic
    labels, extents, _ = compute_edge_statistics(t, 2.0)
    for tail, is_in_tail in (("right", t > 2), ("left", t < -2)):
        stacks = [build_symmetric_matrix(edges).T for edges in (first, second)]
        expected = extract_lower_triangle(bct.nbs_bct(*stacks, 2.0, 1, tail, seed=0)[1])
        np.testing.assert_array_equal(expected > 0, is_in_tail)
        actual, expected = labels[is_in_tail], expected[is_in_tail]
        assert len(set(expected)) > 2
        np.testing.assert_array_equal(actual[:, None] == actual, expected[:, None] == expected)
        np.testing.assert_array_equal(extents[is_in_tail], (expected[:, None] == expected).sum(0))


def test_statistics_match_tfnbs():
    nbs = pytest.importorskip("tfnbs.nbs_score")
    tfce = pytest.importorskip("tfnbs.tfnbs_score")
    t = np.random.default_rng(0).normal(0, 1.3, 780)
    _, extents, enhanced = compute_edge_statistics(t, 1.65)
    tails = build_symmetric_matrix(np.array([t, -t]).clip(0))
    expected = sum(nbs.get_nbs_score(tail, 1.65) for tail in tails)
    np.testing.assert_array_equal(extents, extract_lower_triangle(expected))
    # tfnbs sums over a grid of heights, so its error is about one step's contribution.
    expected = sum(tfce.get_tfnbs_score(tail, 0.5, 2.0, 20_000, 1.65) for tail in tails)
    np.testing.assert_allclose(enhanced, extract_lower_triangle(expected), atol=0.005)


@pytest.mark.parametrize(("column_count", "dof"), [(1, 20), (2, 8), (5, 800)])
def test_t_has_the_p_value_of_the_f_statistic(column_count, dof):
    scale, residual_dof = ScoreScale(column_count, dof), dof - column_count
    p = np.array([0.5, 0.05, 1e-3, 1e-6])
    ratio = stats.f.isf(p, column_count, residual_dof) * column_count / residual_dof
    scores, expected = np.sqrt(dof * ratio / (1 + ratio)), stats.t.isf(p / 2, residual_dof)
    np.testing.assert_allclose(scale.convert_to_t(scores), expected, rtol=1e-4)
    assert scale.convert_to_score(expected[1]) == pytest.approx(scores[1], rel=1e-4)
