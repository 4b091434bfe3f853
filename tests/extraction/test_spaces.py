from contextlib import nullcontext

import nibabel
import numpy as np
import pytest

from connectra import InputError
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
        (("sub-1_space-T1w_bold", "scanner"), ("sub-1_desc-aparcaseg_dseg", "scanner"), True),
        (("sub-2_space-T1w_bold", "scanner"), ("sub-1_desc-aparcaseg_dseg", "scanner"), False),
        (("sub-1_space-MNI152Lin_bold", "mni"), ("sub-1_space-T1w_dseg", "scanner"), False),
    ],
)
def test_image_must_be_in_atlas_space(tmp_path, image, atlas, is_aligned):
    with nullcontext() if is_aligned else pytest.raises(InputError, match="not in the space"):
        check_same_space(write_image(tmp_path, *image), write_image(tmp_path, *atlas))
