"""A model recognises its training scans and participants, and no others."""

import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, predict
from connectra.connectome.estimation import compute_correlations
from connectra.data.sites import SiteColumns
from connectra.data.structure import resolve_structure
from connectra.workflows.supervised.fingerprints import (
    TENSOR_KEY,
    build_fingerprint_tensors,
    compute_fingerprints,
    find_training_scans,
)


@pytest.mark.parametrize("region_count", [2, 3, 30])
def test_only_training_scans_are_recognized(region_count):
    series = np.random.default_rng(0).standard_normal((600, 100, region_count))
    correlations, _ = compute_correlations(series)
    tensors = {TENSOR_KEY: compute_fingerprints(correlations[:300])}
    assert find_training_scans(correlations, tensors).tolist() == [True] * 300 + [False] * 300


def simulate_sessions(persons, seed, sites=None, region_count=24):
    """Simulate one scan per entry of `persons`. Each person and site has a fixed mixing matrix."""
    effects = np.random.default_rng(0).normal(size=(200, region_count, region_count))
    mixing = np.eye(region_count) + 0.07 * effects[persons]
    if sites is not None:
        mixing += 0.1 * effects[-1 - sites]
    return np.random.default_rng(seed).normal(size=(len(persons), 200, region_count)) @ mixing


def build_tensors(series, **columns):
    cohort = Cohort(series, participants=pd.DataFrame(columns) if columns else None)
    structure = resolve_structure(cohort, None, SiteColumns())
    return build_fingerprint_tensors(cohort.correlations, np.arange(len(cohort)), structure)


@pytest.mark.parametrize("change", ["round", "drop_volume"])
def test_eight_sums_alone_recognize_altered_training_scans(change):
    series = simulate_sessions(np.arange(100), 1)
    tensors = {TENSOR_KEY: compute_fingerprints(compute_correlations(series[:50])[0])}
    correlations, _ = compute_correlations(series if change == "round" else series[:, 1:])
    assert (
        find_training_scans(correlations.round(3), tensors).tolist() == [True] * 50 + [False] * 50
    )


@pytest.mark.parametrize(("person_count", "session_count"), [(40, 1), (8, 10)])
def test_other_sessions_of_training_persons_are_recognized(person_count, session_count):
    persons = np.repeat(range(person_count), session_count)
    tensors = build_tensors(simulate_sessions(persons, 1), subject=persons)
    correlations, _ = compute_correlations(simulate_sessions(np.arange(80), 2))
    expected = np.arange(80) < person_count
    for rows in (slice(None), slice(person_count), slice(person_count, None)):
        assert find_training_scans(correlations[rows], tensors).tolist() == expected[rows].tolist()
    assert tensors["training_signatures"].shape == (person_count, 35)  # one bit per edge


@pytest.mark.parametrize("first_site", [0, 4])
def test_new_persons_of_training_sites_or_new_sites_are_not_recognized(first_site):
    sites = np.arange(60) % 4
    tensors = build_tensors(simulate_sessions(np.arange(60), 1, sites))
    series = simulate_sessions(60 + np.arange(60), 2, first_site + sites)
    assert not find_training_scans(compute_correlations(series)[0], tensors).any()


def test_predict_scores_new_persons_with_training_ids_but_not_new_sessions(study):
    def build_cohort(persons, seed):
        return Cohort(simulate_sessions(persons, seed), participants=study.table)

    model = study.run_analysis("dx", build_cohort(np.arange(48), 1), folds=2, max_epochs=1)
    retest = predict(model, build_cohort(np.arange(48), 2))
    assert ("scores" in retest.tables, len(retest.unscored)) == (False, 48)
    assert predict(model, build_cohort(48 + np.arange(48), 2)).findings.scoring.scan_count == 48
