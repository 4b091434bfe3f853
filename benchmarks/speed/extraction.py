"""`extract` compared with nilearn's maskers, on compressed images as fMRIPrep writes them."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd
from joblib import Parallel, delayed
from nilearn.maskers import NiftiLabelsMasker

from benchmarks.harness import Case
from connectra import extract
from connectra.simulate.images import CONFOUNDS, TR, write_images

SIZES = {
    "1 scan, 3 mm, 200 volumes, 116 regions": (1, 200, 116, 3.0),
    "8 scans, 6 mm, 120 volumes, 40 regions": (8, 120, 40, 6.0),
}


def iter_cases(work_directory: Path) -> Iterator[Case]:
    for index, (size, settings) in enumerate(SIZES.items()):
        study = work_directory / f"images-{index}"
        write_images(study, *settings)
        images, atlas = study / "fmriprep", study / "atlas.nii.gz"
        yield Case(
            "extract",
            size,
            partial(extract, images, atlas, study / "series", overwrite=True),
            "nilearn NiftiLabelsMasker",
            partial(extract_with_nilearn, images, atlas),
            ["extract", images, "--atlas", atlas, "-o", "{out}"],
            repeats=2,
        )


def extract_with_nilearn(directory: Path, atlas: Path) -> list[np.ndarray]:
    """Use the masker's fastest mode, which cleans regions whereas `extract` cleans voxels."""
    images = sorted(directory.rglob("*_bold.nii.gz"))
    return Parallel(-1 if len(images) > 1 else 1)(
        delayed(_apply_masker)(path, atlas) for path in images
    )


def _apply_masker(path: Path, atlas: Path) -> np.ndarray:
    (table,) = path.parent.glob("*_desc-confounds_timeseries.tsv")
    masker = NiftiLabelsMasker(
        atlas,
        smoothing_fwhm=6,
        high_pass=0.01,
        low_pass=0.15,
        t_r=TR,
        standardize="zscore_sample",
        reports=False,
    )
    confounds = pd.read_csv(table, sep="\t", usecols=list(CONFOUNDS))
    image = nibabel.load(path)
    # Load the image first, so that the file is decompressed only once.
    return masker.fit_transform(
        image.__class__(np.asarray(image.dataobj), image.affine), confounds=confounds
    )
