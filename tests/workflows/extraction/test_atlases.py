"""Atlas images, their label tables and their spaces."""

import numpy as np
import pandas as pd
import pytest

from connectra import InputError, load_cohort
from connectra.cli import run_command


def test_region_without_voxels_is_a_nan_column(study):
    def add_single_voxel_region(labels):
        labels[labels == 6] = 2001
        labels[1, 1, 1] = 7

    study.edit_atlas(add_single_voxel_region)
    result, (series, _) = study.extract_all()
    assert list(series) == ["1", "2", "3", "4", "5", "7", "2001"]
    assert series.isna().all().tolist() == [False] * 5 + [True, False]
    assert result.quality["missing_regions"].tolist() == [1, 1]
    cohort = load_cohort(study.output)
    assert cohort.regions == ["1", "2", "3", "4", "5", "2001"]
    assert cohort.exclusions["name"].tolist() == ["7"]


def test_non_integer_atlas_raises(study):
    study.edit_atlas(lambda labels: np.multiply(labels, 0.37, out=labels))
    with pytest.raises(InputError, match="is not an atlas"):
        study.extract_first()


def test_aal_names_an_image_of_its_first_90_regions(study):
    def relabel_voxels(labels):
        labels[labels > 0] = np.arange(np.count_nonzero(labels)) % 90 + 1

    study.edit_atlas(relabel_voxels)
    result, _ = study.extract_all(regions="aal")
    assert result.atlas["region"].iloc[[0, -1]].tolist() == ["Precentral_L", "Temporal_Inf_R"]
    assert "26 of the 116 rows" in " ".join(result.notes)


def test_native_space_image_requires_assume_aligned(study, capsys):
    expected = study.extract_first()
    for path in (study.mask, study.sidecar, study.bold):
        study.bold = path.rename(str(path).replace("MNI152NLin2009cAsym", "T1w"))
    arguments = ["extract", str(study.bold.parent), "--atlas", str(study.atlas), "--overwrite"]
    assert run_command([*arguments, "-o", str(study.output)]) == 2
    assert "space is T1w" in capsys.readouterr().err
    assert run_command([*arguments, "-o", str(study.output), "--assume-aligned"]) == 0
    actual = pd.read_csv(next(study.output.rglob("*T1w*_timeseries.tsv")), sep="\t")
    np.testing.assert_array_equal(actual, expected)


def test_longer_label_table_lists_unused_rows(study, tmp_path):
    regions = tmp_path / "labels.tsv"
    regions.write_text("index\tname\n" + "".join(f"{k}\tarea{k}\n" for k in range(1, 10)))
    with pytest.raises(InputError, match=r"9 rows, but .* 6 labels.*area7, area8, area9"):
        study.extract_all(regions=regions)
    study.edit_atlas(lambda labels: np.putmask(labels, labels == 2, 8))
    result, (series, _) = study.extract_all(regions=regions)
    assert list(series) == [f"area{k}" for k in (1, 3, 4, 5, 6, 8)]
    assert "area2, area7, area9" in " ".join(result.notes)


def test_inherited_bids_label_table_names_the_regions(study, tmp_path):
    study.atlas = study.atlas.rename(tmp_path / "atlas-Demo_res-1_dseg.nii.gz")
    rows = "".join(f"{k}\tarea{k}\n" for k in range(7, 0, -1))
    (tmp_path / "atlas-Demo_dseg.tsv").write_text(f"index\tname\n{rows}")
    _, (series, _) = study.extract_all()
    assert list(series) == [f"area{k}" for k in range(1, 7)]
