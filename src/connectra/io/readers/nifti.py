"""NIfTI images, read one volume at a time."""

import math
from collections.abc import Iterator
from pathlib import Path
from typing import cast

import nibabel
import numpy as np
from isal import igzip

from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import translate_read_errors

MAX_VOXELS = 512**3


def open_image(path: Path) -> nibabel.Nifti1Image:
    """Open a 3-D or 4-D image and validate its header, without reading its voxels."""
    with translate_read_errors(path, "a NIfTI image"):
        image = nibabel.load(path)
    if not isinstance(image, nibabel.Nifti1Image) or not path.name.endswith((".nii", ".nii.gz")):
        raise InputError(f"{path} is not a NIfTI volume. Specify a .nii or .nii.gz image.")
    if image.ndim not in (3, 4) or min(image.shape) < 1 or image.get_data_dtype().kind not in "iuf":
        raise InputError(
            f"{path} contains {image.get_data_dtype()} values in the shape {image.shape}. "
            "Specify a 3-D or 4-D image of real numbers."
        )
    if math.prod(image.shape[:3]) > MAX_VOXELS:
        raise InputError(f"{path} has more than {MAX_VOXELS:,} voxels per volume. Resample it.")
    if not (
        get_space_code(image) and np.isfinite(image.affine).all() and np.linalg.det(image.affine)
    ):
        raise InputError(
            f"{path} has no valid sform or qform, so its voxel positions are unknown. "
            "Specify an image in a standard space."
        )
    return image


def get_space_code(image: nibabel.Nifti1Image) -> int:
    """Return the NIfTI code of the image's affine: 0 unknown, 1 scanner, 2 aligned, 4 MNI."""
    return int(image.header["sform_code"] or image.header["qform_code"])


def read_volumes(path: Path) -> Iterator[np.ndarray]:
    """Yield each volume as float32, with its axes in the file's order of (z, y, x)."""
    proxy = cast(nibabel.arrayproxy.ArrayProxy, open_image(path).dataobj)
    shape = proxy.shape[2::-1]
    byte_count = math.prod(shape) * proxy.dtype.itemsize
    # Decompression dominates the run time, and ISA-L is about three times as fast as zlib.
    with (
        translate_read_errors(path, "a NIfTI image"),
        (igzip.open if path.suffix == ".gz" else open)(path, "rb") as file,
    ):
        file.seek(proxy.offset)
        for _ in range(math.prod(proxy.shape[3:])):
            volume = (
                np.frombuffer(file.read(byte_count), proxy.dtype).reshape(shape).astype(np.float32)
            )
            if (proxy.slope, proxy.inter) != (1, 0):
                volume *= proxy.slope
                volume += proxy.inter
            yield volume
        file.read(1)  # gzip verifies its checksum only at the end of the stream


def read_label_volume(path: Path) -> np.ndarray:
    """Return the (z, y, x) labels of a 3-D image as whole float32 numbers, with 0 as background."""
    (volume,) = read_volumes(path)
    labels = np.rint(np.nan_to_num(volume, copy=False))
    if np.abs(volume - labels).max() > 1e-2 or not labels.any():
        raise InputError(
            f"{path} is not an atlas. Specify a label image of integers, with 0 as background."
        )
    return labels
