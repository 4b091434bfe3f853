"""Readers of series and matrices in NIfTI containers: parcellated CIFTI-2 and GIFT time courses."""

from pathlib import Path

import nibabel
import numpy as np
from nibabel import cifti2

from connectra.data.limits import check_shape
from connectra.exceptions import InputError
from connectra.io.readers.raw_scan import RawScan, translate_read_errors


def read_cifti(path: Path) -> RawScan:
    """Read a .ptseries.nii or .pconn.nii file, with the parcel names of its header."""
    with translate_read_errors(path, "CIFTI-2"):
        image = cifti2.Cifti2Image.from_filename(path, mmap=False)
        check_shape(image.shape, path)
        rows, columns = (image.header.get_axis(axis) for axis in range(2))
        is_parcellated = isinstance(columns, cifti2.ParcelsAxis) and (
            isinstance(rows, cifti2.SeriesAxis)
            or (isinstance(rows, cifti2.ParcelsAxis) and list(rows.name) == list(columns.name))
        )
        if not is_parcellated:
            raise InputError(
                f"{path} is neither time x parcels nor parcels x parcels. "
                "Create one of these with wb_command -cifti-parcellate."
            )
        values = np.asarray(image.dataobj, dtype=np.float64)
    return RawScan(values, tuple(map(str, columns.name)), str(path), is_oriented=True)


def read_gift_time_courses(path: Path) -> RawScan:
    """Read the image of shape (n_volumes, n_components) that GIFT writes for each session."""
    with translate_read_errors(path, "GIFT time courses"):
        image = nibabel.Nifti1Image.from_filename(path, mmap=False)
        check_shape(image.shape, path)
        values = image.get_fdata().reshape(image.shape[:2])
    return RawScan(values, None, str(path), is_oriented=True)
