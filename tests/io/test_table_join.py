"""Joining scans to the rows of the participants table."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

from connectra import InputError, load_cohort

FSL_NAMES = [f"dr_stage1_subject{i:05}.txt" for i in range(3)]


def build_table(ids):
    return pd.DataFrame({"participant_id": ids})


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["sub-0050954", "sub-0050955"], ["50954", "50955"]),
        (["NYU_0050954_rois_aal", "UM_1_0050955_rois_aal"], ["50954", "50955"]),
        (["sub-1", "sub-10", "sub-100"], ["1", "10", "100"]),
        (["sub-01", "sub-01b"], ["sub-01", "sub-01b"]),
        (["S1_rest", "S1_2_rest", "S12_rest"], ["S1", "S1_2", "S12"]),
        (["sub-1", "sub-01"], ["sub-1", "sub-01"]),
        (["sub-ABC", "sub-abd"], ["abc", "ABD"]),
        (["p1_cc_200", "p200_cc_200"], ["P1", "P200"]),
        (["s01/rest", "s02/rest"], ["s01", "s02"]),
        (["patients/01", "controls/01"], ["patients_01", "controls_01"]),
        (["sub-002S0295", "sub-002S1413"], ["002_S_0295", "002_S_1413"]),
        (["sub-1_visit_2", "sub-2_visit_1"], ["1", "2"]),
        (["release_2/1/rest", "release_1/2/rest"], ["1", "2"]),
        (["1_rest_1", "2_rest_1", "3_rest_1", "4_rest_1"], ["1", "2", "3", "4"]),
        ([*(f"NYU_5000{i}" for i in range(4)), "UM_1_50004"], [f"5000{i}" for i in range(5)]),
        (FSL_NAMES, ["subject0", "subject1", "subject2"]),
    ],
)
def test_id_spellings_match_their_rows(
    study, data_directory, save_scans, assert_series_equal, names, ids
):
    save_scans(names, study.series)
    cohort = load_cohort(data_directory, build_table(ids[::-1]))
    assert cohort.ids == ids[::-1]
    assert_series_equal(cohort, study.series[: len(ids)][::-1])


@pytest.mark.parametrize(
    ("names", "ids"),
    [
        (["sub-1", "sub-2", "sub-30"], ["1", "2", "3"]),
        (["sub-01", "sub-02", "sub-03"], ["1", "2", "4"]),
        (["sub-01", "sub-02", "sub-00"], ["sub-01", "sub-02", "sub-07"]),
        (["S1", "S2", "S3_2"], ["S1", "S2", "S3"]),
        (["1_rois_200", "2_rois_200", "3_rois_200"], ["1", "2", "200"]),
        (["UM_1_0050272", "UM_2_0050382", "UM_1_0050273"], ["50272", "50382", "7"]),
        (["sub-1_run-3", "sub-2_run-3", "sub-4_run-3"], ["1", "2", "3"]),
    ],
)
def test_unmatched_rows_and_scans_are_excluded(
    study, data_directory, save_scans, assert_series_equal, names, ids
):
    save_scans(names, study.series)
    cohort = load_cohort(data_directory, build_table(ids))
    assert_series_equal(cohort, study.series[:2])
    row, scan = cohort.exclusions.itertuples()
    assert (row.name, row.code, scan.code) == (ids[2], "no_scan", "not_in_table")
    assert names[2] in scan.reason


def test_glob_over_two_releases_joins_every_scan(study, save_scans, assert_series_equal):
    releases = ["Validation"] * 3 + ["Test"] * 21
    save_scans(
        [f"{r}/{name}/x.csv" for r, name in zip(releases, study.ids, strict=True)], study.series
    )
    assert_series_equal(load_cohort("data/*/sub-*/x.csv", study.table), study.series)


def test_adhd_200_names_give_ids_and_runs(study, data_directory, save_scans):
    template = "sfnwmrda{:07}_session_1_rest_{}_aal_TCs.1D"
    save_scans(
        [template.format(*run) for run in [(10001, 1), (10001, 2), (1018959, 1)]], study.series
    )
    cohort = load_cohort(data_directory, build_table([1018959, 10001]))
    assert cohort.lengths.tolist() == [48, 96]
    np.testing.assert_allclose(cohort.correlations[0], np.corrcoef(study.series[2].T), atol=1e-6)


@pytest.mark.parametrize(
    "template", ["{0}/MNINonLinear/Results/rfMRI_{1}/rfMRI_{1}_Atlas_hp2000_clean", "{0}_{1}"]
)
def test_hcp_runs_are_one_scan(study, data_directory, save_scans, template):
    ids, runs = [100206, 100307], ["REST1_LR", "REST1_RL", "REST2_LR", "REST2_RL"]
    save_scans([template.format(id, run) for id in ids for run in runs], study.series)
    cohort = load_cohort(data_directory, build_table(ids[::-1]))
    expected = np.reshape([np.corrcoef(scan.T) for scan in study.series[:8]], (2, 4, 6, 6))
    np.testing.assert_allclose(cohort.correlations, expected.mean(axis=1)[::-1], atol=1e-6)


def test_hcp_run_directories_match_ids_that_name_the_run(
    study, data_directory, save_scans, assert_series_equal
):
    pairs = [(id, run) for id in (100206, 100307) for run in ("REST1_LR", "REST1_RL")]
    save_scans([f"{id}/{run}/series" for id, run in pairs], study.series)
    cohort = load_cohort(data_directory, build_table([f"{id}_{run}" for id, run in pairs]))
    assert_series_equal(cohort, study.series[:4])


@pytest.mark.parametrize("ids", [["sub-01", "sub-02", "sub-03"], [0, 1, 2], ["zoe", "al", "mia"]])
def test_fsl_files_are_joined_by_position(
    study, data_directory, save_scans, assert_series_equal, ids
):
    save_scans(FSL_NAMES, study.series)
    assert_series_equal(load_cohort(data_directory, build_table(ids)), study.series[:3])


@pytest.mark.parametrize(
    ("names", "ids", "message"),
    [
        (FSL_NAMES[::2], ["sub-01", "sub-02"], "2 scans without IDs, at positions up to 3"),
        (FSL_NAMES, ["sub-02", "sub-01", "sub-03"], "from 0, but the IDs .* another order"),
        (FSL_NAMES, ["subject1", "subject2", "subject3"], "numbered by position"),
        (["0", "1", "2"], [1, 2, 3], "numbered by position"),
        (["ts_0", "ts_1", "ts_3"], ["sub-01", "sub-03"], "numbered by position"),
        (["ts_0", "ts_1", "ts_2"], ["sub-01", "sub-02", "sub-03", "sub-04"], "by position"),
        (["ts_1", "ts_2", "ts_3"], ["sub-01", "sub-03", "sub-04"], "numbered by position"),
        (["sub-01", "sub-02", "sub-03"], [0, 1, 2], "numbered by position"),
        (["subject_0", "subject_1", "subject_2"], [f"subject_{i}" for i in (1, 2, 3)], "by one"),
        (["subject_1", "subject_2", "subject_3"], [f"subject_{i}" for i in (0, 1, 2)], "by one"),
        (["s00_cc_200", "s01_cc_200", "s03_cc_200"], ["s01", "s02", "s03", "s04"], "by one"),
        (["sub-1", "sub-001", "sub-2"], [1, 2], "both match one participant"),
        (["S1", "S2", "S3", "S3_old"], ["S1", "S2", "S3"], "both match one participant"),
        (["sub-1", "sub-2"], ["sub-01", "sub-2", "1"], "matches 2 rows"),
        (["sub-1/sub-2_x", "sub-2/sub-1_x"], [1, 2], "sub-2_x.npy is in the directory sub-1"),
        (["sub-1_ses-1", "sub-2_ses-1"], ["anna", "ben"], "sub-1_ses-1.*anna, ben"),
    ],
)
def test_missing_or_conflicting_evidence_raises(
    study, data_directory, save_scans, names, ids, message
):
    save_scans(names, study.series)
    with pytest.raises(InputError, match=message):
        load_cohort(data_directory, build_table(ids))


def test_id_error_suggests_the_matching_column(study, data_directory, save_scans):
    save_scans(study.ids, study.series)
    with pytest.raises(InputError, match=r"no column 'participant_id'.*Try `id=person`\."):
        load_cohort(data_directory, study.table.rename(columns={"participant_id": "person"}))


@pytest.mark.parametrize("is_stack", [False, True])
def test_conn_subjects_are_joined_by_number_or_position(study, data_directory, is_stack):
    matrices = np.array([np.corrcoef(scan.T) for scan in study.series[:3]])
    z = np.moveaxis(np.arctanh(np.where(np.eye(6), np.nan, matrices)), 0, 2)
    files = {"": z} if is_stack else {f"Subject{i + 1:03}_": z[..., i] for i in range(3)}
    for subject, values in files.items():
        variables = {"Z": values, "names": np.array(study.names, dtype=object)}
        savemat(data_directory / f"resultsROI_{subject}Condition001.mat", variables)
    for ids, order in [
        (["subject003", "subject001", "subject002"], [2, 0, 1]),
        (["Subject 2", "Subject 3"], [1, 2]),
        (["sub-02", "sub-05", "sub-09"], [0, 1, 2]),
    ]:
        cohort = load_cohort(data_directory, build_table(ids))
        np.testing.assert_allclose(cohort.correlations, matrices[order], atol=1e-12)
    with pytest.raises(InputError, match="another order"):
        load_cohort(data_directory, build_table(["sub-03", "sub-01", "sub-02"]))


@pytest.mark.usefixtures("data_directory")
def test_stack_without_ids_is_joined_by_row_order(study, assert_series_equal):
    np.save("stack.npy", study.series)
    cohort = load_cohort("stack.npy", study.table[::-1])
    assert_series_equal(cohort, study.series)
    assert "by row order" in " ".join(cohort.notes)
    with pytest.raises(InputError, match=r"stack.npy.* 24 scans.* 23 rows"):
        load_cohort("stack.npy", study.table[1:])
    with pytest.raises(InputError, match=r"24 scans.* 48 rows"):  # one row per volume
        load_cohort("stack.npy", pd.concat([study.table] * 2))


@pytest.mark.parametrize(("name", "ids"), [("sub", range(101, 107)), ("who", list("abcdef"))])
def test_stack_is_joined_by_its_id_vector(study, data_directory, assert_series_equal, name, ids):
    np.savez("stack.npz", series=study.series[:6], **{name: list(ids)})
    cohort = load_cohort("stack.npz", pd.DataFrame({"participant_id": list(ids)[::-1]}))
    assert_series_equal(cohort, study.series[:6][::-1])


@pytest.mark.parametrize(("heading", "labels"), [("Session ID", "12"), ("time", ["pre", "post"])])
def test_sessions_are_joined_by_the_column_of_their_labels(
    study, data_directory, save_scans, assert_series_equal, heading, labels
):
    rows = [(name, label) for name in study.ids[:3] for label in labels]
    save_scans([f"{name}_ses-{label}" for name, label in rows], study.series)
    table = pd.DataFrame(rows[::-1], columns=["participant_id", heading])
    assert_series_equal(load_cohort(data_directory, table), study.series[:6][::-1])


def test_sessions_numbered_from_another_start_raise(study, data_directory, save_scans):
    save_scans([f"{name}_ses-{k}" for name in study.ids[:3] for k in (1, 2)], study.series)
    table = pd.DataFrame({"participant_id": np.repeat(study.ids[:3], 2), "session": [0, 1] * 3})
    with pytest.raises(InputError, match=r"sessions 1, 2, but the column 'session' .* has 0, 1"):
        load_cohort(data_directory, table)
