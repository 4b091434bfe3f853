import numpy as np
import pandas as pd
import pytest

from connectra.data.sites import SiteColumns, match_site_labels, read_repetition_times


@pytest.mark.parametrize("heading", ["TR", "repetition_time", "RepetitionTime", "TR (ms)"])
def test_repetition_times_are_in_seconds_without_jitter(heading):
    table = pd.DataFrame({heading: [2.0, 2.0001, 1999.9, 0.72, 0.735, "n/a"]})
    np.testing.assert_array_equal(read_repetition_times(table), [2, 2, 2, 0.72, 0.735, np.nan])


@pytest.mark.parametrize("values", [[0, 1, 1], ["yes", "no", "no"]])
def test_column_that_is_no_duration_is_not_a_repetition_time(values):
    assert read_repetition_times(pd.DataFrame({"TR": values})) is None


@pytest.mark.parametrize(
    ("times", "option", "expected"),
    [
        ([2, 2.0001, 2, 2], None, ["a", "a", "b", "b"]),
        ([2, 2, 0.8, 0.8], None, ["a", "a", "b", "b"]),
        ([2, 0.8, 2, 2], None, ["a [TR 2 s]", "a [TR 0.8 s]", "b [TR 2 s]", "b [TR 2 s]"]),
        ([2, 0.8, 2, 2.0001], "TR", ["[TR 2 s]", "[TR 0.8 s]", "[TR 2 s]", "[TR 2 s]"]),
    ],
)
def test_repetition_time_divides_the_sites_in_which_it_varies(times, option, expected):
    table = pd.DataFrame({"site": list("aabb"), "TR": times})
    assert SiteColumns.from_table(table, option).read_labels(table).tolist() == expected
    assert SiteColumns.from_table(table, "none").read_labels(table) is None


def test_new_scans_match_a_known_site_and_repetition_time():
    known = ["a [TR 2 s]", "a [TR 0.8 s]", "b [TR 2 s]"]
    table = pd.DataFrame({"site": list("Abbc"), "repetition_time": [0.801, 2, 0.8, 2]})
    assert match_site_labels(table, "site", [0.8, 2], known).tolist() == [*known[1:], "", ""]


@pytest.mark.parametrize("heading", ["TR_bold", "mri_tr", "EPI TR (ms)"])
def test_qualifier_may_precede_or_follow_the_repetition_time(heading):
    assert read_repetition_times(pd.DataFrame({heading: [800, 2400]})).tolist() == [0.8, 2.4]
