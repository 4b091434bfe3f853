from contextlib import nullcontext

import nibabel
import numpy as np
import pytest

from connectra import InputError, extract, load_cohort
from connectra.extraction.spaces import check_same_space


def write_image(directory, name, space_code, voxel_size=1):
    image = nibabel.Nifti1Image(np.ones((2, 2, 2), np.uint8), None)
    image.set_sform(np.diag([voxel_size] * 3 + [1]), space_code)
    image.to_filename(directory / f"{name}.nii")
    return directory / f"{name}.nii"


@pytest.mark.parametrize(
    ("image", "atlas", "is_aligned"),
    [
        (("sub-1_space-T1w_bold", "aligned"), ("aal", "mni"), False),
        (("sub-1_bold_space-T1w_preproc", "aligned"), ("aal", "aligned"), False),
        (("rest", "scanner"), ("aal", "mni"), False),
        (("rest", "scanner"), ("aal", "scanner", 2), False),
        (("rest", "scanner"), ("aal", "scanner"), True),
        (("wrest", "aligned"), ("aal", "scanner", 2), True),
        (("sub-1_space-MNI152Lin_bold", "scanner"), ("tpl-MNI152NLin6Asym_dseg", "mni"), True),
        (("sub-1_space-MNIInfant_bold", "mni"), ("tpl-MNI152NLin6Asym_dseg", "mni"), False),
        (("sub-1_space-MNIInfant_bold", "mni"), ("Schaefer_FSLMNI152_2mm", "mni"), False),
        (("sub-1_space-MNI152NLin6Asym_bold", "mni"), ("Schaefer_FSLMNI152_2mm", "mni"), True),
        (("sub-1_space-T1w_bold", "scanner"), ("sub-1_desc-aparcaseg_dseg", "scanner"), True),
        (("sub-2_space-T1w_bold", "scanner"), ("sub-1_desc-aparcaseg_dseg", "scanner"), False),
        (("sub-1_space-MNI152Lin_bold", "mni"), ("sub-1_space-T1w_dseg", "scanner"), False),
    ],
)
def test_image_must_be_in_atlas_space(tmp_path, image, atlas, is_aligned):
    with nullcontext() if is_aligned else pytest.raises(InputError, match="not in the space"):
        check_same_space(write_image(tmp_path, *image), write_image(tmp_path, *atlas))


@pytest.mark.parametrize("space", ["MNIPediatricAsym_cohort-2", "MNI152NLin2009cAsym"])
def test_named_atlas_has_the_template_of_its_fetcher(tmp_path, monkeypatch, space):
    atlas, image = tmp_path / "labels.nii", tmp_path / f"sub-1_task-rest_space-{space}_bold.nii"
    labels = np.arange(64, dtype=np.int16).reshape(4, 4, 4) // 32 + 1
    values = np.random.default_rng(0).normal(100, 1, (4, 4, 4, 120)).astype(np.float32)
    for path, array in ((atlas, labels), (image, values)):
        nibabel.Nifti1Image(array, np.diag([4.0, 4, 4, 1])).to_filename(path)
    dataset = {"maps": str(atlas), "labels": ["a", "b"], "template": "MNI152NLin6Asym"}
    monkeypatch.setattr("nilearn.datasets.fetch_atlas_schaefer_2018", lambda **options: dataset)
    (tmp_path / "task-rest_bold.json").write_text('{"RepetitionTime": 1.5}')
    arguments = image, "schaefer-100", tmp_path / "output"
    if space.startswith("MNIPediatric"):
        with pytest.raises(InputError, match=r"is MNIPediatricAsym.*is MNI152NLin6Asym"):
            extract(*arguments, confounds="none", jobs=1)
    else:
        extract(*arguments, confounds="none", jobs=1)
        assert load_cohort(tmp_path / "output").participants["repetition_time"].tolist() == [1.5]
