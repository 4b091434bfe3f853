"""Censoring, motion, scan lengths, region labels and session columns from sidecar files."""

import json

import numpy as np
import pandas as pd
import pytest

from connectra import InputError, load_cohort

CENSORED = np.isin(np.arange(48), [0, 7, 8])
FD = "framewise_displacement"


@pytest.mark.parametrize("is_interpolated", [True, False])
@pytest.mark.parametrize(
    "outliers",
    [{FD: CENSORED}, {FD: np.arange(48) == 7, "censor_between": 0, "denoising": CENSORED}],
    ids=["one column", "denoising column"],
)
@pytest.mark.parametrize("hash_entity", ["", "_hash-3fa9+01bc"])
def test_xcp_d_censoring_and_motion(
    study,
    data_directory,
    write_bids_table,
    assert_series_equal,
    is_interpolated,
    outliers,
    hash_entity,
):
    def write_table(suffix, table):
        table = pd.DataFrame(table).add_suffix(hash_entity)
        write_bids_table(f"sub-1{hash_entity}_task-rest_{suffix}", table, table.columns)

    series = pd.DataFrame(study.series[0], columns=study.names)
    write_table("space-MNI_seg-A_stat-mean", series if is_interpolated else series[~CENSORED])
    write_table("outliers.tsv", pd.DataFrame(outliers).astype(int))
    write_table("motion.tsv", {"x": [0, 0], FD: [np.nan, 0.25]})
    cohort = load_cohort(data_directory)
    assert_series_equal(cohort, [np.where(CENSORED[:, None], np.nan, study.series[0])])
    assert cohort.regions == study.names
    assert cohort.participants["mean_fd"].tolist() == [0.25]


def test_outliers_of_another_length_raise(study, data_directory, write_bids_table):
    write_bids_table("sub-1_task-rest_seg-A", study.series[0][:40])
    write_bids_table("sub-1_task-rest_outliers.tsv", CENSORED.astype(int), [FD])
    with pytest.raises(InputError, match=r"has 40 volumes.*retains 45 of 48"):
        load_cohort(data_directory)


@pytest.fixture
def write_matrix(study, write_bids_table):
    def write_matrix(index, name, volume_count=None):
        path = write_bids_table(name, np.corrcoef(study.series[index].T))
        if volume_count:
            sidecar = path.with_name(
                path.name.replace("desc-correlation_matrix.tsv", "timeseries.json")
            )
            sidecar.write_text(json.dumps({"NumberOfVolumes": volume_count}))

    return write_matrix


def test_matrix_lengths_from_json_sidecars(data_directory, write_matrix):
    write_matrix(0, "sub-1_run-1_atlas-A_desc-correlation_matrix.tsv", 100)
    write_matrix(1, "sub-1_run-2_atlas-A_desc-correlation_matrix.tsv", 300)
    write_matrix(2, "sub-2_run-1_atlas-A_desc-correlation_matrix.tsv", 200)
    # The variance of the mean of two runs is (1/100 + 1/300) / 4 = 1/300.
    assert load_cohort(data_directory).lengths.tolist() == [300, 200]
    write_matrix(3, "sub-3_run-1_atlas-A_desc-correlation_matrix.tsv")
    with pytest.raises(InputError, match=r"200 to 300 volumes.*sub-3.*`volumes`"):
        load_cohort(data_directory)
    table = pd.DataFrame({"participant_id": [3, 2, 1], "frames": [150, 250, 350]})
    assert load_cohort(data_directory, table, volumes="frames").lengths.tolist() == [150, 250, 350]


def test_matrix_length_from_xcp_d_outliers(data_directory, write_matrix, write_bids_table):
    write_matrix(0, "sub-1_task-rest_seg-A_stat-pearsoncorrelation_relmat.tsv")
    assert load_cohort(data_directory).lengths is None
    write_bids_table("sub-1_task-rest_outliers.tsv", CENSORED.astype(int), [FD])
    assert load_cohort(data_directory).lengths.tolist() == [45]
    write_matrix(1, "sub-1_task-rest_seg-A_stat-pearsoncorrelation_desc-40volumes_relmat.tsv")
    assert load_cohort(data_directory, denoising="40volumes").lengths.tolist() == [40]


@pytest.mark.parametrize(
    "names",
    [
        ["ROISignals_S1.txt", "ROICorrelation_S1.txt"],
        [
            "sub-1_seg-A_desc-b_timeseries.tsv",
            "sub-1_seg-A_meas-PearsonCorrelation_desc-b_relmat.tsv",
        ],
    ],
)
def test_matrix_length_from_the_series_file(study, data_directory, save_scans, names):
    save_scans(names, [study.series[0][:41], np.corrcoef(study.series[0][:41].T)])
    cohort = load_cohort(data_directory, kind="correlation")
    assert not cohort.has_series
    assert cohort.lengths.tolist() == [41]


def write_order_key(path, labels, masks):
    table = {"Order": range(1, len(labels) + 1), "Label in Mask": labels, "ROI Definition": masks}
    pd.DataFrame(table).to_csv(path, sep="\t", index=False)


def test_dpabi_order_key_aligns_regions(study, data_directory, save_scans, assert_series_equal):
    labels = np.array([2, 3, 5, 8, 13, 21])
    orders = [[0, 1, 2, 3, 4, 5], [0, 1, 2, 3, 4, 5], [5, 0, 1, 2, 3, 4]]
    for i, order in enumerate(orders):
        save_scans([f"ROISignals_S{i}.txt"], [study.series[i][:, order]])
        write_order_key(data_directory / f"ROI_OrderKey_S{i}.tsv", labels[order], f"S{i}.nii")
    cohort = load_cohort(data_directory)
    assert cohort.regions == ["2", "3", "5", "8", "13", "21"]
    assert_series_equal(cohort, study.series[:3])
    write_order_key(data_directory / "ROI_OrderKey_S0.tsv", labels[:5], "S0.nii")
    with pytest.raises(InputError, match=r"lists 5 regions.*\(48, 6\)"):
        load_cohort(data_directory)


def test_dpabi_order_key_distinguishes_masks(study, data_directory, save_scans):
    save_scans(["ROISignals_S1.txt"], study.series)
    masks = ["a.nii"] * 3 + ["b.nii"] * 2 + ["sphere"]
    write_order_key(data_directory / "ROI_OrderKey_S1.tsv", [1, 2, 3, 1, 4, ""], masks)
    expected = ["mask1_1", "mask1_2", "mask1_3", "mask2_1", "mask2_4", "mask3_1"]
    assert load_cohort(data_directory).regions == expected


@pytest.mark.parametrize("dataset", ["data", "raw"])
def test_sessions_files_add_columns(study, data_directory, write_bids_table, dataset):
    root = data_directory.with_name(dataset)
    for i, name in enumerate(["sub-1_ses-a", "sub-1_ses-b", "sub-2_ses-a"]):
        write_bids_table(name, study.series[i])
    for person, rows in {
        "sub-1": "ses-b\t7.5\t0\nses-a\t3\t0\n",
        "sub-2": "ses-a\tn/a\t0\n",
    }.items():
        (root / person).mkdir(parents=True, exist_ok=True)
        (root / person / f"{person}_sessions.tsv").write_text(f"session_id\tscore\tage\n{rows}")
    (root / "participants.tsv").write_text("participant_id\tage\nsub-1\t30\nsub-2\t40\n")
    table = load_cohort(data_directory, root / "participants.tsv").participants
    np.testing.assert_array_equal(table["score"], [3, 7.5, np.nan])
    assert table["age"].tolist() == [30, 30, 40]
