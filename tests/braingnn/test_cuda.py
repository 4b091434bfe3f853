"""The CUDA path against the CPU path. These tests are skipped without a GPU."""

import numpy as np
import pandas as pd
import pytest
import torch
from numpy.testing import assert_allclose
from sklearn.metrics import roc_auc_score

from connectra import BrainGNN, Cohort, classify
from connectra.braingnn import encoder
from connectra.simulate.cohorts import planted_cohort

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
each_architecture = pytest.mark.parametrize("architecture", ["regional", "paper"])


@pytest.fixture(scope="module")
def truth():
    size = {"n_subjects": 200, "n_regions": 20, "length": 60, "planted": 8}
    return planted_cohort("rhythm", strength=0.6, **size)


@each_architecture
def test_fit_many_on_cuda_matches_cpu_fits(truth, architecture, monkeypatch):
    monkeypatch.setattr(encoder, "select_training_dtype", lambda _: torch.float32)
    x, y, folds = truth.series, truth.labels, [np.arange(90), np.arange(20, 60)]
    # At its default learning rate, each step of "paper" can multiply a rounding error by ten.
    options = {"learning_rate": 2e-5} if architecture == "paper" else {}
    batched = BrainGNN(architecture, 2, 6, device="cuda", **options).fit_many(x, y, folds, [1, 2])
    for seed, (rows, model) in enumerate(zip(folds, batched, strict=True), 1):
        separate = BrainGNN(architecture, 2, 6, seed, device="cpu", **options).fit(x[rows], y[rows])
        assert np.median(np.abs(model.decision_function(x) - separate.decision_function(x))) < 1e-3


@each_architecture
def test_cuda_model_learns_and_predicts_equally_on_cpu(truth, architecture):
    model = BrainGNN(architecture, 20, 0, device="cuda")
    model.fit(truth.series[:128], truth.labels[:128])
    moved, new = BrainGNN.from_data(*model.to_data(), device="cpu"), truth.series[128:]
    assert roc_auc_score(truth.labels[128:], model.decision_function(new)) > 0.9
    assert_allclose(moved.predict_proba(new), model.predict_proba(new), atol=1e-4)


@each_architecture
def test_classify_on_cuda_is_independent_of_jobs(truth, architecture):
    cohort = Cohort(list(truth.series), participants=pd.DataFrame({"label": truth.labels}))
    options = {"architecture": architecture, "folds": 6, "trials": 3, "max_epochs": 3}
    one, many = (
        classify(cohort, "label", 1, jobs=jobs, device="cuda", **options) for jobs in (1, 4)
    )
    assert one.run["options"]["device"] == "cuda"
    pd.testing.assert_frame_equal(one.predictions, many.predictions, check_exact=True)
