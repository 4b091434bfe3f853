import csv

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectra.results import tsv
from connectra.results.tsv import read_table, write_table

FORMULAS = ["=1+1", "+SUM(A1)", "-2+3", "@NOW()", " =A1", "\t=A1", "\r=A1", '=T("x")']
ESCAPES = ["\x1b[31mred", "a\tb", "two\nlines", "\x9b2J", "\u202egnp", "nul\x00"]
AMBIGUOUS_TEXT = [
    "n/a",
    "NA",
    "nan",
    "",
    " ",
    "007",
    "1e3",
    "-5",
    "True",
    "'x",
    'a"b',
    "a\\n",
    "é脑",
]


def round_trip(table, directory):
    return read_table(directory / "t.tsv", write_table(table, directory / "t.tsv"))


def read_cells(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file, delimiter="\t"))


def test_round_trip_preserves_every_dtype(tmp_path, monkeypatch):
    monkeypatch.setattr(tsv, "ROWS_PER_BLOCK", 3)
    table = pd.DataFrame(
        {
            "double": [0.1 + 0.2, -1e-300, np.nan, -np.inf],
            "single": np.array([0.1, 1e30, np.inf, np.nan], np.float32),
            "integer": [1, -2, 2**62 + 1, 0],
            "nullable_integer": pd.array([1, None, 3, 4], "Int64"),
            "flag": [True, False, True, True],
            "nullable_flag": pd.array([True, None, False, True], "boolean"),
            "text": ["a", None, "007", "n/a"],
            "level": pd.Categorical(["low", "=high", None, "low"], ["low", "=high"], ordered=True),
        }
    )
    pd.testing.assert_frame_equal(round_trip(table, tmp_path), table, check_exact=True)
    pd.testing.assert_frame_equal(round_trip(table[:0], tmp_path), table[:0])


def test_write_table_emits_plain_tsv(tmp_path):
    write_table(pd.DataFrame({"name": ["V1 L", None], "t": [-2.5, np.nan]}), tmp_path / "t.tsv")
    assert (tmp_path / "t.tsv").read_text() == "name\tt\nV1 L\t-2.5\nn/a\tn/a\n"


@pytest.mark.parametrize("name", FORMULAS + ESCAPES)
def test_write_table_escapes_formulas_and_control_characters(tmp_path, name):
    write_table(pd.DataFrame({name: [name], "next": [1]}), tmp_path / "t.tsv")
    header, row = read_cells(tmp_path / "t.tsv")
    for cell in (header[0], row[0]):
        assert cell.startswith("'")
        assert cell.isprintable()
    assert (header[1:], row[1:]) == (["next"], ["1"])


def test_round_trip_preserves_ambiguous_text(tmp_path):
    table = pd.DataFrame({"=name": FORMULAS + ESCAPES + AMBIGUOUS_TEXT})
    pd.testing.assert_frame_equal(round_trip(table, tmp_path), table)


@settings(max_examples=60)
@given(st.lists(st.tuples(st.text(), st.floats()), min_size=1, max_size=5))
def test_round_trip_preserves_arbitrary_text_and_floats(tmp_path_factory, rows):
    table = pd.DataFrame(rows, columns=["name", "value"])
    actual = round_trip(table, tmp_path_factory.getbasetemp())
    pd.testing.assert_frame_equal(actual, table, check_exact=True)


def test_read_table_detects_truncation(tmp_path):
    path = tmp_path / "t.tsv"
    schema = write_table(pd.DataFrame({"p": [0.5, 0.123456]}), path)
    path.write_bytes(path.read_bytes()[:-3])
    with pytest.raises(ValueError, match="truncated"):
        read_table(path, schema)
