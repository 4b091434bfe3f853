"""The default architecture: it is trained, and it predicts only through the selected regions."""

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from connectra import BrainGNN
from connectra.braingnn import regional
from connectra.braingnn.mirror_descent import (
    LOW_RANK_GAIN,
    LOW_RANK_THRESHOLD,
    SPARSE_WEIGHT,
    MirrorDescent,
)
from connectra.simulate.cohorts import planted_cohort, simulate_subtypes


def fit_planted_cohort(effect, strength, training_count=100, seed=0, lag=1, **parameters):
    """Return the cohort, a model of its first scans, and its explanation of 200 more."""
    size = {"n_subjects": training_count + 200, "n_regions": 20, "length": 120, "planted": 4}
    truth = planted_cohort(effect, strength=strength, seed=seed, lag=lag, **size)
    model = BrainGNN(**parameters)
    model.fit(truth.series[:training_count], truth.labels[:training_count])
    return truth, model, model.explain(truth.series[training_count:])


@pytest.mark.parametrize(
    ("effect", "strength", "lag", "views"),
    [
        ("coupling", 0.6, 1, ["tangent", "logarithm"]),
        ("lead", 0.25, 1, ["lead_1"]),
        ("lead", 0.25, 3, ["lead_3"]),
        ("rhythm", 0.25, 1, ["autocorrelation"]),
        ("band", 0.4, 1, ["low_band", "high_band"]),
    ],
)
def test_fit_recovers_planted_effect_view_and_regions(effect, strength, lag, views):
    truth, model, explanation = fit_planted_cohort(effect, strength, lag=lag)
    assert roc_auc_score(truth.labels[100:], explanation.predictions) > 0.9
    assert sum(model.head_weights_.values()) == pytest.approx(1)
    assert max(model.head_weights_, key=model.head_weights_.get) in views
    counts = np.bincount(explanation.regions.ravel(), minlength=20)
    assert set(np.argsort(counts)[-4:]) == set(truth.regions)


def test_fit_separates_classes_with_equal_means():
    correlations, labels = simulate_subtypes(700, n_regions=20)
    model = BrainGNN().fit(correlations[:480], labels[:480])
    assert roc_auc_score(labels[480:], model.decision_function(correlations[480:])) > 0.75


def test_zero_learning_rate_is_at_chance_and_training_changes_graphs():
    truth, _, untrained = fit_planted_cohort("lead", 0.25, learning_rate=0)
    _, _, trained = fit_planted_cohort("lead", 0.25)
    assert_allclose(untrained.predictions, truth.labels[:100].mean())
    assert_allclose(untrained.connectivity, 1 / 20, rtol=1e-5)
    # After training, the stronger edge of each planted pair points from leader to follower.
    first, second = truth.pairs.T
    first_leads = trained.connectivity[:, second, first] > trained.connectivity[:, first, second]
    assert np.mean(first_leads == truth.labels[100:, None]) > 0.9


def test_training_updates_every_parameter():
    trained, untrained = (
        fit_planted_cohort("coupling", 0.6, 40, learning_rate=rate)[1].model_.network.state_dict()
        for rate in (None, 0)
    )
    assert [name for name in trained if torch.equal(trained[name], untrained[name])] == []


def test_null_cohorts_give_unconfident_predictions_and_no_preferred_region():
    explanations = [fit_planted_cohort("coupling", 0, 60, seed)[2] for seed in range(6)]
    assert np.abs(np.array([item.predictions for item in explanations]) - 0.5).mean() < 0.15
    # The first step has tied pooling scores, so it selects regions by their index.
    selections = np.array([item.regions[0] for item in explanations])
    assert len(np.unique(selections)) >= 12


def test_confidence_matches_accuracy():
    fits = [fit_planted_cohort("coupling", 0.4, 200, seed) for seed in range(3)]
    labels = np.concatenate([truth.labels[200:] for truth, _, _ in fits])
    probabilities = np.concatenate([explanation.predictions for _, _, explanation in fits])
    confidence = np.maximum(probabilities, 1 - probabilities).mean()
    assert confidence == pytest.approx(np.mean((probabilities > 0.5) == labels), abs=0.05)


def test_fit_removes_confounded_difference():
    truth = planted_cohort(n_subjects=400, n_regions=12, planted=4, strength=0.8)
    site = truth.labels
    y = np.where(np.random.default_rng(0).random(400) < 0.85, site, 1 - site)
    naive = BrainGNN().fit(truth.series[:200], y[:200]).decision_function(truth.series[200:])
    model = BrainGNN().fit(truth.series[:200], y[:200], confounds=site[:200])
    adjusted = model.decision_function(truth.series[200:], site[200:])
    assert roc_auc_score(y[200:], naive) > 0.75
    assert roc_auc_score(y[200:], adjusted) == pytest.approx(0.5, abs=0.12)


def test_output_depends_only_on_selected_nodes(monkeypatch):
    generator = torch.Generator().manual_seed(0)
    network = regional.RegionalNet([{"tangent": (20, 20)}], 1, generator)
    for parameter in network.parameters():
        torch.nn.init.uniform_(parameter, -0.3, 0.3, generator)
    views = [{"tangent": torch.randn(2, 20, 20, generator=generator)}]
    select_top_k = regional.select_top_k

    def select_and_zero_last_nodes(*arguments):
        nodes, subgraph, indices = select_top_k(*arguments)
        return nodes * (indices.shape[1] > 4), subgraph, indices

    assert network(views).outputs.diff(dim=0).abs() > 1e-3
    monkeypatch.setattr(regional, "select_top_k", select_and_zero_last_nodes)
    torch.testing.assert_close(network(views).outputs, network.output.bias.expand(2, 1))


def test_mirror_descent_is_scaled_gradient_descent_below_the_threshold():
    weight = torch.zeros(1, 1, 100)
    weight.grad = torch.ones(1, 1, 100)
    weight.grad[..., 0] = 30
    MirrorDescent({"tangent": weight}, {"tangent": 0.002}).step(0.5)
    threshold = 0.5 * (2 * np.log(100) * 9.99) ** 0.5
    assert_allclose(weight[0, 0, 1:], -0.002 * 0.5, rtol=1e-5)
    assert weight[0, 0, 0] == pytest.approx(-0.002 * 15 - SPARSE_WEIGHT * (15 - threshold), 1e-5)


def test_mirror_descent_soft_thresholds_singular_values():
    rng = np.random.default_rng(0)
    pattern = rng.choice([-1.0, 1.0], 40)
    gradient = rng.uniform(-1, 1, (40, 40)) + 0.5 * np.outer(pattern, pattern)
    gradient /= np.linalg.norm(gradient, axis=1, keepdims=True)
    weight = torch.zeros(40, 1, 40)
    weight.grad = torch.tensor(gradient[:, None]).float()
    MirrorDescent({"tangent": weight}, {"tangent": 0.002}).step(1.0)
    left, values, right = np.linalg.svd(gradient)
    excess = (values - np.sqrt(LOW_RANK_THRESHOLD * np.mean(values**2))).clip(min=0)
    assert np.count_nonzero(excess) == 1
    expected = -0.002 * left * (values + LOW_RANK_GAIN * excess) @ right
    assert_allclose(weight[:, 0], expected, atol=1e-6)


def test_fit_finds_weak_effect_on_a_subnetwork():
    truth = planted_cohort("coupling", n_subjects=392, strength=0.27, seed=7)
    model = BrainGNN(validation_size=8).fit(truth.series[:192], truth.labels[:192])
    assert roc_auc_score(truth.labels[192:], model.decision_function(truth.series[192:])) > 0.93


def test_fit_leaves_the_global_generator_unchanged():
    state = torch.get_rng_state()
    fit_planted_cohort("coupling", 0.6, 20, max_epochs=1)
    assert torch.equal(torch.get_rng_state(), state)
