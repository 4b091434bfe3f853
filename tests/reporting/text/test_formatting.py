"""Formatting of names and p-values."""

import pytest

from connectra.reporting.text.formatting import format_column_name, format_p_value


def test_column_name_omits_formula_syntax():
    assert format_column_name("group[T.a[1]]:C(sex)[T.2]") == "group = a[1]:sex = 2"


@pytest.mark.parametrize("p", [0.0496, 0.0504, 0.05004, 0.050001, 0.05, 0.0001])
def test_rounding_does_not_cross_significance_level(p):
    assert (float(format_p_value(p)) <= 0.05) == (p <= 0.05)
