import numpy as np
import pytest
from scipy.special import expit
from sklearn.metrics import balanced_accuracy_score, brier_score_loss, roc_auc_score

from connectra.evaluation.metrics import (
    collect_held_out,
    find_significant_folds,
    score_folds,
    score_models,
)
from connectra.evaluation.splits import Fold, make_folds
from connectra.targets.labels import Labels

BASELINES = ("svm", "logistic_pearson", "logistic_tangent")


def make_single_fold(n):
    return [Fold(1, 1, np.arange(n), np.arange(n), np.zeros(n), 0)]


def compute_scores(labels, folds, predictions, **other_models):
    by_model = dict.fromkeys(BASELINES, predictions) | other_models
    table, _ = score_models(labels, folds, by_model, BASELINES)
    return table.set_index("model").drop(columns="scored_count")


def estimate_auc(labels, folds, predictions):
    held_out = collect_held_out(labels, folds)
    return labels.target.estimate_primary_metric(held_out, np.concatenate(predictions))


def draw_probabilities(y, seed=0, shift=1.0):
    return expit(shift * (y - 0.5) + np.random.default_rng(seed).standard_normal(len(y)))


def test_scores_match_scikit_learn_with_ties():
    y = np.repeat([0, 1], [70, 30])
    probability = draw_probabilities(y).round(1)
    row = compute_scores(Labels(y), make_single_fold(100), [probability]).loc["svm"]
    assert row.auc == pytest.approx(roc_auc_score(y, probability)) == row.auc_pooled
    assert row.sensitivity == pytest.approx(np.mean(probability[70:] > 0.3))
    assert row.specificity == pytest.approx(np.mean(probability[:70] <= 0.3))
    assert row.brier == pytest.approx(brier_score_loss(y, probability))
    assert row.balanced_accuracy == pytest.approx(balanced_accuracy_score(y, probability > 0.3))


def test_influence_variance_matches_bootstrap():
    y = np.repeat([0, 1], [120, 80])
    probability = draw_probabilities(y)
    draws = np.random.default_rng(1).integers(200, size=(600, 200))
    standard_error = np.std([roc_auc_score(y[rows], probability[rows]) for rows in draws])
    influence = estimate_auc(Labels(y), make_single_fold(200), [probability]).influence
    assert np.linalg.norm(influence) == pytest.approx(standard_error, rel=0.1)


def test_training_prevalence_predictor_has_auc_one_half():
    y = np.concatenate([np.arange(20) < count for count in (3, 8, 12, 17, 0)]).astype(int)
    labels = Labels(y)
    folds = make_folds(labels, leave_out=np.repeat(list("abcde"), 20))
    predictions = [np.full(20, y[fold.train].mean()) for fold in folds]
    row = compute_scores(labels, folds, predictions).loc["svm"]
    assert row.auc == pytest.approx(0.5)
    assert row.auc_pooled < 0.2
    by_fold = score_folds(labels, folds, {"svm": predictions})
    np.testing.assert_allclose(by_fold.auc, [0.5, 0.5, 0.5, 0.5, np.nan])


def test_intervals_are_invariant_to_duplicated_scans_and_trials():
    y = np.arange(60) % 2
    probability = draw_probabilities(y)
    expected = compute_scores(Labels(y), make_single_fold(60) * 2, [probability] * 2)
    copies = Labels(y.repeat(3), np.arange(60).repeat(3))
    repeats = compute_scores(Labels(y), make_single_fold(60) * 4, [probability] * 4)
    for other in (
        repeats,
        compute_scores(copies, make_single_fold(180) * 2, [probability.repeat(3)] * 2),
    ):
        np.testing.assert_allclose(other, expected, atol=0.003)


def test_auc_excludes_pairs_within_group():
    y = np.arange(8) % 2
    persons = np.arange(8) // 2
    assert estimate_auc(
        Labels(y, persons), make_single_fold(8), [persons + 0.1 * y]
    ).value == pytest.approx(0.5)


def test_perfect_auc_interval_widens_with_fewer_subjects():
    lows = []
    for n in (10, 200):
        y = np.arange(n) % 2
        row = compute_scores(Labels(y), make_single_fold(n), [0.1 + 0.8 * y]).loc["svm"]
        assert row.auc == row.auc_high == 1
        lows.append(row.auc_low)
    assert lows[0] < 0.7 < 0.95 < lows[1] < 1


def test_auc_difference_is_paired_with_best_baseline():
    y = np.arange(200) % 2
    table = compute_scores(
        Labels(y),
        make_single_fold(200),
        [draw_probabilities(y, shift=0.3)],
        logistic_tangent=[draw_probabilities(y, shift=1)],
        braingnn=[draw_probabilities(y, shift=1.2)],
    )
    braingnn, best = table.loc["braingnn"], table.loc["logistic_tangent"]
    assert best.auc_difference == 0
    assert braingnn.auc_difference == pytest.approx(braingnn.auc - best.auc)
    assert braingnn.auc_low < best.auc
    assert braingnn.auc_difference_low > 0


def test_null_auc_interval_has_nominal_coverage():
    rng = np.random.default_rng(0)
    labels = Labels(np.arange(60) % 2)
    folds = make_folds(labels, folds=5)
    scans = collect_held_out(labels, folds)
    covered = 0
    for _ in range(200):
        x = rng.standard_normal((60, 100))
        predictions = [
            expit(x[f.test] @ x[f.train].T @ (labels.y[f.train] - 0.5) / 99) for f in folds
        ]
        auc = labels.target.compute_metrics(scans, np.concatenate(predictions))["auc"]
        covered += auc.low <= 0.5 <= auc.high
    assert 184 <= covered <= 198


def test_site_prevalence_predictor_scores_at_chance_within_sites():
    sites = np.repeat([0, 1], 50)
    y = np.concatenate([np.arange(50) < 10, np.arange(50) < 40]).astype(int)
    predictions, folds = [np.where(sites, 0.8, 0.2)], make_single_fold(100)
    across = compute_scores(Labels(y), folds, predictions).loc["svm"]
    within = compute_scores(Labels(y, blocks=sites), folds, predictions).loc["svm"]
    assert [across.auc, across.balanced_accuracy] == pytest.approx([0.8, 0.8])
    assert [within.auc, within.balanced_accuracy] == pytest.approx([0.5, 0.5])
    assert [across.brier, within.brier] == pytest.approx([0.16, 0.25 + 0.3**2])


def test_auc_is_van_elteren_weighted_mean_over_blocks():
    blocks = np.repeat([0, 1, 2], [20, 60, 5])
    y = np.concatenate([np.arange(20) < 10, np.arange(60) < 12, np.ones(5)]).astype(int)
    probability = draw_probabilities(y)
    aucs = [roc_auc_score(y[blocks == block], probability[blocks == block]) for block in (0, 1)]
    actual = estimate_auc(Labels(y, blocks=blocks), make_single_fold(85), [probability])
    assert actual.value == pytest.approx(np.average(aucs, weights=[10 * 10 / 20, 12 * 48 / 60]))


def test_single_class_blocks_do_not_narrow_intervals():
    y = np.r_[np.arange(6) % 2, np.repeat([0, 1], 100)]
    labels = Labels(y, blocks=np.repeat([0, 1, 2], [6, 100, 100]))
    actual = compute_scores(labels, make_single_fold(206), [0.1 + 0.8 * y])
    expected = compute_scores(Labels(y[:6]), make_single_fold(6), [0.1 + 0.8 * y[:6]])
    np.testing.assert_allclose(actual.auc_low, expected.auc_low)


def test_significant_left_out_sites_are_corrected_for_their_number():
    y, sites = np.arange(600) % 2, np.arange(600) // 40
    folds = make_folds(Labels(y), leave_out=sites)
    shifts = [3.0, 1.0] + [0.0] * 13
    predictions = [draw_probabilities(y[:40], 1, shift) for shift in shifts]
    scores = score_folds(Labels(y), folds, {"model": predictions})
    assert scores.query("auc_low > 0.5").fold.tolist() == [0, 1]
    assert find_significant_folds(Labels(y), folds, predictions) == ["0"]
