"""Continuous and multi-class targets, several atlases and sites, in both architectures."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal, assert_equal

from connectra import BrainGNN, BrainGNNRegressor, InputError
from connectra.evaluation.kernel_ridge import predict_kernel_ridge
from connectra.features.scans import prepare_scans
from connectra.features.views import fit_views
from connectra.simulate.cohorts import planted_cohort
from connectra.targets.multiclass import MulticlassTarget

SIZE = {"n_subjects": 150, "n_regions": 8, "length": 60}
TRUTH = planted_cohort("rhythm", strength=0.7, planted=8, **SIZE)
AGES = 40 + 20 * TRUTH.labels + np.random.default_rng(0).standard_normal(150)
each_architecture = pytest.mark.parametrize(
    "parameters", [{}, {"architecture": "paper", "max_epochs": 8}], ids=["regional", "paper"]
)


@each_architecture
def test_regressor_predicts_in_unit_of_target(parameters):
    model = BrainGNNRegressor(**parameters).fit(TRUTH.series[:100], AGES[:100])
    assert model.score(TRUTH.series[100:], AGES[100:]) > 0.6


@pytest.mark.parametrize(
    ("y", "message"), [(np.ones(150), "constant"), (np.array(["a", "b"] * 75), "numeric")]
)
def test_regressor_rejects_invalid_target(y, message):
    with pytest.raises(InputError, match=message):
        BrainGNNRegressor().fit(TRUTH.series, y)


def test_network_and_kernel_ridge_separate_three_classes():
    y, series = np.arange(150) % 3, planted_cohort(strength=0, planted=2, **SIZE).series
    series[np.arange(150), :, y] += series[np.arange(150), :, y + 3]
    series /= series.std(axis=1, keepdims=True)
    names = np.array(["a", "b", "c"])[y]
    assert BrainGNN().fit(series[:90], names[:90]).score(series[90:], names[90:]) > 0.9
    train = fit_views(series[:90])
    test, target = train.transformer.transform(series[90:]), MulticlassTarget((0, 1, 2))
    probabilities = predict_kernel_ridge(train, test, target, y[:90], None, 0)
    assert np.mean(probabilities.argmax(axis=1) == y[90:]) > 0.9


def test_model_of_two_atlases_uses_the_informative_one():
    noise = planted_cohort(n_subjects=150, n_regions=5, length=40, planted=2, strength=0, seed=1)
    signal = planted_cohort(strength=1.5, planted=4, **SIZE)
    train = {"noise": noise.series[:100], "signal": signal.series[:100]}
    test = {"signal": signal.series[100:], "noise": noise.series[100:]}
    assert BrainGNN().fit(train, signal.labels[:100]).score(test, signal.labels[100:]) > 0.9


@pytest.mark.parametrize("architecture", ["regional", "paper"])
@pytest.mark.parametrize(
    ("estimator_class", "y", "shape"),
    [(BrainGNN, np.arange(30) % 3, (30, 3)), (BrainGNNRegressor, AGES[:30], (30,))],
)
def test_atlases_sites_and_confounds_survive_serialization(architecture, estimator_class, y, shape):
    atlases = {"fine": TRUTH.series[:30], "coarse": TRUTH.series[30:60, :, :5]}
    scans, confounds = prepare_scans(atlases, sites=np.arange(30) // 10), np.sin(np.arange(30))
    model = estimator_class(architecture, 1).fit(scans, y, confounds=confounds)
    explanation = model.explain(scans, confounds)
    assert explanation.predictions.shape == shape
    assert model.n_regions_ == {"fine": 8, "coarse": 5}
    assert explanation.connectivity["coarse"].shape == (30, 5, 5)
    assert explanation.regions["fine"].shape == (30, 2)
    restored = estimator_class.from_data(*model.to_data())
    assert type(restored) is estimator_class
    assert_equal(restored.explain(scans, confounds), explanation)


@pytest.mark.parametrize("architecture", ["regional", "paper"])
def test_fit_many_ignores_scans_outside_its_rows(architecture):
    def fit_first_rows(rows):
        scans = prepare_scans(TRUTH.series[rows], sites=rows % 2)
        estimator = BrainGNNRegressor(architecture, 1)
        return estimator.fit_many(scans, AGES[rows], [np.arange(30)], [0])[0].to_data()[1]

    actual, expected = fit_first_rows(np.r_[:30, 50:60]), fit_first_rows(np.arange(35))
    assert actual.keys() == expected.keys()
    for name, array in expected.items():
        assert_array_equal(actual[name], array, err_msg=name)
