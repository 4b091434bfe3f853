import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError

TABLE = pd.DataFrame({"participant_id": [f"p{i}" for i in range(30)], "age": range(30)})
ATLAS = pd.DataFrame(
    {
        "region": ["A_L", "A_R", "B_L", "B_R", "C_L", "C_R"],
        "label": [11, 12, 21, 22, 31, 32],
        "x": [-9.0, 9, -30, 30, -5, 5],
        "network": ["Default", "Default", "Visual", "Default", None, "Visual"],
    }
)


@pytest.fixture
def series():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(30, 60, 6)) @ (rng.normal(size=(6, 6)) + np.eye(6))
    series[2:4, :, 2] = 0  # excludes two scans, unless the region is not selected
    return series


@pytest.mark.parametrize(
    ("condition", "columns"),
    [
        ("network == 'Default'", [0, 1, 3]),
        ("region not in ['B_L']", [0, 1, 3, 4, 5]),
        ("x < 0", [0, 2, 4]),
        ("label in [11, 32]", [0, 5]),
        ("network != 'Visual' or is_missing(network)", [0, 1, 3, 4]),
    ],
)
def test_condition_equals_loading_only_the_selected_regions(series, condition, columns):
    expected = Cohort(series[..., columns], None, TABLE, regions=ATLAS.iloc[columns])
    for actual in (
        Cohort(series, None, TABLE, regions=ATLAS, keep_regions=condition),
        Cohort(series, None, TABLE, regions=ATLAS).filter_regions(condition),
    ):
        assert (actual.ids, actual.regions) == (expected.ids, expected.regions)
        np.testing.assert_allclose(actual.networks, expected.networks, atol=1e-6)
        filtered = actual.exclusions.query("code == 'filtered'")["name"]
        assert filtered.tolist() == ATLAS["region"].drop(columns).tolist()


def test_selected_regions_persist_through_a_filter_of_scans(series):
    cohort = Cohort(series, None, TABLE, regions=ATLAS, keep_regions="x > 0").filter("age < 10")
    assert (len(cohort), cohort.regions) == (10, ["A_R", "B_R", "C_R"])


def test_numbered_regions_are_selected_by_number(series):
    assert Cohort(series, keep_regions="region not in [1, 3]").regions == list("2456")
    assert Cohort(series, keep_regions="region in ['1', '4']").regions == list("14")


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("x > 100", "matches none of the 6 regions"),
        ("region == 'A_L'", "leaves 1 of 6"),
        ("region not in ['A_L', 'D_L']", "D_L"),
        ("name == 'A_L'", "The atlas has no column 'name'"),
        ("A_L", r"such as region in \['A_L', 'C_R'\]"),
        ("y < 0", "no values for y"),
        (["A_L", "A_R"], "must be a condition"),
    ],
)
def test_invalid_condition_raises(series, condition, message):
    with pytest.raises(InputError, match=message):
        Cohort(series, None, TABLE, regions=ATLAS, keep_regions=condition)


def test_unknown_region_of_a_large_atlas_lists_similar_names():
    names = [*(f"Area_{k}" for k in range(38)), "Thalamus_L", "Thalamus_R"]
    series = np.random.default_rng(0).normal(size=(3, 60, 40))
    with pytest.raises(InputError, match=r"40 values are: Thalamus_., Thalamus_.\."):
        Cohort(series, regions=names, keep_regions="region != 'Thalamus'")


def test_model_regions_must_meet_the_condition(series):
    cohort = Cohort(series, None, TABLE, regions=ATLAS, keep_regions="x > 0")
    assert cohort.select_regions(["C_R", "A_R"]).regions == ["C_R", "A_R"]
    with pytest.raises(InputError, match="needs the regions A_L"):
        cohort.select_regions(["A_L", "A_R"])
