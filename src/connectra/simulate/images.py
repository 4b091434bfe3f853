"""Synthetic BOLD images with known region signals, in fMRIPrep's directory layout."""

import json
from pathlib import Path

import nibabel
import numpy as np
import pandas as pd

from connectra._utils.random_streams import create_replicate_rng

TR = 2.0  # seconds
FIELD_OF_VIEW = np.array([195.0, 231.0, 195.0])  # mm, as in the MNI templates
BRAIN_RADII = np.array([68.0, 85.0, 62.0])  # mm, of an ellipsoid
CONFOUNDS = {
    **dict.fromkeys(("trans_x", "trans_y", "trans_z"), 0.1),  # mm
    **dict.fromkeys(("rot_x", "rot_y", "rot_z"), 0.002),  # radians
    **dict.fromkeys(("white_matter", "csf"), 5.0),
}


def write_images(
    directory: Path | str,
    subjects: int = 2,
    volumes: int = 120,
    regions: int = 12,
    voxel_size: float = 12.0,
    seed: int = 0,
) -> np.ndarray:
    """Write a synthetic study as `directory`/atlas.nii.gz and `directory`/fmriprep.

    Each voxel is the sum of its region's signal (0.02 to 0.12 Hz), a drift, respiration at 0.22 Hz,
    a mixture of the confounds, and white noise.

    Parameters
    ----------
    directory : path
        The output directory.
    subjects, volumes, regions : int
        The numbers of participants, of volumes per image and of regions.
    voxel_size : float, default 12
        The edge of the images' voxels in mm. The atlas has a finer grid.
    seed : int, default 0
        The random seed.

    Returns
    -------
    ndarray of shape (subjects, volumes, regions)
        The true region signals, with unit variance.
    """
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    centres = _sample_centres(regions, create_replicate_rng(seed, "atlas"))
    _save_image(*_build_label_volume(centres, voxel_size / 1.5), directory / "atlas.nii.gz")
    labels, affine = _build_label_volume(centres, voxel_size)
    signals = []
    for number in range(1, subjects + 1):
        rng = create_replicate_rng(seed, "image", number)
        prefix = directory / f"fmriprep/sub-{number:02}/func/sub-{number:02}_task-rest"
        prefix.parent.mkdir(parents=True, exist_ok=True)
        signals.append(_generate_signals(volumes, regions, rng))
        confounds = rng.standard_normal((volumes, len(CONFOUNDS)))
        table = pd.DataFrame(confounds * list(CONFOUNDS.values()), columns=list(CONFOUNDS))
        # Power's framewise displacement turns rotations into arcs on a sphere of 50 mm.
        table["framewise_displacement"] = table.iloc[:, :6].diff().abs() @ np.repeat([1, 50], 3)
        table.to_csv(f"{prefix}_desc-confounds_timeseries.tsv", sep="\t", index=False, na_rep="n/a")
        name = f"{prefix}_space-MNI152NLin2009cAsym_desc"
        data = _generate_voxels(labels, signals[-1], confounds, rng)
        _save_image(data, affine, f"{name}-preproc_bold.nii.gz")
        _save_image((labels > 0).astype(np.uint8), affine, f"{name}-brain_mask.nii.gz")
        Path(f"{name}-preproc_bold.json").write_text(json.dumps({"RepetitionTime": TR}))
    return np.array(signals)


def _sample_centres(count: int, rng: np.random.Generator) -> np.ndarray:
    """Choose `count` points in the brain by farthest-point sampling."""
    candidates = rng.uniform(-1, 1, (200 * count, 3))
    candidates = candidates[np.linalg.norm(candidates, axis=1) < 0.85] * BRAIN_RADII
    distances, points = np.full(len(candidates), np.inf), []
    for _ in range(count):
        points.append(candidates[distances.argmax()])
        distances = np.minimum(distances, np.linalg.norm(candidates - points[-1], axis=1))
    return np.array(points)


def _build_label_volume(centres: np.ndarray, voxel_size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return a volume that labels each brain voxel by its nearest centre, and its affine."""
    shape = np.round(FIELD_OF_VIEW / voxel_size).astype(int)
    affine = nibabel.affines.from_matvec(voxel_size * np.eye(3), -voxel_size * (shape - 1) / 2)
    positions = nibabel.affines.apply_affine(affine, np.moveaxis(np.indices(shape), 0, -1))
    is_brain = np.linalg.norm(positions / BRAIN_RADII, axis=-1) < 1
    labels = np.zeros(shape, np.int16)
    # The squared distances, without the term that is the same for every centre.
    distances = (centres**2).sum(axis=1) - 2 * positions[is_brain] @ centres.T
    labels[is_brain] = 1 + distances.argmin(axis=1)
    return labels, affine


def _generate_signals(volume_count: int, region_count: int, rng: np.random.Generator) -> np.ndarray:
    frequencies = np.fft.rfftfreq(volume_count, TR)
    spectrum = np.fft.rfft(rng.standard_normal((volume_count, region_count)), axis=0)
    spectrum[(frequencies < 0.02) | (frequencies > 0.12)] = 0
    signals = np.fft.irfft(spectrum, volume_count, axis=0)
    return signals / signals.std(axis=0)


def _generate_voxels(
    labels: np.ndarray, signals: np.ndarray, confounds: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    volume_count, region_count = signals.shape
    respiration = np.sin(2 * np.pi * 0.22 * TR * np.arange(volume_count))
    nuisance = np.column_stack([np.linspace(-3, 3, volume_count), 2 * respiration, confounds / 2])
    loadings = rng.standard_normal((nuisance.shape[1], region_count))
    region_series = 1000 + 5 * (signals + nuisance @ loadings)
    data = 5 * rng.standard_normal((*labels.shape, volume_count), dtype=np.float32)
    data[labels > 0] += region_series.T.astype(np.float32)[labels[labels > 0] - 1]
    return data


def _save_image(data: np.ndarray, affine: np.ndarray, path: Path | str) -> None:
    image = nibabel.Nifti1Image(data, affine)
    image.set_sform(affine, "mni")
    image.to_filename(path)
