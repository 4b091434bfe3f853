import numpy as np
import pandas as pd
import pytest

from connectra import InputError
from connectra.design.columns import parse_factor
from connectra.design.target_columns import check_class_codes, parse_numeric_target


def build_table(values):
    return pd.DataFrame({"id": [f"s{row}" for row in range(len(values))], "y": values})


@pytest.mark.parametrize("size", [24, 400])
@pytest.mark.parametrize(
    ("low", "high", "errors"),
    [(25, 55, [400]), (18, 88, [400, 4000]), (70, 140, [-150]), (-3, 3, [45]), (70, 140, [999])],
)
def test_isolated_value_raises_with_its_scan(size, low, high, errors):
    table = build_table([*errors, np.nan, *np.linspace(low, high, size)])
    with pytest.raises(InputError, match=rf"{errors[0]} for id s0.*\({low} to {high}\)"):
        parse_numeric_target(table, "y")
    np.testing.assert_array_equal(parse_numeric_target(table, "raw(y)"), table["y"])


@pytest.mark.parametrize(
    "draw",
    [
        lambda rng: rng.lognormal(0, 1.5, 200),
        lambda rng: rng.exponential(1, 40),
        lambda rng: rng.negative_binomial(0.3, 0.05, 100),
        lambda rng: 30 - rng.geometric(0.3, 100).clip(max=29),
        lambda rng: np.r_[rng.normal(21, 1, 90), rng.normal(70, 5, 10)],
    ],
    ids=["lognormal", "exponential", "counts", "ceiling", "two_age_groups"],
)
def test_skewed_target_is_accepted(draw):
    rng = np.random.default_rng(0)
    for _ in range(20):
        table = build_table(draw(rng))
        np.testing.assert_array_equal(parse_numeric_target(table, "y"), table["y"])


@pytest.mark.parametrize(
    ("classes", "code"), [([1, 2], 999), ([0, 1], -9), (["ASD", "TC"], "99"), ([1], 999)]
)
def test_class_that_is_a_code_raises_with_its_scan(classes, code):
    table = build_table([code, *classes * 10])
    factor = parse_factor(table, "y")
    with pytest.raises(InputError, match=f"{code} for id s0"):
        check_class_codes(table, "y", factor, [])
    check_class_codes(table, "raw(y)", factor, [])
    check_class_codes(table, "y", factor, [str(code)])


@pytest.mark.parametrize("classes", [[-1, 1], [-1, 0, 1], [3, 6, 9], [101, 110, 111], [0, 5, 100]])
def test_ordinary_numeric_classes_are_accepted(classes):
    table = build_table(classes * 10)
    check_class_codes(table, "y", parse_factor(table, "y"), [])
