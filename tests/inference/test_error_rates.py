"""Error rates on simulated noise, which need no real cohort, and power on HCP."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.validity import power
from connectra._utils.parallel import Runner
from connectra.inference import weighting
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.partial_test import run_partial_test
from connectra.inference.response_tests import run_response_tests

EDGE_COUNT = 66


def draw_noise(rng, row_count):
    """Draw noise of variance 1, of which 30% is shared within five sets of edges."""
    shared = rng.standard_normal((row_count, 5))[:, np.arange(EDGE_COUNT) % 5]
    return np.sqrt(0.7) * rng.standard_normal((row_count, EDGE_COUNT)) + np.sqrt(0.3) * shared


def draw_unequal_variances(rng):
    """Draw many independent edges: shared noise would hide the unequal variances."""
    label = np.arange(40)[:, None] < 20
    return rng.standard_normal((40, 2016)) * np.where(label, 1.5, 1), 1.0 * label, None


def draw_heavy_tails(rng):
    edges = draw_noise(rng, 40) / np.sqrt(rng.chisquare(3, (40, 1)))
    return edges, np.column_stack([np.arange(40) < 20, rng.normal(size=40)]), None


def draw_correlated_effect(rng):
    cause, other = rng.normal(size=(2, 80))
    edges = draw_noise(rng, 80) + 0.6 * np.outer(cause, rng.random(EDGE_COUNT) < 0.2)
    return edges, np.column_stack([0.7 * cause + 0.71 * other, cause]), None


def draw_eight_groups(rng):
    group = np.repeat(np.arange(8), [40, 25, 15, 12, 10, 8, 6, 4])
    edges = draw_noise(rng, 8)[group] + 0.7 * draw_noise(rng, len(group))
    return edges, 1.0 * (rng.permutation(8) < 4)[group, None], group


def draw_random_slopes(rng):
    person = np.repeat(np.arange(40), rng.integers(1, 6, 40))
    time, label = np.arange(len(person)) - np.searchsorted(person, person), person < 10
    edges = draw_noise(rng, 40)[person] + draw_noise(rng, 40)[person] * time[:, None]
    design = np.column_stack([label, time, label * (time - time.mean())])
    return edges + 0.5 * draw_noise(rng, len(person)), design, person


def measure_partial_test(draw, set_count):
    """Return the first column's error rates of `p`, `p_fwer` and `q`, and its coverage."""
    outcomes = []
    for seed in range(set_count):
        edges, design, groups = draw(np.random.default_rng(seed))
        options = {"flips": 99, "seed": seed, "runner": Runner(1)}
        test = run_partial_test(edges, design, {"x": [0]}, groups, **options)
        rejections = [p.min() <= 0.05 for p in (test.p, test.p_fwer, test.q)]
        outcomes.append([*rejections, np.mean(test.ci_low * test.ci_high < 0)])
    return np.mean(outcomes, axis=0)


def compute_max_rate(set_count):
    """Return the rate that a true rate of 0.05 exceeds in under 1% of studies."""
    return binom.ppf(0.99, set_count, 0.05) / set_count + 1e-9


def test_error_rates_of_the_partial_test_are_near_the_level_per_design_and_pooled():
    draws = (draw_unequal_variances, draw_heavy_tails, draw_correlated_effect)
    draws += (draw_eight_groups, draw_random_slopes)
    rates = np.array([measure_partial_test(draw, 100) for draw in draws])
    assert rates[:, :3].max() <= compute_max_rate(100)
    assert rates[:, :3].mean(axis=0).max() <= compute_max_rate(500)
    np.testing.assert_allclose(rates[:, 3], 0.95, atol=0.02)


def test_error_rate_of_the_correlations_is_near_the_level_in_few_groups_and_with_slopes():
    rejections = []
    for seed in range(300):
        edges, design, groups = (draw_eight_groups, draw_random_slopes)[seed % 2](
            np.random.default_rng(seed)
        )
        contrasts = {Hypothesis((0,)): np.eye(design.shape[1])[0]}
        options = {"flips": 99, "seed": seed, "runner": Runner(1)}
        tests = run_response_tests(
            0.1 * edges, design, contrasts, {"edges": None}, groups, **options
        )
        rejections.append(tests.families["edges"].p_fwer.min() <= 0.05)
    assert np.mean(rejections) <= compute_max_rate(300)


def test_unequal_variances_cause_false_positives_without_weights(monkeypatch):
    monkeypatch.setattr(weighting, "_PASS_COUNT", 0)
    assert measure_partial_test(draw_unequal_variances, 20)[0] > 0.5


@pytest.mark.usefixtures("shared_data")
def test_diffuse_effect_is_usually_detected():
    study = ("partial", "20 edges by 0.05 SD", 199, 0)
    assert sum(power.measure_detection(study, index)["measures"][0] for index in range(30)) >= 20
