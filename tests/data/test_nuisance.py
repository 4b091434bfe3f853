import pandas as pd
import pytest

from connectra import InputError
from connectra.data.nuisance import find_length_column, find_motion_column, find_site_column


@pytest.mark.parametrize(
    "heading",
    [
        "site",
        "SITE_ID",
        "Scan Site",
        "centre",
        "scanner",
        "siteid",
        "assessment_centre",
        "clinical_site",
        "Sites",
        "scanner_model",
        "MRIScannerID",
    ],
)
def test_site_heading_is_detected(heading):
    table = pd.DataFrame({"website": list("abab"), heading: list("aabb")})
    assert find_site_column(table) == heading


def test_constant_or_absent_site_column_gives_none():
    assert find_site_column(pd.DataFrame({"site": ["a", "a"], "lesion": [1, 2]})) is None


def test_equivalent_site_columns_give_the_most_complete():
    table = pd.DataFrame({"site_id": [1, 1, 2, None], "site_name": list("aabb")})
    assert find_site_column(table) == "site_name"


def test_nested_site_columns_give_the_finest():
    table = pd.DataFrame({"scanner_model": list("xxxy"), "site": list("aabc")})
    assert find_site_column(table) == "site"


@pytest.mark.parametrize("heading", ["lesion_site", "site_of_onset", "hospital_days", "cohort"])
def test_ambiguous_heading_is_not_a_site(heading):
    assert find_site_column(pd.DataFrame({heading: list("aabb")})) is None


@pytest.mark.parametrize(
    "heading",
    ["n_volumes", "nVols", "Number of Frames", "usable_timepoints", "volume_count", "n_TRs"],
)
def test_length_heading_is_detected(heading):
    others = {"brain_volume": [1100, 1200], "n_frames_censored": [12, 30], "timepoints": [2, 3]}
    table = pd.DataFrame(others | {"total_volumes": [200, 240], heading: [120, 180]})
    assert find_length_column(table) == heading
    assert find_length_column(pd.DataFrame(others)) is None


def test_conflicting_site_columns_raise():
    table = pd.DataFrame({"site": list("aabb"), "scanner": list("xyxy")})
    with pytest.raises(InputError, match="site, scanner") as error:
        find_site_column(table)
    assert error.value.parameters == ("site",)


@pytest.mark.parametrize(
    "heading", ["mean_fd", "func_mean_fd", "FD_Power", "Head Motion", "meanFD"]
)
def test_numeric_motion_heading_is_detected(heading):
    table = pd.DataFrame({"emotion": [1, 2], "motion": ["low", "high"], heading: ["0.2", "n/a"]})
    assert find_motion_column(table) == heading
    assert find_motion_column(table.drop(columns=heading)) is None
