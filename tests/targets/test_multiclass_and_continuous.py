import numpy as np
import pytest
import torch
from scipy.special import softmax
from sklearn.metrics import log_loss, mean_absolute_error, r2_score, roc_auc_score

from connectra.evaluation.metrics import score_models
from connectra.evaluation.splits import Fold
from connectra.targets.continuous import ContinuousTarget
from connectra.targets.labels import Labels
from connectra.targets.multiclass import MulticlassTarget
from connectra.targets.parsing import parse_target

MULTICLASS, CONTINUOUS = MulticlassTarget(("a", "b", "c")), ContinuousTarget()


def compute_scores(target, y, predictions):
    rows = np.arange(len(y))
    folds = [Fold(1, 1, rows, rows, rows, 0)]
    return score_models(Labels(y, None, target), folds, {"m": [predictions]}, ["m"])[0].iloc[0]


def test_multiclass_calibration_loss_and_auc_match_oracles():
    rng = np.random.default_rng(0)
    outputs = rng.standard_normal((3000, 3))
    logits = 2 * outputs + [1, 0, -1]
    y = np.argmax(logits + rng.gumbel(size=logits.shape), axis=1)
    calibration = MULTICLASS.fit_calibration(outputs, y)
    np.testing.assert_allclose(
        calibration - np.r_[0, 3 * [calibration[2]]], [2, 1, 0, -1], atol=0.2
    )
    loss = MULTICLASS.compute_loss(torch.tensor(logits), torch.tensor(MULTICLASS.build_response(y)))
    probabilities = softmax(logits, axis=1)
    assert loss.mean().item() == pytest.approx(log_loss(y, probabilities))
    expected = roc_auc_score(y[:200], probabilities[:200], multi_class="ovr")
    assert compute_scores(MULTICLASS, y[:200], probabilities[:200]).auc == pytest.approx(expected)


def test_continuous_calibration_and_scores_match_oracles():
    outputs, noise = np.random.default_rng(0).standard_normal((2, 100))
    y = 40 + 10 * outputs + 5 * noise
    calibration = CONTINUOUS.fit_calibration(outputs[:, None], y)
    np.testing.assert_allclose(calibration, np.polyfit(outputs, y, 1))
    predictions = 42 + 8 * outputs
    actual = compute_scores(CONTINUOUS, y, predictions)
    assert actual.r == pytest.approx(np.corrcoef(y, predictions)[0, 1])
    assert actual.mae == pytest.approx(mean_absolute_error(y, predictions))
    assert actual.r2 == pytest.approx(r2_score(y, predictions))


@pytest.mark.parametrize("target", [MULTICLASS, CONTINUOUS])
def test_json_form_round_trips(target):
    assert parse_target(target.to_json()) == target
