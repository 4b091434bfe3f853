import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from connectra import InputError
from connectra.design.expressions import evaluate_condition


@pytest.fixture
def table():
    columns = {
        "participant_id": list("abcde"),
        "age": [8, 12, -9999, 30, 17.5],
        "mean-fd": [0.1, 0.3, 0.1, np.nan, 0.19],
        "sex": ["M", "f", "male", "n/a", "F"],
        "gender": ["male", "male", "n/a", "female", "female"],
        "site": [1, 2, 3, 1, 2],
    }
    return pd.DataFrame(columns, index=[7, 7, 3, 1, 0])


@pytest.mark.parametrize(
    ("expression", "expected_ids"),
    [
        ("`mean-fd` < 0.2 and sex == 'M'", "ac"),
        ("(`mean-fd` < 0.2) & ~(sex == 'M')", "e"),
        (" 10 < AGE <= 17.5", "be"),
        ("age^2 / 2 > 100", "de"),
        ("not age < 10", "bde"),
        ("sex != 'Male'", "be"),
        ("'female' == sex", "be"),
        ("age < 10 or site == 3", "ac"),
        ("age < 20 & site > 1", "be"),
        ("age < 10 || site == 3 && sex == 'M'", "ac"),
        ("age > 10 AND NOT site == 1", "be"),
        ("site in [1, '3']", "acd"),
        ("sex not in ('m',)", "be"),
        ("is_missing(age) or is_missing(sex)", "cd"),
        ("not is_missing(`mean-fd`)", "abce"),
        ("sex == gender", "ae"),
        ("sex != gender", "b"),
        ("age == 6 * site", "b"),
    ],
)
def test_condition_selects_expected_rows(table, expression, expected_ids):
    mask = evaluate_condition(expression, table)
    assert mask.dtype == bool
    assert "".join(table["participant_id"][mask]) == expected_ids


def test_three_valued_logic_matches_sqlite():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.choice([0, 1, 2, np.nan], (60, 3)), columns=list("abc"))

    def generate_condition(depth):
        if depth == 0:
            comparison = rng.choice(["< 1", ">= 2", "== 1", "!= 0", "in (0, 2)", "== c", "> b"])
            return f"{rng.choice(list('abc'))} {comparison}"
        left, right = generate_condition(depth - 1), generate_condition(depth - 1)
        return f"{rng.choice(['', 'not '])}({left} {rng.choice(['and', 'or'])} {right})"

    with closing(sqlite3.connect(":memory:")) as database:
        table.to_sql("scans", database)
        for condition in (generate_condition(2) for _ in range(10)):
            rows = database.execute(f"select `index` from scans where {condition}")
            actual = np.flatnonzero(evaluate_condition(condition, table))
            assert actual.tolist() == [row for (row,) in rows], condition


@pytest.mark.parametrize(
    ("expression", "cause"),
    [
        ("sex == 'X'", "no value 'X'. Its values are: F, M"),
        ("site in [1, 4]", "no value '4'. Its values are: 1, 2, 3"),
        ("weight > 3", "no column 'weight'. Its columns are: participant_id, age"),
        ("sex == M", "write 'M'"),
        ("sex = 'M'", "sex == 'M'"),
        ("mean-fd < 0.2", "`mean-fd`"),
        ("sex > 1", "contains text"),
        ("age", "not a comparison"),
        ("1 < 2", "names no column"),
        ("site in []", "not supported"),
        ("len(sex) > 0", "not supported"),
        ("", "invalid syntax"),
        pytest.param("not " * 5000 + "age < 1", "too deeply", id="nested"),
    ],
)
def test_invalid_condition_raises_with_parameter(table, expression, cause):
    with pytest.raises(InputError, match=cause) as error:
        evaluate_condition(expression, table, "holdout")
    assert error.value.parameters == ("holdout",)
