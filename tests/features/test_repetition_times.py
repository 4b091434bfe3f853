"""Lags and frequency bands in seconds."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal

from connectra import BrainGNN, InputError
from connectra.features.scans import prepare_scans
from connectra.features.views import fit_views

SERIES = np.random.default_rng(0).normal(size=(12, 60, 4))
LABELS = np.arange(12) % 2


@pytest.mark.parametrize("repetition_time", [0.8, 2.4, 3.0])
def test_statistics_of_sinusoids_do_not_depend_on_the_sampling(repetition_time):
    seconds = np.arange(0, 1200, repetition_time)[:, None]
    frequencies, delays = np.array([0.04, 0.04, 0.06]), np.array([0, 3, 0])
    series = np.cos(2 * np.pi * frequencies * (seconds - delays))
    statistics = prepare_scans([series], repetition_times=[repetition_time]).atlases[0].statistics
    for lag in (1, 2, 3):
        phases = 2 * np.pi * frequencies * (2 * lag + delays - delays[:, None])
        expected = np.cos(phases) * (frequencies == frequencies[:, None])
        assert_allclose(statistics[f"lag_{lag}"][0], expected, atol=0.02)
    assert statistics["low_variance"][0] == pytest.approx(2 / 3, abs=1e-4)


def test_model_without_repetition_times_ignores_those_of_test_scans():
    scans = prepare_scans(SERIES, repetition_times=[np.nan] * 8 + [0.8] * 4)
    transformer = fit_views(scans.take_rows(slice(8))).transformer
    assert_equal(transformer.arrays, fit_views(SERIES[:8]).transformer.arrays)
    actual, expected = (transformer.transform(x).to_numpy()[0] for x in (scans, SERIES))
    assert_equal(actual, expected)


def test_saved_model_assumes_its_median_repetition_time():
    def predict(repetition_times):
        return model.decision_function(prepare_scans(SERIES, repetition_times=repetition_times))

    scans = prepare_scans(SERIES, repetition_times=[0.8] * 7 + [2.4] * 4 + [None])
    model = BrainGNN.from_data(*BrainGNN(max_epochs=1).fit(scans, LABELS).to_data())
    assert_array_equal(predict(None), predict([0.8] * 12))
    assert_array_equal(predict([2.4, np.nan] * 6), predict([2.4, 0.8] * 6))
    assert (predict([2.4] * 12) != predict(None)).all()


@pytest.mark.parametrize("values", [[2.0], [2000] * 12, [0] * 12, ["fast"] * 12, 2.0])
def test_invalid_repetition_times_raise(values):
    with pytest.raises(InputError, match="12 repetition times in seconds"):
        prepare_scans(SERIES, repetition_times=values)
