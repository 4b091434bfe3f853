import shutil

import nibabel
import numpy as np
import pandas as pd
import pytest

from connectra import extract
from connectra.simulate.images import write_images

NO_CLEANING = {"smoothing": 0, "high_pass": 0, "low_pass": 0, "confounds": "none", "zscore": False}


class Study:
    """Two subjects' images. `bold`, `sidecar`, `mask` and `table` are the first subject's files."""

    def __init__(self, root, true_signals):
        self.directory, self.atlas = root / "fmriprep", root / "atlas.nii.gz"
        self.output, self.true_signals = root / "output", true_signals
        self.bold, self.sidecar, self.mask, self.table = (
            next(root.rglob(f"sub-01*{suffix}"))
            for suffix in ("bold.nii.gz", "json", "mask.nii.gz", "tsv")
        )

    def extract_all(self, **options):
        result = extract(self.directory, self.atlas, self.output, overwrite=True, **options)
        return result, [
            pd.read_csv(self.output / file, sep="\t") for file in result.quality["file"]
        ]

    def extract_first(self, **options):
        result = extract(self.bold, self.atlas, self.output, overwrite=True, **options)
        return pd.read_csv(self.output / result.quality["file"][0], sep="\t").to_numpy()

    def extract_uncleaned(self, **options):
        return self.extract_first(**NO_CLEANING | options)

    def correlate_with_truth(self, series, subject_index):
        pairs = zip(
            np.transpose(np.asarray(series)), self.true_signals[subject_index].T, strict=True
        )
        return np.array([np.corrcoef(actual, expected)[0, 1] for actual, expected in pairs])

    def edit_bold(self, modify):
        edit_image(self.bold, modify)

    def edit_atlas(self, modify):
        edit_image(self.atlas, modify)

    def edit_confounds(self, column, row, value):
        table = pd.read_csv(self.table, sep="\t")
        table[column] = pd.Series(table.get(column, 0), table.index, dtype=object)
        table.loc[row, column] = value
        table.to_csv(self.table, sep="\t", index=False, na_rep="n/a")


def edit_image(path, modify):
    image = nibabel.load(path)
    data = image.get_fdata(dtype=np.float32)
    modify(data)
    nibabel.Nifti1Image(data, image.affine).to_filename(path)


@pytest.fixture(scope="session")
def source_study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("images")
    return directory, write_images(directory, subjects=2, volumes=100, regions=6, voxel_size=16)


@pytest.fixture
def study(source_study, tmp_path):
    """Return a copy of the study that a test may modify."""
    directory, true_signals = source_study
    shutil.copytree(directory, tmp_path, dirs_exist_ok=True)
    return Study(tmp_path, true_signals)
