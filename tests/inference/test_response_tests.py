import itertools

import numpy as np
import pytest
from scipy import stats
from scipy.sparse.csgraph import connected_components

from connectra._utils.parallel import Runner
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import build_symmetric_matrix, count_regions
from connectra.connectome.networks import encode_network_pairs
from connectra.inference import scores
from connectra.inference.basis import BasisFactory
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.response_tests import run_response_tests
from connectra.inference.weighting import (
    Groups,
    compute_precision_weighted_mean,
    equalize_row_variances,
    normalize_edges,
)
from connectra.workflows.regression.responses.correlation import find_cohort_communities

CONTRASTS = {Hypothesis((0,)): np.array([2.0, 0, 0]), Hypothesis((1, 2)): np.array([0, 1.0, -1])}


def draw_study(scan_count, region_count):
    """Draw three columns, of which the first raises the edges among the first four regions."""
    rng = np.random.default_rng(0)
    design = rng.normal(size=(scan_count, 3))
    z = rng.normal(0.3, 0.1, (scan_count, region_count * (region_count - 1) // 2))
    z[:, :6] += 0.1 * design[:, :1]
    return z, design, encode_network_pairs(np.arange(region_count) // 4)[1]


def run_tests(z, design, codes, contrasts=CONTRASTS, groups=None, flips=199):
    options = {"cluster_thresholds": {"nbs": 2.0, "tfce": 1.0}, "flips": flips, "runner": Runner(1)}
    options |= {"invert_link": np.tanh, "edge_set": EdgeSet(count_regions(z.shape[1]))}
    families = {"edges": None, "network_pairs": codes, "mean_connectivity": 0 * codes}
    return run_response_tests(z, design, contrasts, families, groups, **options)


def enumerate_flips(responses, design, columns, all_responses):
    """Return t and the explained fraction of variance, (flips, responses); flip 0 is the data."""
    others = np.column_stack([np.delete(design, columns, axis=1), np.ones(len(design))])
    projector = np.eye(len(design)) - others @ np.linalg.pinv(others)
    signs = np.array(list(itertools.product([1], *[(1, -1)] * (len(design) - 1))))
    flipped = projector @ (signs[:, :, None] * (projector @ design[:, columns]))
    y, dof = projector @ responses, len(design) - 4
    normalized = normalize_edges(all_responses, Groups(None, len(design)))
    weights = equalize_row_variances(normalized, BasisFactory(others))[0][:, None]
    gls_residuals = responses - others @ np.linalg.lstsq(weights * others, weights * responses)[0]
    fractions = ((np.linalg.qr(flipped)[0].mT @ y) ** 2).sum(axis=1) / (gls_residuals**2).sum(
        axis=0
    )
    f = fractions / (1 - fractions) * dof / len(columns)
    t = stats.t.isf(stats.f.sf(f, len(columns), dof) / 2, dof)
    return (t * np.sign(flipped[:, :, 0] @ y) if len(columns) == 1 else t), fractions


def compute_family_wise_p(values):
    """`values` has shape (contrasts, flips, members)."""
    return (values.max(axis=(0, 2)) >= values[:, 0, :, None] - 1e-9).mean(axis=2)


def compute_extents(t):
    extents = np.zeros(len(t))
    for is_included in filter(np.any, (t > 2, t < -2)):
        labels = connected_components(build_symmetric_matrix(is_included))[1]
        edge_labels = labels[np.tril_indices(len(labels), -1)[0]][is_included]
        extents[is_included] = np.bincount(edge_labels)[edge_labels]
    return extents


def test_p_values_match_exhaustive_enumeration(monkeypatch):
    monkeypatch.setattr("connectra.inference.regions.REFERENCE_FLIP_COUNT", 7999)
    z, design, codes = draw_study(10, 7)
    actual = run_tests(z, design, codes, flips=7999)
    pair_means = np.column_stack([z[:, codes == code].mean(axis=1) for code in range(3)])
    families = (
        (actual.families["mean_connectivity"], z.mean(axis=1, keepdims=True)),
        (actual.families["network_pairs"], pair_means),
    )
    all_responses = np.column_stack([z, pair_means, z.mean(axis=1)])
    for tests, responses in (*families, (actual.families["edges"], z)):
        by_contrast = [
            enumerate_flips(responses, design, columns, all_responses) for columns in ([0], [1, 2])
        ]
        t, fractions = np.swapaxes(by_contrast, 0, 1)
        np.testing.assert_allclose(tests.t, t[:, 0], atol=5e-3)
        np.testing.assert_allclose(tests.p_fwer, compute_family_wise_p(np.abs(t)), atol=0.015)

    regions = stats.zscore(build_symmetric_matrix(fractions).sum(axis=-1), axis=1)
    np.testing.assert_allclose(actual.regions.statistic, regions[:, 0], atol=0.1)
    np.testing.assert_allclose(actual.regions.p_fwer, compute_family_wise_p(regions), atol=0.025)
    expected = compute_family_wise_p(np.apply_along_axis(compute_extents, 2, t))
    assert expected.min() < 0.3
    np.testing.assert_allclose(actual.clusters["nbs"].p, expected, atol=0.015)


def test_region_statistic_does_not_depend_on_the_flip_count():
    z, design, codes = draw_study(60, 7)
    few, many = (run_tests(z, design, codes, flips=n).regions.statistic for n in (19, 2999))
    assert few.max() > np.sqrt(20)  # the bound of a z-score among 20 values
    np.testing.assert_allclose(few, many, atol=1e-4)


def test_delta_r_and_effect_size_are_those_of_least_squares():
    z, design, codes = draw_study(40, 8)
    actual = run_tests(z, design, codes, flips=0)
    coef, squares = np.linalg.lstsq(np.column_stack([design, np.ones(40)]), np.tanh(z))[:2]
    expected = np.array([2 * coef[0], coef[1] - coef[2]])
    np.testing.assert_allclose(actual.families["edges"].estimate, expected, atol=1e-10)
    np.testing.assert_allclose(
        actual.families["edges"].effect_size, expected / np.sqrt(squares / 36)
    )
    np.testing.assert_allclose(
        actual.families["mean_connectivity"].estimate[:, 0], expected.mean(axis=1)
    )
    np.testing.assert_allclose(
        actual.families["network_pairs"].estimate[:, 0], expected[:, :6].mean(axis=1)
    )


def test_paired_scans_give_the_paired_t():
    z, _, codes = draw_study(60, 8)
    persons, condition = np.divmod(np.arange(60), 2)
    z += 0.3 * np.random.default_rng(1).normal(size=(30, 28))[persons] + 0.1 * condition[:, None]
    design = np.column_stack([condition, np.eye(30)[persons, 1:]])
    actual = run_tests(z, design, codes, {Hypothesis((0,)): np.eye(30)[0]}, persons)
    np.testing.assert_allclose(
        actual.families["edges"].t[0], stats.ttest_rel(z[1::2], z[::2])[0], atol=1e-4
    )
    assert actual.families["mean_connectivity"].p_fwer.item() == 1 / 200


def test_result_is_invariant_to_the_tile_size(monkeypatch):
    z, design, codes = draw_study(30, 32)  # tiles of 256 split a row and the 36 network pairs
    expected = run_tests(z, design, codes, flips=99)
    monkeypatch.setattr(scores, "TILE_ENTRIES", 1)
    actual = run_tests(z, design, codes, flips=99)
    np.testing.assert_allclose(actual.regions.statistic, expected.regions.statistic, atol=1e-4)
    np.testing.assert_array_equal(
        actual.families["network_pairs"].p_fwer, expected.families["network_pairs"].p_fwer
    )
    np.testing.assert_array_equal(actual.clusters["tfce"].p, expected.clusters["tfce"].p)


def test_communities_are_the_blocks_of_the_mean_connectome():
    expected = np.array([1, 0, 2, 0, 1, 0, 2, 0, 1, 0])
    rows, columns = np.tril_indices(10, -1)
    z = draw_study(30, 10)[0] + 0.3 * (expected[rows] == expected[columns])
    np.testing.assert_array_equal(find_cohort_communities(z, None), expected)


@pytest.mark.parametrize("is_grouped", [False, True])
def test_error_of_the_weighted_mean_is_uncorrelated_with_a_group_difference(is_grouped):
    rng, is_patient = np.random.default_rng(0), np.arange(40) < 20
    if is_grouped:  # each patient has four scans
        persons = np.where(is_patient, np.arange(40) // 4, np.arange(40))
        z = rng.normal(size=(40, 2000))[persons] + 0.5 * rng.normal(size=(40, 2000))
    else:
        persons, z = None, rng.normal(size=(40, 2000)) * (1 + is_patient[:, None])
    difference = z[is_patient].mean(axis=0) - z[~is_patient].mean(axis=0)
    assert np.corrcoef(z.mean(axis=0), difference)[0, 1] > 0.4
    assert abs(np.corrcoef(compute_precision_weighted_mean(z, persons), difference)[0, 1]) < 0.06
