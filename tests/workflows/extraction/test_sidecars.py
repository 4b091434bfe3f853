"""Confounds tables, motion parameters and repetition times."""

import json
import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from connectra import InputError, extract, load_cohort, load_result
from connectra.simulate.images import write_images


def test_derivative_with_missing_first_value_is_accepted(study):
    study.edit_confounds("csf_derivative1", [0, 1, 5], [np.nan, 2.0, 1.0])
    assert np.isfinite(study.extract_first(confounds="motion,csf*")).all()
    sidecar = json.loads(next(study.output.rglob("*_timeseries.json")).read_text())
    assert sidecar["ConfoundRegressors"][6:] == ["csf", "csf_derivative1"]


@pytest.mark.parametrize("name", ["sub-01_ses-002_task-rest_run-001", "test-v21"])
def test_real_confounds_tables_give_volume_count_and_motion(shared_data, tmp_path, name):
    table = shared_data / f"formats/fmriprep/{name}_desc-confounds_timeseries.tsv"
    rows = pd.read_csv(table, sep="\t")
    write_images(tmp_path, subjects=1, volumes=len(rows), regions=3, voxel_size=24)
    shutil.copy(table, next(tmp_path.rglob("*.tsv")))
    options = {"confounds": "motion,white_matter", "max_translation": 0, "max_rotation": 0}
    result = extract(
        tmp_path / "fmriprep", tmp_path / "atlas.nii.gz", tmp_path / "output", **options
    )
    non_steady_count = rows.filter(like="non_steady").shape[1]
    assert result.quality["volumes"][0] == len(rows) - non_steady_count
    max_translation = rows[["trans_x", "trans_y", "trans_z"]][non_steady_count:].abs().max().max()
    assert result.quality["max_translation"][0] == pytest.approx(max_translation)


@pytest.mark.parametrize(
    ("step", "unit", "tr"),
    [(2, "sec", 2.0), (720, "msec", 0.72), (1, "unknown", None), (2000, "sec", None)],
)
def test_repetition_time_comes_from_sidecar_header_or_option(study, step, unit, tr):
    image = nibabel.load(study.bold)
    image = nibabel.Nifti1Image(image.get_fdata(dtype=np.float32), image.affine)
    image.header["pixdim"][4] = step
    image.header.set_xyzt_units("mm", unit)
    image.to_filename(study.bold)
    assert study.extract_all()[0].quality["tr"][0] == 2.0  # the sidecar's
    study.sidecar.unlink()
    if tr:
        assert study.extract_all()[0].quality["tr"][0] == pytest.approx(tr)
    else:
        with pytest.raises(InputError, match="`tr`"):
            study.extract_first()
        assert study.extract_all(tr=1.5)[0].quality["tr"].tolist() == [1.5, 1.5]


def test_skipping_confounds_requires_option(study, tmp_path):
    study.bold = shutil.copy(study.bold, tmp_path / "s01.nii.gz")
    with pytest.raises(InputError, match="`confounds=none`"):
        study.extract_first(tr=2)
    study.extract_first(tr=2, confounds="none")
    assert load_result(study.output).options.confounds == "none"
    assert load_cohort(study.output).ids == ["s01"]


def test_early_fmriprep_names_give_the_same_series(study):
    expected, expected_series = study.extract_all()
    table = pd.read_csv(study.table, sep="\t")
    table.columns = [*"XYZ", "RotX", "RotY", "RotZ", "WhiteMatter", "CSF", "FramewiseDisplacement"]
    study.table.unlink()
    prefix = study.bold.with_name("sub-01_task-rest_bold")
    table.to_csv(f"{prefix}_confounds.tsv", sep="\t", index=False, na_rep="n/a")
    study.bold.rename(f"{prefix}_space-MNI152NLin2009cAsym_preproc.nii.gz")
    study.mask.rename(f"{prefix}_space-MNI152NLin2009cAsym_brainmask.nii.gz")
    actual, actual_series = study.extract_all(tr=2.0)
    pd.testing.assert_frame_equal(actual.quality, expected.quality)
    np.testing.assert_allclose(actual_series, expected_series, atol=1e-6)


def test_spm_parameters_are_regressed_out_and_checked(study, tmp_path):
    expected = study.extract_first(confounds="motion")
    table = pd.read_csv(study.table, sep="\t")
    np.savetxt(tmp_path / "rp_rest.txt", table.iloc[:, :6], "%16.7e", delimiter="")
    shutil.copy(study.mask, tmp_path / "wrest_desc-brain_mask.nii.gz")
    study.bold = shutil.copy(study.bold, tmp_path / "wrest.nii.gz")
    with pytest.raises(InputError, match=r"rp_rest\.txt has no column.*`confounds=motion`"):
        study.extract_first(tr=2)
    np.testing.assert_allclose(study.extract_first(tr=2, confounds="motion"), expected, atol=1e-5)
    mean_fd = load_result(study.output).quality["mean_fd"][0]
    assert mean_fd == pytest.approx(table["framewise_displacement"].mean())
    with pytest.raises(InputError, match="too much head motion"):
        study.extract_first(tr=2, confounds="none", max_translation=0.1)


@pytest.mark.parametrize("name", ["rest_mcf.par", "mc/prefiltered_func_data_mcf.par"])
def test_fsl_parameters_have_rotations_first(study, tmp_path, name):
    study.extract_first(confounds="motion")
    expected = load_result(study.output).quality
    table = pd.read_csv(study.table, sep="\t")
    (tmp_path / name).parent.mkdir(exist_ok=True)
    np.savetxt(tmp_path / name, table.iloc[:, [3, 4, 5, 0, 1, 2]], delimiter="  ")
    study.bold = shutil.copy(study.bold, tmp_path / "rest_mcf_mni.nii.gz")
    study.extract_first(tr=2, confounds="motion")
    columns = ["mean_fd", "max_translation", "max_rotation"]
    np.testing.assert_allclose(load_result(study.output).quality[columns], expected[columns], 1e-4)
