"""ROC and calibration curves, against independent calculations."""

import numpy as np
import pandas as pd
import pytest
from sklearn.calibration import calibration_curve
from sklearn.metrics import roc_curve

from connectra.reporting.plotting import classification
from connectra.reporting.text.targets import TargetWording


@pytest.mark.parametrize("column", ["fold", "block"])
def test_mean_roc_area_equals_weighted_within_group_concordance(column):
    rng = np.random.default_rng(0)
    group = np.repeat([0, 1], [100, 60])
    label = np.concatenate([np.arange(100) < 80, np.arange(60) < 12]).astype(int)
    # The group offset makes the pooled AUC worse than chance.
    probability = label * (2 - 2 * group) + rng.normal(size=160) + 9 * group
    table = pd.DataFrame({"trial": 1, "fold": 1, "label": label, "probability": probability})
    fold_curves, mean_curve = classification.compute_roc_curves(table.assign(**{column: group}))
    aucs = [
        np.greater.outer(*(probability[(group == k) & (label == y)] for y in (1, 0))).mean()
        for k in (0, 1)
    ]
    expected = np.average(aucs, weights=[80 * 20 / 100, 12 * 48 / 60])
    assert mean_curve.mean() == pytest.approx(expected, abs=0.005)
    assert len(fold_curves) == (2 if column == "fold" else 1)


def test_calibration_plots_frequency_against_probability():
    rng = np.random.default_rng(0)
    probability = rng.uniform(size=20_000)
    table = pd.DataFrame(
        {"participant_id": np.arange(20_000), "model": "braingnn", "trial": 1, "fold": 1}
    ).assign(probability=probability, label=(rng.random(20_000) < probability / 2).astype(int))
    wording = TargetWording("dx", ["a", "b"], None, [], "mean")
    figure = classification.plot_curves(table, wording, {"braingnn": "BrainGNN"})
    x, y = figure.panels[-1].axes.lines[-1].get_data()
    np.testing.assert_allclose(x, np.linspace(0.05, 0.95, 10), atol=0.02)
    np.testing.assert_allclose(y, x / 2, atol=0.03)


def test_curves_with_ties_match_scikit_learn():
    rng = np.random.default_rng(0)
    probability = rng.uniform(size=91).round(1)
    label = (rng.random(91) < probability).astype(int)
    table = pd.DataFrame({"trial": 1, "fold": 1, "label": label, "probability": probability})
    expected = np.interp(classification.FALSE_POSITIVE_RATES, *roc_curve(label, probability)[:2])
    np.testing.assert_allclose(classification.compute_roc_curves(table)[1], expected)
    expected = calibration_curve(label, probability, n_bins=4, strategy="quantile")[::-1]
    np.testing.assert_allclose(classification.compute_calibration_curve(table, 4), expected)
