"""Quick versions of the studies in docs/significance.md."""

import numpy as np
import pytest
from scipy.stats import binom

from benchmarks.validity import power
from benchmarks.validity.error_rates import Study, estimate_error_rates
from connectra._utils.parallel import Runner
from connectra.inference import weighting

UNEQUAL_VARIANCES = "20 against 20, 1.5 times as variable"
RATES = ("p", "p_fwer", "fdr")
SET_COUNTS = {
    "no effect, 100 subjects, 3 regions": 120,
    "strong effect on a correlated covariate": 120,
    "unlike sites": 120,
    "repeated scans": 120,
    "40 subjects, heavy tails": 120,
    UNEQUAL_VARIANCES: 120,
    "one group keeps 60% of its volumes": 30,
}


def estimate_rates(name, set_count, **options):
    return estimate_error_rates(Study(name, flips=99, seed=0, **options), set_count, Runner(1))


def compute_max_errors(set_count):
    """Return the error count that a true rate of 0.05 exceeds in under 1% of studies."""
    return binom.ppf(0.99, set_count, 0.05)


def check_rates(rates, set_count):
    assert round(max(rates[name] for name in RATES) * set_count) <= compute_max_errors(set_count)
    assert rates["coverage"] == pytest.approx(0.95, abs=0.02)


def test_simulated_error_rates_are_near_the_level_per_scenario_and_pooled():
    rates = {name: estimate_rates(name, count) for name, count in SET_COUNTS.items()}
    for name, count in SET_COUNTS.items():
        check_rates(rates[name], count)
    counts = list(SET_COUNTS.values())
    pooled = {key: np.average([r[key] for r in rates.values()], weights=counts) for key in RATES}
    max_errors = compute_max_errors(sum(counts))
    assert binom.sf(max_errors, sum(counts), 0.10) > 0.99  # the power to reject a rate of 0.10
    assert round(max(pooled.values()) * sum(counts)) <= max_errors


@pytest.mark.usefixtures("shared_data")
@pytest.mark.parametrize(
    ("name", "set_count"),
    [
        ("no effect (HCP)", 40),
        ("effect on a correlated covariate (HCP)", 40),
        ("random label, prevalence by site (ABIDE)", 8),
    ],
)
def test_error_rates_on_real_edges_are_not_grossly_inflated(name, set_count):
    check_rates(estimate_rates(name, set_count), set_count)


@pytest.mark.parametrize(
    ("name", "variant"),
    [(UNEQUAL_VARIANCES, "plain"), ("repeated scans", "harmonize"), ("unlike sites", "pairwise")],
)
def test_error_rates_of_the_correlation_tests_are_near_the_level(name, variant):
    rates = estimate_rates(name, 50, test="correlations", variant=variant)
    assert rates.pop("coverage") == pytest.approx(0.95, abs=0.02)
    assert round(max(rates.values()) * 50) <= compute_max_errors(50)


def test_unequal_variances_cause_false_positives_without_weights(monkeypatch):
    monkeypatch.setattr(weighting, "_PASS_COUNT", 0)
    assert estimate_rates(UNEQUAL_VARIANCES, 20)["p"] > 0.5


@pytest.mark.usefixtures("shared_data")
def test_diffuse_effect_is_usually_detected():
    study = ("partial", "20 edges by 0.05 SD", 199, 0)
    assert sum(power.measure_detection(study, index)["measures"][0] for index in range(30)) >= 20
