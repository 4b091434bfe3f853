"""Determination of the time axis."""

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat
from scipy.signal import lfilter

from connectra import Cohort, InputError, load_cohort

PIPELINE_NAMES = [
    "{}_timeseries.npy",
    "{}_timeseries.csv",
    "{}_timeseries.mat",
    "ROISignals_{}.txt",
]


def generate_series(scan_count, volume_count, region_count):
    """Return temporally smooth series with one covariance."""
    rng = np.random.default_rng(0)
    shape = (scan_count, volume_count + 2)
    noise = rng.normal(size=(*shape, 5)) @ rng.normal(size=(5, region_count))
    noise += rng.normal(size=(*shape, region_count))
    return noise[:, 2:] + noise[:, 1:-1] + noise[:, :-2]


@pytest.mark.parametrize("template", ["{}.npy", *PIPELINE_NAMES])
@pytest.mark.parametrize("evidence", ["option", "lengths", "structure", "regions"])
def test_evidence_outranks_the_file_name(
    study, data_directory, save_scans, assert_series_equal, template, evidence
):
    series = list(generate_series(8 if evidence == "structure" else 3, 60, 40))
    if evidence == "lengths":
        series = [scan[: 60 - i] for i, scan in enumerate(series)]
    for name, scan in zip(map(template.format, study.ids), series, strict=False):
        if name.endswith(".mat"):
            savemat(data_directory / name, {"ts": scan.T})
        else:
            save_scans([name], [scan.T])
    options = {
        "option": {"orientation": "regions-by-time"},
        "regions": {"regions": [f"area {k}" for k in range(40)]},
    }
    assert_series_equal(load_cohort(data_directory, **options.get(evidence, {})), series)


@pytest.mark.parametrize("template", ["{}.npy", "{}_atlas-A_timeseries.npy"])
@pytest.mark.parametrize("shape", [(40, 90), (90, 40)])
def test_single_transposed_scan_requires_the_option(
    data_directory, save_scans, assert_series_equal, template, shape
):
    series = generate_series(1, *shape)
    save_scans([template.format("sub-01")], series.mT)
    with pytest.raises(InputError, match="`orientation=regions-by-time`"):
        load_cohort(data_directory)
    assert_series_equal(load_cohort(data_directory, orientation="regions-by-time"), series)


def test_single_smooth_scan_is_time_by_regions(data_directory, save_scans, assert_series_equal):
    series = generate_series(1, 90, 40)
    save_scans(["sub-01"], series)
    assert_series_equal(load_cohort(data_directory), series)


@pytest.mark.parametrize("is_transposed", [False, True])
def test_centred_axis_is_time(data_directory, save_scans, assert_series_equal, is_transposed):
    series = np.random.default_rng(0).normal(size=(1, 40, 90))
    series -= series.mean(axis=1, keepdims=True)
    save_scans(["ROISignals_S1.txt"], series.mT if is_transposed else series)
    assert_series_equal(load_cohort(data_directory), series)


@pytest.mark.parametrize("shape", [(100, 5), (120, 50), (150, 120)])
def test_tall_white_noise_is_time_by_regions(
    study, data_directory, save_scans, assert_series_equal, shape
):
    series = np.random.default_rng(0).normal(size=(6, *shape))
    save_scans(study.ids, series)
    assert_series_equal(load_cohort(data_directory), series)


@pytest.mark.parametrize("shape", [(40, 90), (20, 90), (60, 60)])
def test_wide_white_noise_requires_the_option(study, data_directory, save_scans, shape):
    save_scans(study.ids, np.random.default_rng(0).normal(size=(6, *shape)))
    with pytest.raises(InputError, match=f"{shape[1]} regions or {shape[0]}"):
        load_cohort(data_directory)


@pytest.mark.parametrize("shape", [(80, 120), (120, 80)])
@pytest.mark.parametrize("is_transposed", [False, True])
def test_single_distant_edge_orients_series_without_autocorrelation(
    study, data_directory, save_scans, assert_series_equal, shape, is_transposed
):
    series = np.random.default_rng(0).normal(size=(12, *shape))
    series[..., 70] += 0.5 * series[..., 5]
    save_scans(study.ids, series.mT if is_transposed else series)
    assert_series_equal(load_cohort(data_directory), series)


def test_filter_transient_is_not_a_recurring_edge(study, data_directory, save_scans):
    noise = np.random.default_rng(0).normal(size=(16, 160, 100))
    save_scans(study.ids, lfilter([1], [1, -0.8], noise))
    with pytest.raises(InputError, match="100 regions or 160"):
        load_cohort(data_directory)


def test_pipeline_name_orients_wide_series(study, data_directory, save_scans, assert_series_equal):
    series = np.random.default_rng(0).normal(size=(6, 40, 90))
    save_scans([f"ROISignals_{name}.txt" for name in study.ids], series)
    assert_series_equal(load_cohort(data_directory), series)


@pytest.mark.parametrize(
    "series", [np.random.default_rng(0).normal(size=(6, 60, 8)), generate_series(1, 90, 20)]
)
def test_too_few_rows_are_regions(study, data_directory, save_scans, assert_series_equal, series):
    save_scans(study.ids, series.mT)
    assert_series_equal(load_cohort(data_directory), series)


def test_transposed_arrays_in_memory_are_rejected(assert_series_equal):
    series = generate_series(8, 60, 40)
    assert_series_equal(Cohort(series), series)
    with pytest.raises(InputError, match=r"\(40, 60\), appear to be regions x time"):
        Cohort(series.mT)


def test_region_count_that_contradicts_the_values_raises(study, data_directory, save_scans):
    save_scans(study.ids, generate_series(8, 60, 40))
    with pytest.raises(InputError, match=r"`regions` lists 60, but .* between columns recur"):
        load_cohort(data_directory, regions=[f"area {k}" for k in range(60)])


def test_option_outranks_a_header_of_numbered_labels(study, data_directory, assert_series_equal):
    table = pd.DataFrame(study.series[0].T).add_prefix("sample_")
    table.to_csv(data_directory / "sub-01.csv", index=False)
    cohort = load_cohort(data_directory, orientation="regions-by-time")
    assert_series_equal(cohort, study.series[:1])


@pytest.mark.parametrize(
    "labels",
    [
        ["sub-01"] * 48,
        ["rest", "task"] * 24,
        [f"{2 * i} s" for i in range(48)],
        pd.to_timedelta(range(48), unit="s"),
        pd.date_range("2020-01-01", periods=48, freq="2s"),
    ],
)
def test_labels_of_volumes_are_not_region_names(study, data_directory, assert_series_equal, labels):
    pd.DataFrame(study.series[0], labels).to_csv(data_directory / "sub-01.csv", header=False)
    assert_series_equal(load_cohort(data_directory), study.series[:1])


def test_repeated_row_labels_leave_a_numbered_header_untrusted(
    study, data_directory, assert_series_equal
):
    series = [np.hstack(study.series[start : start + 2]) for start in range(0, 24, 2)]
    networks, volumes = ["Visual"] * 6 + ["Motor"] * 6, [f"scan{index}" for index in range(48)]
    for name, scan in zip(study.ids, series, strict=False):
        pd.DataFrame(scan.T, networks, volumes).to_csv(data_directory / f"{name}.csv")
    assert_series_equal(load_cohort(data_directory), series)


def test_option_that_contradicts_region_names_raises(study, data_directory, write_bids_table):
    write_bids_table("sub-01", study.series[0])
    with pytest.raises(InputError, match=r"conflicts with .* Insula_L, Insula_R"):
        load_cohort(data_directory, orientation="regions-by-time")


@pytest.mark.parametrize("fault", ["fewer regions", "smaller", "transposed", "matrix"])
def test_shape_error_names_the_outlying_file(study, data_directory, save_scans, fault):
    scan = study.series[0]
    outliers = {
        "fewer regions": scan[:, :5],
        "smaller": scan[:40, :5],
        "transposed": scan.T,
        "matrix": np.corrcoef(scan.T),
    }
    save_scans(study.ids, [*study.series[1:], outliers[fault]])
    with pytest.raises(InputError, match=r"sub-24\.npy"):
        load_cohort(data_directory)


@pytest.mark.parametrize("shape", [(40, 90), (90, 40), (60, 60)])
@pytest.mark.parametrize("is_transposed", [False, True])
@pytest.mark.parametrize("scan_count", [1, 6])
def test_baseline_per_region_orients_raw_intensities(
    study, data_directory, save_scans, assert_series_equal, shape, is_transposed, scan_count
):
    rng = np.random.default_rng(0)
    series = rng.normal(0, 10, (scan_count, *shape)) + rng.uniform(600, 1000, shape[1])
    save_scans(study.ids, series.mT if is_transposed else series)
    assert_series_equal(load_cohort(data_directory), series)


def test_global_signal_is_not_a_baseline(study, data_directory, save_scans, assert_series_equal):
    rng = np.random.default_rng(0)
    series = 10_000 + rng.normal(0, 10, (3, 90, 12)) + rng.normal(0, 40, (3, 90, 1))
    save_scans(study.ids, series)
    assert_series_equal(load_cohort(data_directory), series)
