import json

import numpy as np
import pytest
import torch
from scipy.special import expit
from sklearn.calibration import CalibratedClassifierCV
from sklearn.frozen import FrozenEstimator
from sklearn.metrics import log_loss
from sklearn.svm import LinearSVC

from connectra.targets.binary import BinaryTarget
from connectra.targets.parsing import parse_target

TARGET = BinaryTarget(("patient", "control"))


def draw_outputs(count):
    rng = np.random.default_rng(0)
    outputs = rng.normal(3, 2, (count, 1))
    return outputs, (rng.random(count) < expit(0.7 * outputs[:, 0] - 2.5)).astype(int)


def test_encoding_follows_class_order_and_decisions_invert_it():
    values = ["control", "patient", "control"]
    assert TARGET.encode_values(values).tolist() == [1, 0, 1]
    assert TARGET.decide_values(np.array([0.3, 0.1, 0.9]), np.array(0.2)).tolist() == values


def test_loss_matches_scikit_learn():
    outputs, y = draw_outputs(50)
    losses = TARGET.compute_loss(torch.tensor(outputs), torch.tensor(TARGET.build_response(y)))
    assert losses.shape == (50,)
    assert losses.mean().item() == pytest.approx(log_loss(y, TARGET.compute_predictions(outputs)))


def test_calibration_matches_calibrated_classifier():
    features, y = draw_outputs(60)
    svm = LinearSVC().fit(features, y)
    expected = CalibratedClassifierCV(FrozenEstimator(svm)).fit(features, y).predict_proba(features)
    outputs = svm.decision_function(features)[:, None]
    calibrated = TARGET.apply_calibration(outputs, TARGET.fit_calibration(outputs, y))
    np.testing.assert_allclose(TARGET.compute_predictions(calibrated), expected[:, 1], atol=1e-4)


def test_calibration_of_uninformative_outputs_preserves_order_and_prevalence():
    outputs, y = draw_outputs(2000)
    assert 0 < TARGET.fit_calibration(-outputs, y)[0] < 0.01
    assert expit(TARGET.fit_calibration(0 * outputs, y)[1]) == pytest.approx(y.mean())


def test_json_form_round_trips():
    assert parse_target(json.loads(json.dumps(TARGET.to_json()))) == TARGET
    with pytest.raises(ValueError, match="Invalid target"):
        parse_target({"kind": "binary", "classes": ["patient"]})
