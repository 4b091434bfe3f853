import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal, assert_equal
from sklearn.base import clone, is_classifier
from sklearn.exceptions import NotFittedError
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils import estimator_checks

from connectra import BrainGNN, BrainGNNRegressor
from connectra.exceptions import InputError
from connectra.results.storage import SavedModel, read_model
from connectra.simulate.cohorts import planted_cohort

TRUTH = planted_cohort(n_subjects=48, n_regions=12, length=90, planted=4, strength=1.2)
SERIES = [scan[: 50 + i % 5 * 10] for i, scan in enumerate(TRUTH.series)]
MATRICES = np.array([np.corrcoef(scan.T) for scan in SERIES])
Y = np.where(TRUTH.labels, "patient", "control")


@pytest.fixture(scope="module", params=["regional", "paper"])
def model(request):
    return BrainGNN(request.param, 2).fit(SERIES, Y)


@pytest.mark.parametrize(
    "check",
    [
        estimator_checks.check_estimator_cloneable,
        estimator_checks.check_estimator_repr,
        estimator_checks.check_no_attributes_set_in_init,
        estimator_checks.check_parameters_default_constructible,
        estimator_checks.check_get_params_invariance,
        estimator_checks.check_set_params,
        estimator_checks.check_do_not_raise_errors_in_init_or_set_params,
        estimator_checks.check_estimators_unfitted,
        estimator_checks.check_mixin_order,
        estimator_checks.check_valid_tag_types,
    ],
)
@pytest.mark.parametrize("estimator_class", [BrainGNN, BrainGNNRegressor])
def test_scikit_learn_api_checks(check, estimator_class):
    # The other checks fit to a 2-D table, and BrainGNN takes one matrix per scan.
    check(estimator_class.__name__, estimator_class())


def test_clone_copies_parameters_without_fitted_state(model):
    fresh = clone(model)
    assert is_classifier(fresh)
    assert fresh.get_params() == model.get_params()
    with pytest.raises(NotFittedError):
        fresh.predict(SERIES)
    assert_array_equal(fresh.fit(SERIES, Y).predict_proba(SERIES), model.predict_proba(SERIES))


@pytest.mark.parametrize("scans", [SERIES, MATRICES], ids=["series", "matrices"])
def test_cross_val_score(scans):
    assert cross_val_score(BrainGNN(), scans, Y, cv=3, scoring="roc_auc").mean() > 0.9


def test_grid_search():
    grid = {"architecture": ["paper", "regional"]}
    search = GridSearchCV(BrainGNN(max_epochs=1), grid, cv=2, error_score="raise").fit(SERIES, Y)
    assert search.best_params_ == {"architecture": "regional"}
    assert search.score(SERIES, Y) > 0.9


def test_outputs_agree_with_each_other(model):
    probabilities, explanation = model.predict_proba(SERIES), model.explain(SERIES)
    assert list(model.classes_) == ["control", "patient"]
    assert_allclose(
        probabilities, np.column_stack([1 - explanation.predictions, explanation.predictions])
    )
    assert_array_equal(model.predict(SERIES), model.classes_[probabilities.argmax(axis=1)])
    assert_array_equal(model.connectivity(SERIES), explanation.connectivity)
    assert_array_equal(model.selected_regions(SERIES), explanation.regions)
    assert explanation.connectivity.shape == (48, 12, 12)
    assert explanation.regions.shape == (48, 3)
    assert_allclose(explanation.connectivity.sum(axis=2), 1, rtol=1e-5)
    assert not np.allclose(explanation.connectivity, explanation.connectivity.mT)


def test_decision_function_is_batch_scale_and_padding_invariant(model):
    gap = np.full((2, 12), np.nan)
    changed = np.vstack([gap, 500 + SERIES[40] * np.arange(1, 13), gap])
    alone, together = model.decision_function([changed]), model.decision_function(SERIES)
    assert_allclose(alone, together[40], atol=1e-4)


@pytest.mark.parametrize("length", [8, 12, 400])
def test_new_scans_of_any_length(length):
    model = BrainGNN().fit(SERIES, Y)
    new = planted_cohort(n_subjects=48, n_regions=12, length=length, planted=4, strength=1.2)
    odds = model.decision_function(new.series)
    assert roc_auc_score(new.labels, odds) > (0.99 if length > 100 else 0.6)


def test_paper_architecture_crops_to_shortest_training_scan():
    model = BrainGNN("paper", 1).fit(SERIES, Y)
    assert model.length_ == 50
    cropped = [scan[:50] for scan in SERIES]
    assert_allclose(model.predict_proba(cropped), model.predict_proba(SERIES), atol=1e-5)


def test_decision_function_accepts_singular_matrix():
    singular = np.corrcoef(SERIES[0][:6].T)
    assert np.isfinite(BrainGNN().fit(MATRICES, Y).decision_function([singular])).all()


def test_named_regions_are_matched_by_name():
    frames = [pd.DataFrame(scan, columns=list("abcdefghijkl")) for scan in SERIES]
    model = BrainGNN(max_epochs=1).fit(frames, Y)
    assert_equal(model.explain([frame.iloc[:, ::-1] for frame in frames]), model.explain(frames))
    with pytest.raises(InputError, match="lack the model's regions"):
        model.predict([frames[0].rename(columns={"a": "z"})])


def test_serialization_preserves_predictions(model, tmp_path):
    SavedModel(*model.to_data()).write(tmp_path / "model")
    saved = read_model(tmp_path)
    for copy in BrainGNN.from_data(saved.config, saved.tensors), pickle.loads(pickle.dumps(model)):
        assert_equal(copy.explain(SERIES), model.explain(SERIES))
        assert_array_equal(copy.predict(SERIES), model.predict(SERIES))


@pytest.mark.parametrize(
    "damage",
    [
        lambda config, tensors: config["target"].pop("classes"),
        lambda config, tensors: config["settings"].update(architecture="other"),
        lambda config, tensors: tensors.pop("calibration"),
        lambda config, tensors: tensors.pop("network.output.bias"),
        lambda config, tensors: tensors.update({"network.output.weight": np.zeros(3)}),
        lambda config, tensors: tensors.update(
            {"network.output.bias": tensors["network.output.bias"] * np.nan}
        ),
    ],
)
def test_from_data_rejects_damaged_model(model, damage):
    config, tensors = model.to_data()
    damage(config, tensors)
    with pytest.raises(InputError, match="corrupt"):
        BrainGNN.from_data(config, tensors)


@pytest.mark.parametrize(
    ("settings", "scans", "y", "message"),
    [
        ({"architecture": "deep"}, SERIES, Y, "regional or paper"),
        ({"architecture": "paper"}, MATRICES, Y, "reads time series"),
        ({"architecture": "paper"}, [scan[:13] for scan in SERIES], Y, "14 usable volumes"),
        ({"max_epochs": 0}, SERIES, Y, "`max_epochs` must be an integer >= 1, got 0"),
        ({"learning_rate": -1}, SERIES, Y, "`learning_rate` must be in"),
        ({"shrinkage": -0.5}, SERIES, Y, "shrinkage"),
        ({"shrinkage": "auto"}, SERIES, Y, "shrinkage"),
        ({"validation_size": 48}, SERIES, Y, "Decrease `validation_size`"),
        ({"device": "tpu"}, SERIES, Y, "no device 'tpu'"),
        ({}, SERIES, np.zeros(48), "y has 1"),
        ({}, SERIES, np.arange(48) / 7, "use BrainGNNRegressor"),
        ({}, {"a": SERIES, "b": SERIES[1:]}, Y, "same scans"),
        ({}, SERIES, np.arange(48) == 0, "at least 2"),
        ({}, SERIES, Y[1:], "48 scans"),
        ({}, SERIES, [None, *Y[1:]], "missing for scan 1"),
        ({}, [SERIES[0] * (np.arange(12) != 2), *SERIES[1:]], Y, "Region 3 of scan 1"),
        ({}, [], [], "at least one scan"),
    ],
)
def test_fit_rejects_invalid_input(settings, scans, y, message):
    with pytest.raises(InputError, match=message):
        BrainGNN(**settings).fit(scans, y)


def test_predict_rejects_different_input_layout(model):
    for arguments, message in [
        ([{"aal": SERIES}], "model's atlases"),
        ([MATRICES], "fitted to series"),
        ([[SERIES[0][:, 1:]]], "has 12 regions"),
        ([SERIES, np.ones(48)], "0 confound columns"),
    ]:
        with pytest.raises(InputError, match=message):
            model.predict(*arguments)
