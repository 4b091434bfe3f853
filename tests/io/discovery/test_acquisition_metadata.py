"""Repetition times, censoring, motion and scan lengths of ABCD-BIDS, C-PAC, CONN and HCP."""

import json

import numpy as np
import pandas as pd
import pytest
from nibabel import cifti2
from scipy.io import savemat

from connectra import InputError, load_cohort


def write_json(path, **metadata):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(metadata))


def write_cifti(path, values, step=0.8, unit="SECOND"):
    vertices = [cifti2.BrainModelAxis.from_surface([i], 6, "CortexLeft") for i in range(6)]
    parcels = cifti2.ParcelsAxis.from_brain_models(list(zip("abcdef", vertices, strict=True)))
    rows = parcels if ".pconn" in path.name else cifti2.SeriesAxis(0, step, len(values), unit)
    path.parent.mkdir(parents=True, exist_ok=True)
    cifti2.Cifti2Image(values, (rows, parcels)).to_filename(path)


def build_cells(items):
    cells = np.empty(len(items), object)
    for index, item in enumerate(items):
        cells[index] = item
    return cells


def test_repetition_time_follows_bids_inheritance(study, data_directory, write_bids_table):
    paths = [
        write_bids_table(f"sub-{i}_ses-a_task-rest_run-01_seg-A_desc-x", study.series[i])
        for i in range(5)
    ]
    write_json(data_directory / "task-rest_bold.json", RepetitionTime=2.4)
    write_json(data_directory / "task-nback_bold.json", RepetitionTime=9)
    write_json(paths[0].with_name("sub-0_ses-a_T1w.json"), RepetitionTime=9)
    write_json(paths[0].with_name("sub-0_ses-a_task-rest_run-2_bold.json"), RepetitionTime=9)
    write_json(paths[1].with_suffix(".json"), RepetitionTime=0.8000000119)
    write_json(data_directory / "sub-2/sub-2_task-rest_bold.json", RepetitionTime=1.5)
    name = "sub-3_ses-a_task-rest_run-1_space-MNI_desc-denoised_bold.json"
    write_json(paths[3].with_name(name), RepetitionTime=720)
    write_json(paths[4].with_suffix(".json"), RepetitionTime=None)
    table = load_cohort(data_directory).participants
    assert table["repetition_time"].tolist() == [2.4, 0.8, 1.5, 0.72, 2.4]


def test_repetition_time_from_raw_dataset_and_frequency(study, data_directory, write_bids_table):
    paths = [write_bids_table(f"sub-{i}_task-rest_seg-A_desc-x", study.series[i]) for i in range(3)]
    assert "repetition_time" not in load_cohort(data_directory).participants
    raw = data_directory.with_name("raw")
    write_json(raw / "sub-0/func/sub-0_task-rest_bold.json", RepetitionTime=3)
    write_json(paths[1].with_name("sub-1_task-rest_desc-x_timeseries.json"), SamplingFrequency=1.25)
    (raw / "participants.tsv").write_text("participant_id\nsub-0\nsub-1\nsub-2\n")
    table = load_cohort(data_directory, raw / "participants.tsv").participants
    np.testing.assert_array_equal(table["repetition_time"], [3, 0.8, np.nan])
    write_json(paths[2].with_suffix(".json"), SamplingFrequency=2.5, FDMean=0.1)
    assert load_cohort(data_directory).participants["repetition_time"].iloc[2] == 2.5
    table = load_cohort(data_directory, table.assign(repetition_time=1.0)).participants
    assert table["repetition_time"].tolist() == [1, 1, 1]


def test_repetition_time_of_plain_names_and_cifti_headers(study, data_directory):
    for i, (step, unit) in enumerate([(0.72, "SECOND"), (1, "SECOND"), (1, "HERTZ")]):
        write_cifti(data_directory / f"S{i}.ptseries.nii", study.series[i], step, unit)
    write_json(data_directory / "S1.json", RepetitionTime=2)
    table = load_cohort(data_directory).participants
    np.testing.assert_array_equal(table["repetition_time"], [0.72, 2, np.nan])


DISPLACEMENTS = np.resize([0.05, 0.05, 0.15, 0.15, 0.25, 0.45], 48)


def write_motion_mask(path, displacements=DISPLACEMENTS):
    masks = [
        {
            "FD_threshold": threshold,
            "frame_removal": (displacements > threshold)[:, None],
            "remaining_frame_mean_FD": displacements[displacements <= threshold].mean(),
        }
        for threshold in (0.1, 0.2, 0.1 * 3, 0.5)
    ]
    savemat(path, {"motion_data": build_cells(masks)})


def test_abcd_motion_mask_censors_series(study, data_directory, assert_series_equal):
    prefix = data_directory / "sub-1_ses-a_task-rest"
    path = prefix.with_name(f"{prefix.name}_bold_atlas-A_desc-filtered_timeseries.ptseries.nii")
    write_cifti(path, study.series[0])
    write_motion_mask(f"{prefix}_desc-filtered_motion_mask.mat")
    write_motion_mask(f"{prefix}_desc-filteredwithoutliers_motion_mask.mat", DISPLACEMENTS[::-1])
    cohort = load_cohort(data_directory)
    assert_series_equal(cohort, [np.where(DISPLACEMENTS[:, None] > 0.3, np.nan, study.series[0])])
    assert cohort.participants["mean_fd"].tolist() == pytest.approx([0.13])
    assert "closest to 0.3 mm" in " ".join(cohort.notes)
    write_cifti(path, study.series[0][:45])
    with pytest.raises(InputError, match=r"45 volumes.*motion_mask.mat retains 40 of 48"):
        load_cohort(path)


@pytest.mark.parametrize(("subset", "expected"), [("belowthresh", [32]), ("5min", None)])
def test_abcd_matrix_length_uses_its_threshold(study, data_directory, subset, expected):
    name = f"sub-1_task-rest_bold_atlas-A_thresh-fd0p2mm_censor-{subset}_connectivity.pconn.nii"
    write_cifti(data_directory / name, np.corrcoef(study.series[0].T))
    write_motion_mask(data_directory / "sub-1_task-rest_desc-filtered_motion_mask.mat")
    np.testing.assert_equal(load_cohort(data_directory / name).lengths, expected)


@pytest.mark.parametrize(
    ("series", "other", "matrix"),
    [
        ("reg-a_desc-Mean", "reg-b_desc-Mean", "reg-a_desc-PearsonNilearn"),
        ("desc-Mean-2", "desc-Mean-1", "desc-PearsonNilearn-2"),
    ],
)
def test_cpac_length_and_motion(study, data_directory, save_scans, series, other, matrix):
    prefix, values = "sub-1_task-rest_atlas-A_space-MNI", study.series[0]
    names = [f"{prefix}_{series}_timeseries.1D", f"{prefix}_{other}_timeseries.1D"]
    names += [f"{prefix}_{matrix}_correlations.tsv", "sub-1_task-rest_desc-FDPower_motion.1D"]
    save_scans(names, [values[:41], values, np.corrcoef(values[:41].T), [0, 0.25, 0.5]])
    cohort = load_cohort(data_directory / names[2])
    assert cohort.lengths.tolist() == [41]
    assert cohort.participants["mean_fd"].tolist() == [0.25]
    (data_directory / names[1]).unlink()
    assert load_cohort(data_directory, kind="correlation").lengths.tolist() == [41]


def test_matrix_length_from_series_in_another_format(study, data_directory):
    write_cifti(data_directory / "S1.ptseries.nii", study.series[0][:41])
    write_cifti(data_directory / "S1.pconn.nii", np.corrcoef(study.series[0][:41].T))
    assert load_cohort(data_directory / "S1.pconn.nii").lengths.tolist() == [41]


def test_hcp_rotations_are_in_degrees(study, data_directory):
    for index, jump in enumerate([8, 1]):
        path = data_directory / f"10020{index}/rfMRI_REST1_LR/rfMRI_REST1_LR_Atlas.ptseries.nii"
        write_cifti(path, study.series[index])
        parameters = np.zeros((48, 12))
        parameters[10:, 1], parameters[20:, 4], parameters[:, 6:] = jump, 1.8, study.series[2]
        np.savetxt(path.with_name("Movement_Regressors.txt"), parameters)
    expected = (np.array([8, 1]) + 50 * np.pi / 100) / 47
    np.testing.assert_allclose(load_cohort(data_directory).participants["mean_fd"], expected)


def test_conn_degrees_of_freedom_are_lengths(study, data_directory):
    z = np.stack([np.arctanh(np.corrcoef(x.T) - np.eye(6)) for x in study.series[:3]], axis=2)
    names, counts = build_cells(study.names), np.array([48.2, 97.4, 63.9])
    for i in range(3):
        path = data_directory / f"resultsROI_Subject00{i + 1}_Condition001.mat"
        savemat(path, {"Z": z[..., i], "names": names, "DOF": counts[i]})
    assert load_cohort(data_directory).lengths.tolist() == [48, 97, 64]
    savemat("resultsROI_Condition001.mat", {"Z": z, "names": names, "DOF": counts})
    table = pd.DataFrame({"participant_id": [1, 2, 3]})
    assert load_cohort("resultsROI_Condition001.mat", table).lengths.tolist() == [48, 97, 64]


@pytest.mark.parametrize(("condition", "weight_count"), [(1, 5), (1, 3), (0, 5)])
@pytest.mark.parametrize("outliers", [[], [5], [5, 30, 31]])
def test_conn_scrubbing_and_sessions_are_gaps(
    study, data_directory, assert_series_equal, condition, weight_count, outliers
):
    def write_condition(number, covariates, **variables):
        cells = {
            "names": [*study.names, *covariates],
            "data": [*np.hsplit(series, 6), *covariates.values()],
            "xyz": [np.ones(3)] * 6 + [np.full(3, np.nan)] * len(covariates),
        }
        variables |= {key: build_cells(items) for key, items in cells.items()}
        savemat(data_directory / f"ROI_Subject001_Condition00{number}.mat", variables)

    series, ones, indices = study.series[0], np.ones((48, 1)), np.r_[1:21, 1:29][:, None]
    covariates = {"scrubbing": np.eye(48)[:, outliers], "Effect of rest": ones, "task": indices % 2}
    weights = build_cells([ones, ones, ones, indices, indices][:weight_count])
    write_condition(1, covariates, conditionweights=weights)
    if (condition, weight_count) != (1, 5):
        write_condition(0, {}, data_sessions=np.repeat([1, 2], [20, 28])[:, None])
    expected = series.copy()
    expected[outliers] = np.nan
    cohort = load_cohort(data_directory / f"ROI_Subject001_Condition00{condition}.mat")
    assert_series_equal(cohort, [np.insert(expected, 20, np.nan, axis=0)])
