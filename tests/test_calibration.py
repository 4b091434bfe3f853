"""Every p-value and interval that a command writes has rows in the calibration table."""

import re

import msgspec
import numpy as np
import pandas as pd
import pytest

from benchmarks.validity.calibration import table
from connectra import Cohort, classify, decode, predict, regress

# An interval is listed under its lower bound.
INFERENTIAL_NAME = re.compile(r"(^|[_.])[pq](_|$)|_low$")
DESCRIPTIVE_COLUMNS = {"kept_low", "mean_low"}  # of the scans with a low target


def build_cohort(seed=0):
    rng = np.random.default_rng(seed)
    participants = pd.DataFrame({"label": ["a", "b"] * 20, "score": rng.normal(size=40)})
    participants = participants.assign(age=rng.uniform(20, 60, 40), grade=list("abcaa") * 8)
    return Cohort(list(rng.normal(size=(40, 40, 5))), participants=participants)


def run_with_prediction(analysis, *arguments):
    result = analysis(build_cohort(), *arguments, adjust="age", folds=2, max_epochs=1, jobs=1)
    return [result, predict(result, build_cohort(1))]


# By command, small runs that write every optional table.
RUNS = {
    "regress": lambda: [
        regress(
            build_cohort(), "label", cluster="nbs", permutations=0, bootstraps=0, flips=19, jobs=1
        )
    ],
    "graph_measures": lambda: [
        regress(
            build_cohort(), "label", graph_measures="all", permutations=0, bootstraps=0, flips=19
        )
    ],
    "classify": lambda: (
        run_with_prediction(classify, "label", "b") + run_with_prediction(classify, "grade")
    ),
    "decode": lambda: run_with_prediction(decode, "score"),
}


def iter_field_paths(info, prefix="", ancestors=()):
    """Yield the dotted path of each field of a msgspec type, including those in collections."""
    if any(info is ancestor for ancestor in ancestors):  # a recursive type
        return
    ancestors = (*ancestors, info)
    for field in getattr(info, "fields", ()):
        yield prefix + field.name
        yield from iter_field_paths(field.type, f"{prefix}{field.name}.", ancestors)
    members = (getattr(info, name, None) for name in ("item_type", "value_type"))
    for member in (*filter(None, members), *getattr(info, "types", ())):
        yield from iter_field_paths(member, prefix, ancestors)


def list_inferential_columns(result):
    columns = {
        (f"{name}.tsv", re.sub("auc_class_.", "auc_class_a", column))
        for name, rows in result.tables.items()
        for column in (rows.dropna(axis=1, how="all") if name == "demographics" else rows)
    }
    fields = iter_field_paths(msgspec.inspect.type_info(result.findings_type))
    columns |= {("run.json", path) for path in fields}
    return {c for c in columns if INFERENTIAL_NAME.search(c[1]) and c[1] not in DESCRIPTIVE_COLUMNS}


@pytest.mark.parametrize("command", RUNS)  # the variants of regress add no columns
def test_table_has_a_row_for_each_p_value_and_interval(command):
    shared = ["regress"] if command == "graph_measures" else []  # which has its other tables
    rows = pd.concat(map(table.read_table, [command, *shared])).dropna()
    expected = set().union(*map(list_inferential_columns, RUNS[command]()))
    assert expected
    assert expected - set(zip(rows["file"], rows["column"], strict=True)) == set()


@pytest.mark.parametrize("command", sorted(p.stem for p in table.TABLE_DIRECTORY.glob("*.tsv")))
def test_table_rows_are_within_their_limits(command):
    rows = table.read_table(command)
    assert rows[table.find_misses(rows)].to_dict("records") == []


def test_only_a_cell_that_misses_is_replaced_by_new_data_sets(monkeypatch):
    indices = iter(range(10_000))

    def measure_outcomes(dataset, seed):
        is_first_sample = next(indices) < table.SET_COUNT
        return {
            table.Output("a.tsv", "p"): 0.08 if is_first_sample else 0.06,
            table.Output("a.tsv", "ci_low"): 0.93 if is_first_sample else 0.5,
        }

    monkeypatch.setattr(table, "resolve_name", lambda name: measure_outcomes)
    monkeypatch.setitem(table.DESIGNS, "mock", lambda rng: None)
    rows = table.calibrate_design("regress", "mock")
    assert rows[["value", "set_count"]].to_numpy().tolist() == [[0.06, 2000], [0.93, 400]]
