"""Exclusions, invalid options, the output directory and memory use."""

import gzip
import shutil
import tracemalloc

import nibabel
import numpy as np
import pytest

from connectra import InputError, extract, load_cohort
from connectra.cli import run_command
from connectra.simulate.images import write_images


def truncate_file(path, fraction):
    path.write_bytes(path.read_bytes()[: int(fraction * path.stat().st_size)])


def flip_bit(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


FAULTS = {
    "Compressed file ended": lambda study: truncate_file(study.bold, 0.7),
    "as a NIfTI image": lambda study: truncate_file(study.bold, 0),
    "truncated or corrupt": lambda study: flip_bit(study.bold),
    "brain_mask.nii.gz as a NIfTI": lambda study: truncate_file(study.mask, 0.5),
    "volumes, got 1": lambda study: shutil.copy(study.mask, study.bold),
    "no confounds table": lambda study: study.table.unlink(),
    "has 100 volumes": lambda study: study.table.write_text("csf\ttrans_x\n1\t0\n"),
    "'oops' in column csf on line 7": lambda study: study.edit_confounds("csf", 5, "oops"),
    "translation of 3.10 mm": lambda study: study.edit_confounds("trans_y", 9, -3.1),
    "rotation of 3.44 degrees": lambda study: study.edit_confounds("rot_z", 9, 0.06),
    "the min_coverage option": lambda study: study.edit_bold(lambda data: data[:, :, 6:].fill(0)),
    "as a JSON sidecar": lambda study: study.sidecar.write_text("{"),
}
EXCLUSION_CODES = {
    "translation of 3.10 mm": "high_motion",
    "rotation of 3.44 degrees": "high_motion",
    "the min_coverage option": "low_coverage",
}


@pytest.mark.parametrize("reason", FAULTS)
def test_invalid_image_is_excluded_and_others_are_extracted(study, reason):
    FAULTS[reason](study)
    result, (series,) = study.extract_all()
    assert study.correlate_with_truth(series, 1).min() > 0.85
    (exclusion,) = result.exclusions.itertuples()
    assert exclusion.name.startswith("sub-01")
    assert reason in exclusion.reason
    assert exclusion.code == EXCLUSION_CODES.get(reason, "extraction_failed")


def test_corrupt_header_raises_only_input_error(tmp_path):
    write_images(tmp_path, subjects=1, volumes=40, regions=2, voxel_size=40)
    bold = next(tmp_path.rglob("*_bold.nii.gz"))
    content, rng, messages = gzip.decompress(bold.read_bytes()), np.random.default_rng(0), []
    next(tmp_path.rglob("*.json")).write_text("{}")
    fields = [*range(4), *range(40, 56), *range(70, 124), *range(252, 328), *range(344, 352)]
    atlas = tmp_path / "atlas.nii.gz"
    options = {"smoothing": 0, "high_pass": 0, "low_pass": 0, "confounds": "none", "zscore": False}
    for _ in range(60):
        data = np.frombuffer(content, np.uint8).copy()
        data[rng.choice(fields, 4)] = rng.integers(256, size=4)
        bold.write_bytes(gzip.compress(data.tobytes(), 1))
        try:
            extract(bold, atlas, tmp_path / "output", overwrite=True, **options)
        except InputError as error:
            messages.append(str(error))
    assert 0 < len(messages) < 60
    assert all(bold.name in message for message in messages)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--high-pass", "0.2"], "--high-pass 0.2 must be below --low-pass 0.15"),
        (["--smoothing", "nan"], "--smoothing must be 0 or a width"),
        (["--min-coverage", "80"], "a fraction up to 1"),
        (["--tr", "2000"], "in seconds"),
        (["--dummy-scans", "500"], "0 usable volumes"),
        (["--confounds", "motoin"], "no column 'motoin'"),
        (["--regions", "aal", "--atlas", "missing.nii"], "missing.nii does not exist"),
    ],
)
def test_invalid_option_prints_one_line_and_creates_no_directory(study, capsys, arguments, message):
    command = ["extract", study.directory, "--atlas", study.atlas, "-o", study.output]
    assert run_command([*map(str, command), *arguments]) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line
    assert not study.output.exists()


def test_load_cohort_reads_output_directory(study, tmp_path, capsys):
    names = ["V1 left", "=SUM(A1)", "c", "d", "e", "f"]
    (tmp_path / "names.txt").write_text("\n".join(names))
    (tmp_path / "participants.tsv").write_text("participant_id\tage\nsub-02\t30\nsub-01\t40\n")
    command = ["extract", study.directory, "--atlas", study.atlas, "-o", study.output]
    assert run_command([*map(str, command), "--regions", str(tmp_path / "names.txt")]) == 0
    assert "Extracted 2 of 2 images." in capsys.readouterr().out
    cohort = load_cohort(study.output, tmp_path / "participants.tsv")
    assert cohort.ids == ["sub-02", "sub-01"]
    assert cohort.regions == names
    for series, index in zip(cohort.series, (1, 0), strict=True):
        assert study.correlate_with_truth(series, index).min() > 0.85
    atlas = nibabel.load(study.atlas)
    centres = [np.argwhere(atlas.get_fdata() == k).mean(axis=0) for k in range(1, 7)]
    expected = nibabel.affines.apply_affine(atlas.affine, centres)
    np.testing.assert_allclose(cohort.atlas[["x", "y", "z"]], expected, atol=6)


def test_peak_memory_is_independent_of_scan_count(study, tmp_path):
    def measure_peak_memory(count):
        directory = tmp_path / f"cohort{count}"
        directory.mkdir()
        for number in range(count):
            (directory / f"s{number}.nii.gz").symlink_to(study.bold)
        tracemalloc.start()
        extract(directory, study.atlas, directory / "output", tr=2, confounds="none", jobs=1)
        peak_bytes = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return peak_bytes

    measure_peak_memory(1)  # imports
    assert measure_peak_memory(12) < 1.5 * measure_peak_memory(2)
