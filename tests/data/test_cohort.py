import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.covariance import shrunk_covariance

from connectra import Cohort, InputError
from connectra.data.exclusions import ExclusionCode
from connectra.data.scans import join_runs


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    return rng.normal(size=(20, 80, 5)) @ (rng.normal(size=(5, 5)) + 2 * np.eye(5))


def compute_pearson(series):
    return np.array([np.corrcoef(scan.T) for scan in series])


@pytest.mark.parametrize("fill_value", [0, 7.3, np.nan, np.inf])
def test_invalid_regions_are_excluded_before_incomplete_scans(series, fill_value):
    series[:3, :, 1] = series[[5, 9], :, 3] = fill_value
    cohort = Cohort(series, estimator="pearson")
    assert cohort.exclusions.to_numpy().tolist() == [
        ["region", "2", "invalid_region", "constant or missing in 3 of 20 scans"],
        ["subject", "6", "invalid_region", "constant or missing in region 4"],
        ["subject", "10", "invalid_region", "constant or missing in region 4"],
    ]
    assert cohort.regions == ["1", "3", "4", "5"]
    assert cohort.input_regions == ["1", "2", "3", "4", "5"]
    expected = compute_pearson(np.delete(np.delete(series, [5, 9], 0), 1, 2))
    np.testing.assert_allclose(cohort.networks, expected, atol=1e-6)


@pytest.mark.parametrize("fill_value", [0, np.nan])
def test_censored_volumes_are_gaps_and_short_scans_are_excluded(series, fill_value):
    series += 1000
    series[0, 10:25] = series[1, 29:] = fill_value
    cohort = Cohort(series, estimator="pearson")
    assert cohort.lengths[:2].tolist() == [65, 80]
    assert np.isnan(cohort.series[0][10:25]).all()
    expected = np.corrcoef(np.delete(series[0], np.s_[10:25], 0).T)
    np.testing.assert_allclose(cohort.networks[0], expected, atol=1e-6)
    assert cohort.exclusions["code"].item() == "too_few_volumes"
    assert "only 29 of its 80 volumes" in cohort.exclusions["reason"].item()
    assert cohort.notes[0].startswith("1 of 19 scans have gaps")
    assert len(Cohort(series, min_volumes=20)) == 20


def test_networks_are_invariant_to_signal_units(series):
    rescaled = series * [1e-6, 1e-3, 1, 1e2, 1e3] + [0, 5, 1e4, -3, 1e6]
    np.testing.assert_allclose(Cohort(rescaled).networks, Cohort(series).networks, atol=1e-6)


def test_correlations_are_raw_and_networks_are_shrunk(series):
    cohort, expected = Cohort(series), compute_pearson(series)
    assert cohort.shrinkage == np.median(cohort.ledoit_wolf_intensities) > 0.01
    np.testing.assert_allclose(cohort.correlations, expected, atol=1e-6)
    np.testing.assert_allclose(
        cohort.networks, shrunk_covariance(expected, cohort.shrinkage), atol=1e-6
    )


@pytest.mark.parametrize("parameter", ["series", "networks"])
def test_duplicate_scan_is_excluded_with_its_row(series, parameter):
    series[7] = series[2]
    table = pd.DataFrame({"participant_id": [f"p{i}" for i in range(20)], "age": range(20)})
    scans = series if parameter == "series" else compute_pearson(series)
    cohort = Cohort(**{parameter: scans}, participants=table)
    assert cohort.exclusions.to_numpy().tolist() == [
        ["subject", "p7", "duplicate_scan", "its data is identical to p2's"]
    ]
    assert cohort.participants["age"].tolist() == [*range(7), *range(8, 20)]
    assert cohort.excluded_participants.to_numpy().tolist() == [["p7", 7]]


def test_derived_cohorts_equal_directly_built_cohorts(series):
    cohort = Cohort(series)
    subset = cohort.exclude_rows({0: "age is missing"}, ExclusionCode.MISSING_VALUE)
    subset = subset.exclude_rows({0: "sex is other"}, ExclusionCode.UNUSED_LEVEL)
    assert subset.exclusions[["name", "code"]].to_numpy().tolist() == [
        ["1", "missing_value"],
        ["2", "unused_level"],
    ]
    np.testing.assert_allclose(subset.networks, Cohort(series[2:]).networks)
    np.testing.assert_allclose(
        cohort.crop_series(50).networks, Cohort(series[:, :50]).networks, atol=1e-6
    )
    np.testing.assert_allclose(
        cohort.select_regions(["5", "1", "3"], 0.3).networks,
        Cohort(series[:, :, [4, 0, 2]], shrinkage=0.3).networks,
        atol=1e-6,
    )
    assert cohort.networks.shape == (20, 5, 5)
    assert cohort.exclusions.empty


def test_select_regions_restores_scans_whose_invalid_region_is_unused(series):
    series[4, :, 1] = 0
    cohort = Cohort(series)
    selected = cohort.select_regions(["1", "3"])
    assert (len(cohort), len(selected)) == (19, 20)
    assert set(selected.exclusions["code"]) == {"unused_region"}


def test_rename_regions_preserves_the_file_regions(series):
    series[:, :, 1] = 0
    renamed = Cohort(series, regions=list("abcde")).rename_regions(list("vwxyz"))
    assert renamed.regions == list("vxyz")
    assert renamed.exclusions["name"].tolist() == ["w"]
    assert renamed.file_regions == list("12345")


def test_cohort_is_immutable(series):
    cohort = Cohort(series)
    for name in ("networks", "ids", "shrinkage", "estimator"):
        with pytest.raises(AttributeError):
            setattr(cohort, name, None)
    for array in (cohort.correlations, cohort.networks, cohort.lengths, cohort.series[0]):
        with pytest.raises(ValueError, match="read-only"):
            array[0] = 0
    np.testing.assert_array_equal(pickle.loads(pickle.dumps(cohort)).networks, cohort.networks)


def test_input_arrays_are_not_modified(series):
    covariances = np.array([np.cov(scan.T) for scan in series])
    for parameter, array in {"series": series, "networks": covariances}.items():
        original = array.copy()
        assert Cohort(**{parameter: array}).networks.shape == (20, 5, 5)
        np.testing.assert_array_equal(array, original)
        assert array.flags.writeable


def test_volumes_give_matrices_their_lengths(series):
    volumes = [200, 100, 12, np.nan, *range(150, 166)]
    table = pd.DataFrame({"n_volumes": volumes})
    for argument in ("n_volumes", volumes):
        cohort = Cohort(networks=compute_pearson(series), participants=table, volumes=argument)
        assert cohort.lengths.tolist() == [200, 100, *range(150, 166)]
        assert cohort.exclusions["code"].tolist() == ["too_few_volumes", "missing_value"]
    assert Cohort(networks=compute_pearson(series)).lengths is None


@pytest.mark.parametrize(
    ("volumes", "message"),
    [([100] * 3, "3 values for 20 scans"), ([7.5] * 20, "'7.5' for 1"), (["long"] * 20, "'long'")],
)
def test_invalid_volumes_raise(series, volumes, message):
    with pytest.raises(InputError, match=message) as error:
        Cohort(networks=compute_pearson(series), volumes=volumes)
    assert error.value.parameters == ("volumes",)


@pytest.mark.parametrize(
    ("build_arguments", "message"),
    [
        (lambda x: {}, "either series or networks"),
        (lambda x: {"series": "data"}, "use load_cohort"),
        (lambda x: {"series": []}, "at least one scan"),
        (lambda x: {"series": compute_pearson(x)}, "symmetric matrix, not a series"),
        (lambda x: {"series": x.astype(complex)}, "real numbers"),
        (lambda x: {"series": 0 * x}, "Every scan was excluded"),
        (lambda x: {"series": x, "estimator": "tangent"}, "one of shrinkage, pearson"),
        (lambda x: {"series": x, "volumes": [80] * 20}, "applies to matrices"),
        (lambda x: {"series": x, "participants": pd.DataFrame({"a": [1]})}, "20 scans but 1 rows"),
        (lambda x: {"series": [np.zeros((2, 5001))]}, "the limit is 5,000"),
        (lambda x: {"networks": x}, "80 x 5, so it is not a matrix"),
        (lambda x: {"networks": x[:, 0]}, "only from files"),
    ],
)
def test_invalid_arguments_raise(series, build_arguments, message):
    with pytest.raises(InputError, match=message):
        Cohort(**build_arguments(series))


def test_amplitudes_are_the_input_standard_deviations(series):
    series[0, 10:20] = series[:, :, 1] = 0
    cohort = Cohort(series)
    expected = np.delete(series.std(axis=1), 1, axis=1)
    expected[0] = np.delete(np.delete(series[0], np.s_[10:20], 0).std(axis=0), 1)
    np.testing.assert_allclose(cohort.amplitudes, expected, rtol=1e-6)
    expected = np.delete(series[1:, :40].std(axis=1), 1, axis=1)
    np.testing.assert_allclose(cohort.crop_series(40).amplitudes[1:], expected, rtol=1e-5)


def test_joined_runs_have_the_mean_amplitude_and_equal_weight(series):
    runs = [series[0], 3 * series[1] + 100]
    cohort = Cohort([join_runs(runs)])
    np.testing.assert_allclose(cohort.amplitudes[0], np.std(runs, axis=1).mean(axis=0), rtol=1e-6)
    np.testing.assert_allclose(cohort.correlations[0], compute_pearson(runs).mean(0), atol=1e-6)
