import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError, regress
from connectra.workflows.regression.sample import select_sample

PARTICIPANTS = pd.DataFrame({"group": ["a", "b"] * 20, "site": ["x"] * 20 + ["y"] * 20})


def select_series(lengths, adjust=None):
    rng = np.random.default_rng(0)
    cohort = Cohort([rng.standard_normal((n, 4)) for n in lengths], participants=PARTICIPANTS)
    return select_sample(cohort, "group", adjust)


def draw_matrices(lengths, seed=0):
    """Pearson matrices of one population connectome, estimated from `lengths` volumes."""
    rng = np.random.default_rng(seed)
    mixing = np.vstack([np.eye(40), 2 * (np.arange(40) % 8 == np.arange(8)[:, None])])
    return [np.corrcoef((rng.standard_normal((n, 48)) @ mixing).T) for n in lengths]


def test_equal_lengths_are_not_corrected():
    sample = select_series([80] * 40)
    assert sample.matrix.shape == (40, 1)
    assert sample.length_note is None


def test_unequal_lengths_are_adjusted_for():
    lengths = np.arange(60, 100)
    sample = select_series(lengths)
    np.testing.assert_array_equal(sample.cohort.lengths, lengths)
    np.testing.assert_allclose(sample.matrix[:, -1], 1 / lengths)
    assert sample.adjustment_terms == ["1/length"]


def test_lengths_determined_by_site_need_no_extra_column():
    sample = select_series([60] * 20 + [100] * 20, "site")
    assert sample.adjustment_terms == ["site"]
    assert sample.cohort.lengths.max() == 100
    assert "already" in sample.length_note


def test_series_are_cropped_if_length_is_confounded_with_a_term():
    sample = select_series([100, 60, 99, 62] * 10)
    assert sample.matrix.shape == (40, 1)
    assert set(sample.cohort.lengths) == {60}
    assert "confounded with group" in sample.length_note


def test_single_short_scan_does_not_cause_cropping():
    sample = select_series([300, 40, *[300, 200] * 19])
    assert sample.matrix.shape == (40, 2)
    assert sample.cohort.lengths.max() == 300


def test_matrices_whose_length_is_collinear_with_a_term_are_rejected():
    lengths = [200, 100] * 20
    cohort = Cohort(networks=draw_matrices(lengths), participants=PARTICIPANTS, volumes=lengths)
    with pytest.raises(InputError, match=r"100 to 200 volumes.*confounded with group"):
        regress(cohort, "group")


@pytest.mark.parametrize("lengths", [[200, 50, 190, 55] * 10, [200, 50] * 19 + [200, 200]])
def test_known_lengths_of_matrices_prevent_false_positives(lengths):
    def count_false_positives(volumes):
        options = {"permutations": 0, "bootstraps": 0, "flips": 99, "method": "slope", "jobs": 1}
        matrices = (draw_matrices(lengths, seed) for seed in range(10))
        cohorts = (Cohort(networks=m, participants=PARTICIPANTS, volumes=volumes) for m in matrices)
        return sum(regress(c, "group", **options).covariates["p"].item() <= 0.05 for c in cohorts)

    assert count_false_positives(None) >= 6
    assert count_false_positives(lengths) <= 2
