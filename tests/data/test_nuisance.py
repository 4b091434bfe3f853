import pandas as pd
import pytest

from connectra import InputError
from connectra.data.nuisance import find_motion_column, find_site_column


@pytest.mark.parametrize("heading", ["site", "SITE_ID", "Scan Site", "centre", "scanner", "siteid"])
def test_site_heading_is_detected(heading):
    table = pd.DataFrame({"website": list("abab"), heading: list("aabb")})
    assert find_site_column(table, "site") == heading


def test_constant_or_absent_site_column_gives_none():
    assert find_site_column(pd.DataFrame({"site": ["a", "a"], "lesion": [1, 2]}), "site") is None


def test_equivalent_site_columns_give_the_most_complete():
    table = pd.DataFrame({"site_id": [1, 1, 2, None], "site_name": list("aabb")})
    assert find_site_column(table, "site") == "site_name"


def test_conflicting_site_columns_raise():
    table = pd.DataFrame({"site": list("aabb"), "scanner": list("xyxy")})
    with pytest.raises(InputError, match="site, scanner") as error:
        find_site_column(table, "leave_out")
    assert error.value.parameters == ("leave_out",)


@pytest.mark.parametrize(
    "heading", ["mean_fd", "func_mean_fd", "FD_Power", "Head Motion", "meanFD"]
)
def test_numeric_motion_heading_is_detected(heading):
    table = pd.DataFrame({"emotion": [1, 2], "motion": ["low", "high"], heading: ["0.2", "n/a"]})
    assert find_motion_column(table) == heading
    assert find_motion_column(table.drop(columns=heading)) is None
