"""Each contrast's description equals the comparison that the design's coding makes."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from connectra.design.matrix import build_design, build_design_matrix
from connectra.reporting.text.formatting import format_column_name
from connectra.workflows.regression.families import build_term_family

PERSONS = np.repeat(np.arange(30), 3)
TABLE = pd.DataFrame(
    {
        "arm": np.array(["drug", "placebo", "sham"])[PERSONS % 3],
        "sex": np.array(["F", "M"])[PERSONS % 2],
        "age": np.random.default_rng(0).uniform(20, 60, 30)[PERSONS],
        "session": ["ses-1", "ses-2", "ses-3"] * 30,
        "weeks": [0, 4, 12] * 30,
    }
)


def build_family(test, adjust=None):
    design = build_design(TABLE, test, adjust, ids=list(map(str, TABLE.index)))
    return design, build_term_family(design, TABLE, PERSONS)


@pytest.mark.parametrize(
    ("test", "adjust"),
    [
        ("arm * session", None),
        ("arm * session * sex", None),
        ("arm * weeks * age", None),
        ("session + arm:session", None),
        ("arm + arm:weeks", None),
        ("weeks + arm:weeks", None),
        ("arm + arm:weeks:age", None),
        ("session", "age + age:session + sex + sex:session"),
    ],
)
def test_described_comparison_of_predictions_equals_the_tested_weights(test, adjust):
    design, family = build_family(test, adjust)
    weights = family.build_effect_contrasts(len(design.columns)).values()
    for effect, expected in zip(family.effects, weights, strict=True):
        spec = effect.spec.contrast
        parts = [spec, *spec.by]
        fixed = TABLE.iloc[[4]].assign(**{c.variable: c.value for c in spec.conditions})
        actual = 0
        for ends in product(*([(p.low, -1), (p.high, 1)] for p in parts)):
            row = fixed.assign(**{p.variable: end[0] for p, end in zip(parts, ends, strict=True)})
            actual += np.prod([end[1] for end in ends]) * build_design_matrix(design.spec, row)[0]
        np.testing.assert_allclose(actual, expected, atol=1e-8, err_msg=spec.format_text())


@pytest.mark.parametrize(
    ("test", "column", "expected"),
    [
        ("arm * session", "arm[T.placebo]:session[T.ses-2]",
         "change from ses-1 to ses-2: placebo minus drug"),
        ("arm * session", "session[T.ses-3]", "ses-3 minus ses-1, in arm = drug"),
        ("arm * weeks", "arm[T.sham]", "sham minus drug, at mean weeks = 5.33"),
        ("arm * weeks", "arm[T.sham]:weeks",
         "change from weeks = 0 to weeks = 12: sham minus drug"),
        ("arm * sex", "arm[T.sham]:sex[T.M]", "difference from drug to sham: sex M minus sex F"),
        ("arm + arm:session", "arm[sham]:session[T.ses-2]", "ses-2 minus ses-1, in arm = sham"),
    ],
)  # fmt: skip
def test_contrasts_are_described_in_words(test, column, expected):
    assert build_family(test)[1].columns[column].spec.contrast.format_text() == expected


@pytest.mark.parametrize(
    ("term", "expected"),
    [
        ("C(sex)[T.2]", "sex = 2"),
        ("C(arm, Treatment('a:b')):within(dose)", "arm \N{MULTIPLICATION SIGN} within-person dose"),
        ("clock[T.10:30]", "clock = 10:30"),
        ("I(age ** 2)", "I(age ** 2)"),
    ],
)
def test_term_names_have_no_coding_syntax(term, expected):
    assert format_column_name(term) == expected
