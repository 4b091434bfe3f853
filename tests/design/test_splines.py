import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from connectra.design.matrix import build_design, build_design_matrix

RNG = np.random.default_rng(0)
TABLE = pd.DataFrame(
    {
        "motion": RNG.lognormal(-2, 0.8, 200),
        "age": RNG.uniform(20, 60, 200),
        "sex": ["F", "M"] * 100,
    }
)


def build_spline_design(test, adjust):
    return build_design(TABLE, test, adjust, ids=list(TABLE.index), spline_columns=["MOTION"])


def test_spline_spans_truncated_power_basis_inside_and_beyond_its_range():
    design = build_spline_design("age", "motion")
    knots = np.array(design.spec[1]["motion"]["knots"])
    motion = np.linspace(-1, 5, 600)
    cubes = np.maximum(motion[:, None] - knots, 0) ** 3
    differences = (cubes[:, :-1] - cubes[:, -1:]) / (knots[-1] - knots[:-1])
    expected = np.column_stack([motion, differences[:, :-1] - differences[:, -1:]])
    basis = build_design_matrix(design.spec[1:], pd.DataFrame({"motion": motion}))
    basis = np.column_stack([basis, np.ones(len(motion))])
    assert design.widths == [1, expected.shape[1]] == [1, 5]
    assert_allclose(basis @ np.linalg.lstsq(basis, expected)[0], expected, atol=1e-8)
    assert_allclose(build_design_matrix(design.spec, TABLE), design.matrix)


@pytest.mark.parametrize(
    ("test", "adjust", "widths"),
    [
        ("age", "I(motion)", [1, 1]),
        ("age", "motion + I(motion**2)", [1, 1, 1]),
        ("motion", "age", [1, 1]),
        ("sex:motion", "sex + motion", [1, 1, 1]),
        ("age", "sex * motion", [1, 1, 5, 1]),
    ],
)
def test_only_bare_untested_main_effect_is_spline(test, adjust, widths):
    assert build_spline_design(test, adjust).widths == widths


@pytest.mark.parametrize(("decimals", "width"), [(0, 2), (1, 5)])
def test_ties_do_not_reduce_knot_count(decimals, width):
    table = pd.DataFrame({"motion": np.append(TABLE.motion[2:], [1, 2]).round(decimals) / 4})
    design = build_design(table, None, "motion", ids=list(table.index), spline_columns=["motion"])
    assert design.widths == [width]
