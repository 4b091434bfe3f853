from pathlib import Path

import pytest

from connectra import InputError
from connectra.extraction.paths import (
    build_series_path,
    derive_scan_names,
    find_brain_mask,
    find_confounds_file,
    find_images,
)

ATLAS = Path("tpl-MNI_atlas-Schaefer2018_dseg.nii.gz")
MNI = "space-MNI152NLin2009cAsym_res-2_desc-preproc_bold.nii.gz"


def create_files(directory, *names):
    for name in names:
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).touch()
    return [directory / name for name in names]


def test_fmriprep_directory_yields_standard_space_images(tmp_path):
    prefix = "sub-1/ses-a/func/sub-1_ses-a_task-rest_run-1"
    expected = create_files(tmp_path, f"{prefix}_{MNI}")
    (table,) = create_files(tmp_path, f"{prefix}_desc-confounds_regressors.tsv")
    others = [
        "desc-preproc_bold.nii.gz",
        "space-T1w_desc-preproc_bold.nii.gz",
        "space-MNI152NLin2009cAsym_res-2_boldref.nii.gz",
        "space-fsLR_den-91k_bold.dtseries.nii",
    ]
    create_files(tmp_path, *(f"{prefix}_{end}" for end in others), f"sub-1/._sub-1_{MNI}")
    assert find_images([tmp_path], ATLAS) == expected
    assert find_confounds_file(expected[0]) == table
    assert build_series_path(*derive_scan_names(expected), ATLAS) == (
        f"{prefix}_space-MNI152NLin2009cAsym_res-2_seg-Schaefer2018_timeseries"
    )


def test_find_images_rejects_two_spaces_and_suggests_glob(tmp_path):
    _, second = create_files(tmp_path, f"sub-1_{MNI}", "sub-1_space-MNI152NLin6Asym_bold.nii.gz")
    with pytest.raises(InputError, match="two versions of one scan") as error:
        find_images([tmp_path], ATLAS)
    glob = str(error.value).split('"')[1].replace("DIRECTORY", str(tmp_path))
    assert find_images([glob], ATLAS) == [second]


def test_plain_directory_excludes_atlas_and_mask(tmp_path):
    *images, atlas, _ = create_files(tmp_path, "a.nii", "b[1].nii.gz", "maps.nii", "brain_mask.nii")
    assert find_images([tmp_path, images[1]], atlas) == images


def test_equal_file_names_are_prefixed_with_directories(tmp_path):
    assert derive_scan_names(create_files(tmp_path, "s01/rest.nii", "s02/rest.nii")) == [
        "s01_rest",
        "s02_rest",
    ]


def test_source_without_images_raises(tmp_path):
    with pytest.raises(InputError, match=r"no BOLD images at '.*typo\*'"):
        find_images([*create_files(tmp_path, "a.nii"), f"{tmp_path}/typo*"], ATLAS)


@pytest.mark.parametrize(
    ("image", "confounds", "mask"),
    [
        ("run-1_bold_space-MNI_preproc", "run-1_bold_confounds", "run-1_bold_space-MNI_brainmask"),
        (
            "desc-preproc_space-MNI_run-01_task-a_bold",
            "task-a_run-1_desc-confounds_timeseries",
            "task-a_run-1_space-MNI_desc-brain_mask",
        ),
        (
            "run-1_echo-2_space-MNI_bold_desc-preproc",
            "desc-confounds_run-1_regressors",
            "run-1_desc-brain_space-MNI_mask",
        ),
    ],
)
def test_sidecars_match_by_entities(tmp_path, image, confounds, mask):
    names = [f"func/sub-1_{name}" for name in (f"{image}.nii", f"{confounds}.tsv", f"{mask}.nii")]
    expected = create_files(tmp_path, *names)
    create_files(tmp_path, names[1].replace("run-1", "run-0"), names[2].replace("MNI", "Alt"))
    (actual,) = find_images([tmp_path], ATLAS)
    assert [actual, find_confounds_file(actual), find_brain_mask(actual)] == expected


@pytest.mark.parametrize(
    ("image", "expected"),
    [
        ("swrarest", "rp_arest.txt"),
        ("s6wrest", "rp_rest.txt"),
        ("ws11", None),
        ("ws1", "rp_s1.txt"),
    ],
)
def test_spm_parameters_match_after_prefixes(tmp_path, image, expected):
    create_files(tmp_path, "rp_arest.txt", "rp_rest.txt", "rp_s1.txt", "rp_1.txt")
    assert find_confounds_file(tmp_path / f"{image}.nii") == (expected and tmp_path / expected)


def test_find_images_rejects_two_spm_stages_of_one_scan(tmp_path):
    create_files(tmp_path, "rp_rest.txt", "wrest.nii", "swrest.nii")
    with pytest.raises(InputError, match="two versions of one scan"):
        find_images([tmp_path], ATLAS)
