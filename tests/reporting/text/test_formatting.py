"""Formatting of names and p-values."""

import pytest

from connectra.reporting.sections.blocks import Column
from connectra.reporting.text.formatting import format_column_name, format_estimate, format_p_value


def test_column_name_omits_formula_syntax():
    assert (
        format_column_name("group[T.a[1]]:C(sex)[T.2]")
        == "group = a[1] \N{MULTIPLICATION SIGN} sex = 2"
    )


@pytest.mark.parametrize("p", [0.0496, 0.0504, 0.05004, 0.050001, 0.05, 0.0001])
def test_rounding_does_not_cross_significance_level(p):
    assert (float(format_p_value(p)) <= 0.05) == (p <= 0.05)


def test_interval_bound_near_zero_keeps_its_sign():
    expected = "+0.020, 95% CI -0.00015 to +0.040"
    assert format_estimate(0.02, -0.000148, 0.04, "+.3f") == expected


@pytest.mark.parametrize("spec", [".3f", "+z.3f", "z.2f", ".3g"])
@pytest.mark.parametrize("value", [-0.000148, 0.0004, -3e-12, 0.0, 0.25])
def test_table_cell_is_zero_only_if_its_value_is(value, spec):
    text = Column("low", "CI low", spec).format_cell(value)[0].replace("\N{MINUS SIGN}", "-")
    assert float(text) == pytest.approx(value, rel=0.05, abs=0)
