import numpy as np
import pytest
from scipy import ndimage, signal

from connectra.extraction.cleaning import build_cleaning_matrix, design_fir_filter

TR = 2.0


def clean_series(series, confounds=None, sample_mask=None, band=(0.01, 0.15)):
    sample_mask = np.ones(len(series), bool) if sample_mask is None else sample_mask
    confounds = np.empty((len(series), 0)) if confounds is None else confounds
    return build_cleaning_matrix(sample_mask, confounds, TR, *band) @ series[sample_mask]


def generate_sine(frequency, volumes=400):
    return np.sin(2 * np.pi * frequency * TR * np.arange(volumes) + 1)


@pytest.mark.parametrize("band", [(0.01, 0.15), (0.01, 0), (0, 0.1)])
def test_filter_has_half_gain_at_each_cutoff(band):
    cutoffs = [edge for edge in band if edge]
    _, response = signal.freqz(design_fir_filter(TR, *band), worN=[0.05, *cutoffs], fs=1 / TR)
    np.testing.assert_allclose(abs(response), [1] + [0.5] * len(cutoffs), atol=0.005)


def test_cutoff_above_nyquist_has_no_effect():
    np.testing.assert_array_equal(
        design_fir_filter(4.0, 0.01, 0.15), design_fir_filter(4.0, 0.01, 0)
    )
    assert design_fir_filter(4.0, 0, 0.15).tolist() == [1]


@pytest.mark.parametrize("volumes", [40, 300])
def test_matrix_matches_convolution_with_mirror_padding(volumes):
    series = np.random.default_rng(0).normal(size=volumes)
    expected = ndimage.convolve1d(
        signal.detrend(series), design_fir_filter(TR, 0.01, 0.15), mode="reflect"
    )
    np.testing.assert_allclose(clean_series(series), expected - expected.mean(), atol=1e-12)


@pytest.mark.parametrize(
    ("frequency", "gain"), [(0.003, 0), (0.02, 1), (0.08, 1), (0.14, 1), (0.16, 0), (0.24, 0)]
)
def test_frequency_response_has_zero_phase(frequency, gain):
    expected = gain * generate_sine(frequency)
    np.testing.assert_allclose(
        clean_series(generate_sine(frequency))[90:-90], expected[90:-90], atol=0.02
    )


def test_regression_does_not_reintroduce_stop_band():
    confound = (generate_sine(0.05) + generate_sine(0.22))[:, None]
    series = generate_sine(0.05) + generate_sine(0.1)
    np.testing.assert_allclose(
        clean_series(series, confound)[90:-90], generate_sine(0.1)[90:-90], atol=0.02
    )
    sequential = clean_series(clean_series(series), confound, band=(0, 0))
    assert np.abs(sequential - generate_sine(0.1))[90:-90].max() > 0.5


def test_regression_is_invariant_to_scaled_and_duplicate_confounds():
    confounds = np.random.default_rng(0).normal(size=(150, 2)) * [1e-6, 1e3] + [0, 1e4]
    redundant = np.column_stack([confounds, confounds[:, 0], np.ones(150)])
    assert np.abs(clean_series(confounds @ [1e6, 1e-3], redundant)).max() < 1e-9
    np.testing.assert_allclose(
        clean_series(generate_sine(0.1, 150), redundant),
        clean_series(generate_sine(0.1, 150), confounds),
    )


def test_censoring_preserves_neighbouring_volumes():
    sample_mask = np.ones(400, bool)
    sample_mask[[0, 150, 151, 260]] = False
    np.testing.assert_allclose(
        clean_series(generate_sine(0.025), sample_mask=sample_mask)[90:-90],
        generate_sine(0.025)[sample_mask][90:-90],
        atol=0.06,
    )
