"""Selection among a pipeline's alternative outputs."""

import numpy as np
import pandas as pd
import pytest

from connectra import InputError, load_cohort


@pytest.mark.parametrize(
    ("entity", "parameter"),
    [("seg", "atlas"), ("atlas", "atlas"), ("task", "task"), ("desc", "denoising")],
)
def test_alternatives_are_listed_with_their_parameter(
    study, data_directory, write_bids_table, assert_series_equal, entity, parameter
):
    for i in range(2):
        write_bids_table(f"sub-{i}_{entity}-one", study.series[i])
        write_bids_table(f"sub-{i}_{entity}-two", study.series[2 + i])
    with pytest.raises(InputError, match=f"one, two.*`{parameter}=one`"):
        load_cohort(data_directory)
    assert_series_equal(load_cohort(data_directory, **{parameter: "two"}), study.series[2:4])
    with pytest.raises(InputError, match=r"'three'. The files have: one, two"):
        load_cohort(data_directory, **{parameter: "three"})


def test_different_tasks_are_pooled_only_on_request(study, data_directory, write_bids_table):
    write_bids_table("sub-1_task-rest", study.series[0])
    write_bids_table("sub-2_task-movie", study.series[1])
    with pytest.raises(InputError, match="`task=movie`"):
        load_cohort(data_directory)
    assert load_cohort(data_directory, task="rest,movie").ids == ["sub-1", "sub-2"]


def test_select_filters_any_entity(study, data_directory, write_bids_table, assert_series_equal):
    write_bids_table("sub-1_space-fsLR", study.series[0])
    write_bids_table("sub-1_space-MNI", study.series[1])
    with pytest.raises(InputError, match="`select=space=MNI`"):
        load_cohort(data_directory)
    assert_series_equal(load_cohort(data_directory, select=["space=fsLR"]), study.series[:1])


def test_cni_layout_is_selected_by_atlas(study, data_directory, save_scans, assert_series_equal):
    series = [scan[: 48 - i] for i, scan in enumerate(study.series[:6])]
    save_scans([f"{name}/timeseries_aal.csv" for name in study.ids], [x.T for x in series])
    save_scans([f"{name}/timeseries_cc200.csv" for name in study.ids], study.series[6:12])
    for name in study.ids[:6]:
        (data_directory / name / "phenotypic.csv").write_text(f"Subj,Sex\n{name},F\n")
    with pytest.raises(InputError, match="atlas: aal, cc200"):
        load_cohort(data_directory, study.table)
    cohort = load_cohort(data_directory, study.table, atlas="aal")
    assert cohort.ids == study.ids[:6]
    assert_series_equal(cohort, series)


@pytest.mark.parametrize("template", ["{id}_{atlas}", "{atlas}/{id}", "{id}/{atlas}_ts"])
def test_atlas_matches_any_field_of_the_path(
    study, data_directory, save_scans, assert_series_equal, template
):
    for atlas, series in (("Gordon", study.series[:3]), ("Power", study.series[3:6])):
        save_scans([template.format(id=name, atlas=atlas) for name in study.ids], series)
    with pytest.raises(InputError, match=r"both match one participant.*`atlas`"):
        load_cohort(data_directory, study.table)
    assert_series_equal(load_cohort(data_directory, study.table, atlas="power"), study.series[3:6])


@pytest.mark.parametrize("options", [{"denoising": "36Parameter"}, {"select": "reg=36parameter"}])
def test_cpac_strategy_is_selected_by_its_name(
    study, data_directory, save_scans, assert_series_equal, options
):
    template = "sub-1_task-rest_atlas-AAL_reg-{}_desc-{}_timeseries.1D"
    save_scans([template.format(reg, "Mean") for reg in ("aCompCor", "36Parameter")], study.series)
    assert_series_equal(load_cohort(data_directory, **options), study.series[1:2])
    save_scans([template.format("36Parameter", "Median")], study.series[2:])
    with pytest.raises(InputError, match=r"36Parameter\+Mean, 36Parameter\+Median"):
        load_cohort(data_directory, **options)


def test_dpabi_variant_is_selected_by_denoising(
    study, data_directory, save_scans, assert_series_equal
):
    variants = ("FunImgARCF", "FunImgARglobalCF")
    save_scans([f"Results/ROISignals_{v}/ROISignals_S1.txt" for v in variants], study.series)
    with pytest.raises(InputError, match="`denoising=FunImgARCF`"):
        load_cohort(data_directory)
    assert_series_equal(load_cohort(data_directory, denoising=variants[1]), study.series[1:2])


def test_pearson_measure_with_within_parcel_diagonal_is_not_rescaled(
    study, data_directory, write_bids_table
):
    expected = np.array([np.corrcoef(scan.T) for scan in study.series[:3]])
    for name, matrix in zip(study.ids, expected.copy(), strict=False):
        np.fill_diagonal(matrix, np.linspace(0.85, 0.95, 6))
        write_bids_table(f"{name}_seg-A_meas-PearsonCorrelation_relmat.tsv", matrix, range(6))
    np.testing.assert_allclose(load_cohort(data_directory).correlations, expected, atol=1e-12)


def test_atlas_matches_a_directory_name_of_several_fields(
    study, data_directory, save_scans, assert_series_equal
):
    save_scans([f"19_parc/{name}" for name in study.ids[:3]], study.series)
    save_scans([f"419_parc/{name}" for name in study.ids[:3]], study.series[3:])
    assert_series_equal(load_cohort(data_directory, atlas="19_parc"), study.series[:3])
    with pytest.raises(InputError, match=r"field of the paths: 19_parc/sub-01\.npy"):
        load_cohort(data_directory, atlas="9_parc")


def test_label_with_a_plus_sign_is_one_value(
    study, data_directory, write_bids_table, assert_series_equal
):
    write_bids_table("sub-1_desc-denoiseSimple+gsr", study.series[0])
    with pytest.raises(InputError, match="No file has the denoising 'denoiseSimple'"):
        load_cohort(data_directory, denoising="denoiseSimple")
    write_bids_table("sub-1_desc-denoiseSimple", study.series[1])
    for value, scan in zip(("denoiseSimple+gsr", "denoiseSimple"), study.series, strict=False):
        assert_series_equal(load_cohort(data_directory, denoising=value), [scan])


@pytest.mark.parametrize(
    ("template", "labels"),
    [
        ("{id}_{label}_ts", ["REST1", "WM"]),
        ("{id}_{label}", ["rfMRI_REST1", "tfMRI_WM"]),
        ("{label}/{id}", ["baseline", "sleep"]),
    ],
)
def test_field_that_replaces_a_session_label_is_a_session(
    study, data_directory, save_scans, assert_series_equal, template, labels
):
    ids = ["100206", "100307"]
    names = [template.format(id=name, label=label) for name in ids for label in labels]
    save_scans(names, study.series)
    labels = [label.rpartition("_")[2] for label in labels]
    for table in (pd.DataFrame({"participant_id": ids}), None):
        cohort = load_cohort(data_directory, table)
        assert_series_equal(cohort, study.series[:4])
        assert cohort.persons.tolist() == [0, 0, 1, 1]
        assert cohort.participants["session"].tolist() == [f"ses-{x}" for x in labels] * 2
        for index, option in enumerate(("session", "task")):
            cohort = load_cohort(data_directory, table, **{option: labels[index]})
            assert_series_equal(cohort, study.series[index:4:2])


@pytest.mark.parametrize("template", ["{}_{}_ts", "{}/{}/ts"])
def test_hcp_tasks_are_alternatives(study, data_directory, save_scans, template):
    runs = ["rfMRI_REST1_LR", "rfMRI_REST1_RL", "rfMRI_REST2_LR", "tfMRI_WM_LR"]
    ids = ["100206", "100307"]
    save_scans([template.format(name, run) for name in ids for run in runs], study.series)
    table = pd.DataFrame({"participant_id": ids})
    with pytest.raises(InputError, match="task: REST, WM"):
        load_cohort(data_directory, table)
    for task, length in {"rest": 144, "REST1": 96, "WM": 48}.items():
        assert load_cohort(data_directory, table, task=task).lengths.tolist() == [length] * 2


def test_tasks_with_their_own_rows_are_not_alternatives(
    study, data_directory, save_scans, assert_series_equal
):
    ids = [f"{name}_{run}" for name in ("100206", "100307") for run in ("REST1_LR", "WM_LR")]
    save_scans(ids, study.series)
    cohort = load_cohort(data_directory, pd.DataFrame({"participant_id": ids}))
    assert_series_equal(cohort, study.series[:4])


@pytest.mark.parametrize(
    ("templates", "value"),
    [(("{}_params", "{}_ts"), "ts"), (("4_parc/{}", "6_parc/{}"), "6_parc")],
)
def test_suggested_field_selects_the_larger_files(
    study, data_directory, save_scans, assert_series_equal, templates, value
):
    save_scans(map(templates[0].format, study.ids[:6]), [scan[:, :4] for scan in study.series])
    save_scans(map(templates[1].format, study.ids[:6]), study.series)
    with pytest.raises(InputError, match=f"`atlas={value}` selects one"):
        load_cohort(data_directory, study.table)
    assert_series_equal(load_cohort(data_directory, study.table, atlas=value), study.series[:6])


@pytest.mark.parametrize("pattern", ["{label}/{id}.npy", "{id}_{label}_ts.npy"])
def test_column_of_the_paths_labels_joins_them(pattern, save_scans, study, assert_series_equal):
    table = pd.DataFrame({"participant_id": ["101", "102"] * 2, "x": ["WM"] * 2 + ["MOTOR"] * 2})
    save_scans([pattern.format(id=id, label=label) for id, label in table.to_numpy()], study.series)
    cohort = load_cohort("data", table)
    assert_series_equal(cohort, study.series[:4])
    assert cohort.persons.tolist() == [0, 1, 0, 1]
    with pytest.raises(InputError, match=r"`task=(WM|MOTOR)`"):
        load_cohort("data", table[:2])
