"""The extracted series against nilearn and the simulated signals."""

import nibabel
import numpy as np
import pandas as pd
import pytest
from nilearn import image as nilearn_image
from nilearn import maskers

from connectra.simulate.images import CONFOUNDS


def resample_labels(study):
    labels = nilearn_image.resample_to_img(study.atlas, study.mask, interpolation="nearest")
    return labels.get_fdata()


@pytest.mark.parametrize("smoothing", [0, 20])
@pytest.mark.parametrize("regress", [False, True])
def test_averaging_smoothing_and_regression_match_nilearn(study, smoothing, regress):
    confounds = pd.read_csv(study.table, sep="\t")[list(CONFOUNDS)] if regress else None
    masker = maskers.NiftiLabelsMasker(study.atlas, mask_img=study.mask, standardize=None)
    masker.set_params(smoothing_fwhm=smoothing or None)
    expected = masker.fit_transform(study.bold, confounds=confounds)
    options = {"smoothing": smoothing, "confounds": None if regress else "none"}
    np.testing.assert_allclose(study.extract_uncleaned(**options), expected, rtol=2e-6)


def test_voxel_z_scores_match_nilearn(study):
    confounds = pd.read_csv(study.table, sep="\t")[list(CONFOUNDS)]
    masker = maskers.NiftiMasker(study.mask, smoothing_fwhm=20, standardize="zscore_sample")
    voxels = masker.fit_transform(study.bold, confounds=confounds)
    labels = resample_labels(study)[nibabel.load(study.mask).get_fdata() > 0]
    expected = np.column_stack([voxels[:, labels == k].mean(axis=1) for k in range(1, 7)])
    actual = study.extract_first(smoothing=20, high_pass=0, low_pass=0)
    np.testing.assert_allclose(actual, expected, atol=2e-4)


def test_default_settings_recover_true_signals(study):
    _, series = study.extract_all()
    for index in range(2):
        assert study.correlate_with_truth(series[index], index).min() > 0.85
    assert study.correlate_with_truth(study.extract_uncleaned(), 0).mean() < 0.6


def test_probability_maps_give_weighted_averages(study):
    bold = nibabel.load(study.bold)
    maps = np.random.default_rng(0).random((*bold.shape[:3], 3), np.float32)
    maps *= nibabel.load(study.mask).get_fdata(dtype=np.float32)[..., None]
    nibabel.Nifti1Image(maps, bold.affine).to_filename(study.atlas)
    expected = np.einsum("xyzt,xyzk->tk", bold.get_fdata(), maps) / maps.sum((0, 1, 2), float)
    np.testing.assert_allclose(study.extract_uncleaned(), expected, rtol=2e-6)


def test_disjoint_maps_match_nilearn(study):
    maps = nilearn_image.new_img_like(study.mask, resample_labels(study)[..., None] == range(1, 7))
    maps.to_filename(study.atlas)
    masker = maskers.NiftiMapsMasker(study.atlas, mask_img=study.mask, standardize=None)
    np.testing.assert_allclose(
        study.extract_uncleaned(), masker.fit_transform(study.bold), rtol=1e-5
    )


@pytest.mark.parametrize("storage", ["reoriented", "scaled", "uncompressed"])
def test_series_is_invariant_to_image_storage(study, storage):
    expected = study.extract_first(smoothing=20)
    image = nibabel.load(study.bold)
    image = nibabel.Nifti1Image(image.get_fdata(), image.affine)
    study.bold.unlink()
    if storage == "reoriented":
        image = image.as_reoriented(np.array([[2, -1], [0, 1], [1, -1]]))
    elif storage == "scaled":
        image.set_data_dtype(np.int16)
    else:
        study.bold = study.bold.with_suffix("")
        image = nibabel.Nifti2Image(image.dataobj, image.affine, nibabel.Nifti2Header(None, ">"))
    image.to_filename(study.bold)
    np.testing.assert_allclose(study.extract_first(smoothing=20), expected, atol=2e-3)


def test_voxels_without_signal_are_excluded_from_averages(study):
    labels = resample_labels(study)
    few_voxels, most_voxels = np.argwhere(labels == 1)[:5], np.argwhere(labels == 2)[3:]

    def remove_signal(data):
        data[*few_voxels[:3].T] = 0
        data[*few_voxels[3:].T, 50] = np.nan
        data[*most_voxels.T] = 0

    study.edit_bold(remove_signal)
    actual = study.extract_uncleaned(min_coverage=0.5)
    assert actual[:, 0].min() > 900
    assert np.isnan(actual[:, 1]).all()
    assert np.isfinite(
        np.delete(study.extract_first(smoothing=20, min_coverage=0.5), 1, axis=1)
    ).all()


def test_non_steady_and_censored_volumes_do_not_affect_series(study):
    for row in range(2):
        study.edit_confounds(f"non_steady_state_outlier0{row}", row, 1)
    study.edit_confounds("framewise_displacement", 40, 9.0)
    expected = study.extract_first(censor=5)
    assert len(expected) == 98
    assert np.flatnonzero(np.isnan(expected).any(axis=1)).tolist() == [38]

    def add_spikes(data):
        data[..., [0, 1, 40]] *= 3

    study.edit_bold(add_spikes)
    np.testing.assert_array_equal(study.extract_first(censor=5), expected)
    assert len(study.extract_first(dummy_scans=0)) == 100
