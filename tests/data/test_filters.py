import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError
from connectra.data.exclusions import ExclusionCode
from connectra.data.filters import RowFilter

TABLE = pd.DataFrame({"participant_id": [f"p{i}" for i in range(30)], "age": range(30)})


@pytest.fixture
def series():
    """Return scans whose quality control differs between all rows and the first ten."""
    rng = np.random.default_rng(0)
    series = rng.normal(size=(30, 60, 6)) @ (rng.normal(size=(6, 6)) + np.eye(6))
    series[20:26, :, 0] = 0  # invalid in 6 of 30 scans, and in none of the first ten
    series[2:4, :, 1] = 0  # invalid in 2 of 30 scans, and in 2 of the first ten
    return series


def assert_cohorts_equal(actual, expected):
    assert actual.ids == expected.ids
    assert actual.regions == expected.regions
    np.testing.assert_array_equal(actual.networks, expected.networks)
    pd.testing.assert_frame_equal(actual.participants, expected.participants)


def test_expression_equals_loading_only_the_selected_rows(series):
    cohort, expected = Cohort(series, None, TABLE), Cohort(series[:10], None, TABLE[:10])
    assert (cohort.regions, expected.regions) == (list("23456"), list("13456"))
    for actual in (cohort.filter("age < 10"), Cohort(series, None, TABLE, where="age < 10")):
        assert_cohorts_equal(actual, expected)
        assert actual.filters == (RowFilter("age < 10", 30, 20),)
        assert actual.exclusions["code"].tolist() == ["invalid_region", *["filtered"] * 20]
    assert cohort.filters == ()


def test_mask_selects_among_the_rows_of_the_cohort(series):
    cohort, rows = Cohort(series, None, TABLE), [0, 1, 4, 5, 6, 7, 8, 9]
    actual = cohort.filter(cohort.participants["age"] < 10)
    assert_cohorts_equal(actual, Cohort(series[rows], None, TABLE.iloc[rows]))
    assert actual.filters == (RowFilter(None, 28, 20),)


def test_filters_compose_and_preserve_explicit_selections(series):
    cohort = Cohort(series, None, TABLE).exclude_rows({0: "no"}, ExclusionCode.MISSING_VALUE)
    actual = cohort.select_regions(["4", "3"]).filter("age < 20").filter("age != 5")
    rows = [1, 2, 3, 4, *range(6, 20)]
    assert_cohorts_equal(
        actual, Cohort(series[rows][:, :, [3, 2]], None, TABLE.iloc[rows], regions=["4", "3"])
    )
    assert [record.excluded_count for record in actual.filters] == [10, 1]


def test_duplicate_returns_when_its_original_is_filtered_out(series):
    series[12] = series[11]
    cohort = Cohort(series, None, TABLE)
    assert "p12" not in cohort.ids
    assert "p12" in cohort.filter("age != 11").ids


def test_where_precedes_the_validation_of_matrices(series):
    matrices = np.array([np.corrcoef(scan.T) for scan in series[10:20]])
    matrices[9, 0, 1] += 0.1
    assert len(Cohort(None, matrices, TABLE[:10], where="age < 9")) == 9


@pytest.mark.parametrize(
    ("where", "message"),
    [
        ("age > 99", "selects none of the 30"),
        ([True] * 30, "28 Boolean values"),
        ([1] * 28, "28 Boolean values"),
        (pd.Series([True] * 28)[::-1], "index"),
    ],
)
def test_invalid_condition_raises(series, where, message):
    with pytest.raises(InputError, match=message) as error:
        Cohort(series, None, TABLE).filter(where)
    assert error.value.parameters == ("where",)
