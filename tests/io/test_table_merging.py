"""Several participants tables, and the `where` parameter."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connectra import InputError, load_cohort, regress
from connectra.cli import run_command


@pytest.fixture(autouse=True)
def save_study(study, save_scans):
    save_scans(study.ids, study.series)


def write_tables(*tables):
    paths = [f"table{index}.csv" for index in range(len(tables))]
    for path, table in zip(paths, tables, strict=True):
        table.to_csv(path, index=False)
    return paths


def test_tables_are_stacked_and_joined(study, assert_series_equal):
    ages = study.table[["participant_id", "age"]]
    sites = pd.DataFrame({"participant_id": range(1, 25), "site": study.table["site"]})[::-1]
    paths = write_tables(ages[:10], sites, ages[10:].iloc[:, ::-1])
    cohort = load_cohort("data", paths)
    pd.testing.assert_frame_equal(cohort.participants, study.table, check_dtype=False)
    assert_series_equal(cohort, study.series)
    assert set(paths) <= cohort.checksums.keys()


def test_headings_that_differ_in_case_are_stacked(study):
    tables = [study.table[:10], study.table[10:].rename(columns=str.upper)]
    actual = load_cohort("data", tables).participants
    pd.testing.assert_frame_equal(actual, study.table, check_dtype=False)
    assert "AGE" in tables[1]


def test_predict_command_applies_where_to_covariates(study):
    (path,) = write_tables(study.table)
    options = {"permutations": 0, "bootstraps": 0, "flips": 0, "jobs": 1}
    regress(load_cohort("data", path), "age", **options).model.write(Path("model"))
    arguments = ["predict", "model", "--participants", path, "--where", "age > 45", "-o", "output"]
    assert run_command(arguments) == 0
    actual = pd.read_csv("output/predictions.tsv", sep="\t")["participant_id"]
    assert actual.unique().tolist() == study.table.query("age > 45")["participant_id"].tolist()


def test_join_fills_missing_values_and_keeps_unmatched_rows():
    left = pd.DataFrame(
        {"participant_id": ["sub-02", "sub-01"], "age": ["n/a", "30"], "iq": [1, 2]}
    )
    right = pd.DataFrame({"participant_id": [1, 2, 3], "age": [30.0, 40.0, 50.0]})
    table = load_cohort("data", [*write_tables(left), right]).participants
    assert table["participant_id"].tolist() == ["sub-02", "sub-01", "3"]
    np.testing.assert_array_equal(table[["age", "iq"]], [[40, 1], [30, 2], [50, np.nan]])


def test_session_tables_are_joined_by_id_and_session(study, save_scans):
    save_scans(["long/sub-1_ses-1", "long/sub-1_ses-2"], study.series)
    tables = [
        pd.DataFrame({"participant_id": [1], "sex": ["F"]}),
        pd.DataFrame({"participant_id": [1, 1], "session": [1, 2], "age": [8, 9]}),
        pd.DataFrame({"participant_id": [1, 1], "session": ["ses-2", "ses-1"], "iq": [99, 90]}),
    ]
    table = load_cohort("data/long", tables).participants
    assert table[["sex", "age", "iq"]].to_numpy().tolist() == [["F", 8, 90], ["F", 9, 99]]


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"participant_id": [2], "age": [41], "iq": [90]}, "the age of 2 is 40 and 41"),
        ({"participant_id": [2], "age": [41]}, "sub-02.npy matches 2 rows"),
        ({"participant_id": [9, 9], "iq": [90, 91]}, "both have several rows for 9"),
        ({"participant_id": ["x"], "iq": [90]}, "no participant_id in common"),
        ({"person": [2], "iq": [90]}, "both need the column 'participant_id'"),
    ],
)
def test_conflicting_tables_raise(columns, message):
    first = pd.DataFrame({"participant_id": [1, 2, 9, 9], "age": [30, 40, 50, 60]})
    first = first if "several" in message else first[:2]
    with pytest.raises(InputError, match=message):
        load_cohort("data", write_tables(first, pd.DataFrame(columns)))


def test_where_equals_a_table_without_the_rows(study, save_scans):
    is_kept = (study.table["age"] < 50) & (study.table["site"] != "Oslo")
    for index in np.flatnonzero(~is_kept):  # a region that only the excluded scans lack
        save_scans([study.ids[index]], [study.series[index] * (np.arange(6) != 2)])
    actual = load_cohort("data", write_tables(study.table), where="age < 50 and site != 'Oslo'")
    expected = load_cohort("data", study.table[is_kept])
    assert actual.ids == expected.ids
    assert actual.networks.shape == (is_kept.sum(), 6, 6)
    np.testing.assert_array_equal(actual.networks, expected.networks)
    assert actual.exclusions["code"].tolist() == ["filtered"] * (~is_kept).sum()


def test_command_takes_several_tables_and_where(study, capsys):
    paths = write_tables(study.table.drop(columns="age"), study.table.drop(columns="site"))
    options = ["--participants", paths[0], "--participants", paths[1], "--where", "age < 50"]
    assert run_command(["inspect", "data", *options]) == 0
    output = capsys.readouterr()
    assert f"Read {(study.table['age'] < 50).sum()} scans" in output.out + output.err


@pytest.mark.parametrize("column_count", [3, 4], ids=["stacked", "joined"])
def test_equivalent_cells_of_two_tables_agree(study, column_count):
    first = study.table[["participant_id", "age"]].assign(sex=["M", "F"] * 12)
    second = first.assign(sex=["male", "Female"] * 12, age=first["age"].map("{:.2f}".format), iq=90)
    second = second.iloc[:, :column_count]
    cohort = load_cohort("data", write_tables(first, second))
    pd.testing.assert_frame_equal(cohort.participants[first.columns], first, check_dtype=False)
    assert cohort.exclusions.empty
    second.loc[1, "sex"] = "male"
    with pytest.raises(InputError, match="sub-02"):
        load_cohort("data", write_tables(first, second))


def test_repeated_rows_are_not_exclusions(study):
    table = pd.concat([study.table, study.table[:1].assign(participant_id="sub-99")])
    cohort = load_cohort("data", write_tables(table, table))
    assert cohort.ids == study.ids
    assert cohort.exclusions["name"].tolist() == ["sub-99"]


def test_visit_without_a_scan_is_not_listed_as_its_participant(study, save_scans):
    save_scans(["long/sub-1_ses-1", "long/sub-2_ses-1"], study.series)
    table = pd.DataFrame({"participant_id": ["sub-1", "sub-1", "sub-2"], "session": [1, 2, 1]})
    exclusions = load_cohort("data/long", table).exclusions
    assert exclusions["name"].tolist() == ["sub-1 (row 2 of the table)"]


@pytest.fixture
def visit_table(study):
    """Two visits per participant, except that sub-01 has the first only."""
    visits = [
        study.table.assign(wave=4 + k, event=name, score=np.arange(24) + 100 * k)
        for k, name in enumerate(["bl", "m06"])
    ]
    return pd.concat([visits[0], visits[1][1:]])


@pytest.mark.parametrize(
    "where",
    ["wave == 5", "wave != 4", "wave > 4 & age > 0", "event not in ['bl']", "`Event` == 'M06'"],
)
@pytest.mark.parametrize("first_row", [0, 1])
def test_where_selects_a_visit(study, visit_table, where, first_row):
    cohort = load_cohort("data", write_tables(visit_table[first_row:]), where=where)
    assert cohort.ids == study.ids[1:]
    assert cohort.participants["score"].tolist() == list(range(101, 124))
    expected = ["sub-01", ["filtered", "not_in_table"][first_row]]
    assert cohort.exclusions[["name", "code"]].to_numpy().tolist() == [expected]


def test_where_selects_a_visit_and_tests_a_column_of_the_files(study, save_scans, visit_table):
    save_scans([f"long/sub-0{k}_ses-{label}" for k in (2, 3) for label in "ab"], study.series)
    cohort = load_cohort("data/long", visit_table, where="session == 'ses-b' and wave == 5")
    assert cohort.participants[["session", "score"]].to_numpy().tolist() == [
        ["ses-b", 101],
        ["ses-b", 102],
    ]


@pytest.mark.parametrize(
    ("where", "message"),
    [
        (None, "matches 2 rows.*`where`"),
        ("age > 0", "matches 2 rows"),
        ("event != 'm6'", "no value 'm6'"),
        ("wav == 4", "no column 'wav'"),
    ],
)
def test_where_that_leaves_several_visits_raises(visit_table, where, message):
    with pytest.raises(InputError, match=message):
        load_cohort("data", visit_table, where=where)
