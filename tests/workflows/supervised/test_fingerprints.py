"""A model recognises its training scans, and no others."""

import numpy as np
import pytest

from connectra.connectome.estimation import compute_correlations
from connectra.workflows.supervised.fingerprints import (
    TENSOR_KEY,
    compute_fingerprints,
    find_training_scans,
)


@pytest.mark.parametrize("region_count", [2, 3, 30])
def test_only_training_scans_are_recognized(region_count):
    series = np.random.default_rng(0).standard_normal((600, 100, region_count))
    correlations, _ = compute_correlations(series)
    tensors = {TENSOR_KEY: compute_fingerprints(correlations[:300])}
    assert find_training_scans(correlations, tensors).tolist() == [True] * 300 + [False] * 300
