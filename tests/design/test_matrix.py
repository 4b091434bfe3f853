import json
import re

import numpy as np
import pandas as pd
import pytest
from formulaic import model_matrix

from connectra import InputError
from connectra.design.matrix import build_design, build_design_matrix
from connectra.design.terms import parse_formula


@pytest.fixture
def participants():
    rng = np.random.default_rng(0)
    return pd.DataFrame(
        {
            "participant_id": [f"s{i}" for i in range(60)],
            "age": rng.uniform(20, 70, 60),
            "mean fd": rng.uniform(0.05, 0.4, 60),
            "group": rng.choice(["patient", "control", "sibling"], 60),
            "sex": rng.choice(["f", "m"], 60),
            "site": rng.integers(1, 5, 60),
        }
    )


def create_design(participants, test, adjust=None, **options):
    return build_design(
        participants, test, adjust, ids=list(participants["participant_id"]), **options
    )


FORMULAS = [
    "age + group",
    "C(site) + sex",
    "group * sex",
    "age * group",
    "age:sex",
    "(age + sex + group)**2",
    "1 + age * sex * group - age:sex:group",
    "sex * age:`mean fd`",
    "I(group == 'patient') + I(age > 40)",
    "bs(age, df=4)",
    "poly(age, 3)",
    "cr(age, df=3, constraints='center')",
    "scale(age) + np.log(`mean fd`) + I(age ** 2)",
]


@pytest.mark.parametrize("formula", FORMULAS)
def test_column_space_matches_formulaic(participants, formula):
    actual = np.column_stack([np.ones(60), create_design(participants, formula).matrix])
    expected = np.asarray(model_matrix(formula, participants))
    rank = np.linalg.matrix_rank
    assert actual.shape[1] == rank(actual) == rank(expected) == rank(np.hstack([actual, expected]))


@pytest.mark.parametrize("formula", FORMULAS)
def test_serialized_spec_reproduces_rows(participants, formula):
    design = create_design(participants, formula)
    spec = json.loads(json.dumps(design.spec))
    np.testing.assert_allclose(
        build_design_matrix(spec, participants.iloc[[7, 3]]), design.matrix[[7, 3]]
    )


def test_reference_defaults_to_first_level(participants):
    assert create_design(participants, "group").columns == ["group[T.patient]", "group[T.sibling]"]
    from_option = create_design(participants, "group", reference={"Group": "PATIENT"})
    assert from_option.columns == ["group[T.control]", "group[T.sibling]"]
    np.testing.assert_array_equal(from_option.matrix[:, 0], participants["group"] == "control")
    from_formula = create_design(participants, "C(group, contr.treatment('patient'))")
    np.testing.assert_array_equal(from_formula.matrix, from_option.matrix)


def test_tested_columns_come_first(participants):
    design = create_design(participants, "group + age", "sex")
    assert design.terms == {"group": [0, 1], "age": [2]}
    assert design.columns[design.n_tested :] == ["sex[T.m]"]


def test_missing_value_excludes_row(participants):
    participants.loc[4, "age"] = -9999
    design = create_design(participants, "age")
    assert design.excluded == {4: "age is missing"}
    np.testing.assert_array_equal(design.matrix[:, 0], participants["age"].drop(4))


def test_singleton_level_is_reported(participants):
    participants.loc[9, "site"] = 9
    assert "s9 (9)" in " ".join(create_design(participants, "age", "C(site)").notes)


@pytest.mark.parametrize("heading", ["age", "FIQ", "ADOS_TOTAL", "eduYears", "func_num_fd"])
def test_repeated_integers_under_quantity_heading_are_a_slope(participants, heading):
    participants[heading] = np.arange(60) % 10 + 101
    actual = create_design(participants, heading).matrix
    np.testing.assert_array_equal(actual, participants[[heading]])


def test_many_distinct_integers_are_a_slope():
    table = pd.DataFrame({"participant_id": range(300), "reading": np.arange(300) % 60 + 70})
    np.testing.assert_array_equal(create_design(table, "reading").matrix, table[["reading"]])


@pytest.mark.parametrize(
    ("heading", "code_count"),
    [("hospital", 10), ("siteid", 10), ("Standort", 10), ("age_group", 4), ("family_id", 30)],
)
def test_repeated_integers_require_explicit_coding(participants, heading, code_count):
    participants[heading] = np.arange(60) % code_count + 101
    with pytest.raises(InputError, match=rf"C\({heading}\).*I\({heading}\)"):
        create_design(participants, "age", heading)
    assert create_design(participants, f"C({heading}) + age").widths == [code_count - 1, 1]
    assert create_design(participants, f"I({heading})").widths == [1]


@pytest.mark.parametrize(
    ("test", "adjust", "cause"),
    [
        ("site", None, r"C\(site\).*I\(site\)"),
        ("age + I(2 * age + 1)", None, r"collinear.*age, I\(2 \* age \+ 1\)"),
        ("age", "age", "both"),
        ("I(0 * age)", None, "constant"),
        ("participant_id", None, "59 columns"),
        ("np.log(age - 40)", None, "undefined for s"),
        ("y ~ age", None, "no ~"),
        ("age +", None, "Cannot parse"),
        (".", None, "Name each column"),
        ("open('x')", None, "Cannot compute"),
        ("np.log(sex)", None, "contains text"),
        ("C(1)", None, "names no column"),
        ("I(1==1)", None, "names no column"),
        ("1", None, "names no column"),
        ("I(age + 'a')", None, "not supported"),
        ("(age + sex", None, "unbalanced"),
        pytest.param("(" * 1000 + "age" + ")" * 1000, None, "Cannot parse", id="nested"),
        pytest.param(f"I({'+'.join(['age'] * 600)})", None, "100 operations", id="long sum"),
    ],
)
def test_invalid_design_raises_with_cause(participants, test, adjust, cause):
    with pytest.raises(InputError, match=cause):
        create_design(participants, test, adjust)


def test_unseen_level_raises(participants):
    with pytest.raises(InputError, match="has not seen"):
        build_design_matrix(
            create_design(participants, "group").spec, participants.assign(group="parent")
        )


@pytest.mark.parametrize("formula", ["age", "I(age)", "log(age)", "bs(age, df=4)", "age:sex"])
def test_sentinel_code_is_rejected_in_any_term(participants, formula):
    participants.loc[4, "age"] = 999
    with pytest.raises(InputError, match=r"999 for participant_id s4.*raw\(age\)"):
        create_design(participants, formula)
    assert create_design(participants, "raw(age)").matrix[4, 0] == 999


@pytest.mark.parametrize(
    ("formula", "expected"), [("gene", [[0, 1], [0, 0]]), ("I(gene == 'aa')", [[1], [0]])]
)
def test_genotypes_stay_distinct_in_new_rows(participants, formula, expected):
    spec = create_design(participants.assign(gene=["AA", "Aa", "aa"] * 20), formula).spec
    assert build_design_matrix(spec, pd.DataFrame({"gene": ["aa", "AA"]})).tolist() == expected


def test_new_rows_match_unabbreviated_levels(participants):
    spec = create_design(participants, "sex").spec
    assert build_design_matrix(spec, pd.DataFrame({"sex": ["Male", "F"]})).tolist() == [[1], [0]]


@pytest.mark.parametrize("formula", ["age + age^2", "age + age**2", "age + I(age^2)"])
def test_power_of_a_column_is_arithmetic(participants, formula):
    design = create_design(participants, formula)
    assert design.columns == ["age", "I(age ** 2)"]
    age = participants["age"].to_numpy(float)
    np.testing.assert_allclose(design.matrix, np.column_stack([age, (age - age.mean()) ** 2]))
    np.testing.assert_allclose(
        build_design_matrix(design.spec, participants[:2]), design.matrix[:2]
    )


def test_power_without_its_lower_powers_is_not_centred(participants):
    design = create_design(participants, "age + age^3")
    np.testing.assert_allclose(design.matrix, participants[["age"]].to_numpy() ** [1, 3])


@pytest.mark.parametrize("name", ["age-onset", "full IQ", "12345-2.0", "age^2", "age:sex"])
def test_unquoted_column_name_raises_with_spelling(participants, name):
    participants[name] = np.sqrt(np.arange(60))
    with pytest.raises(InputError, match=re.escape(f"`{name}`")):
        create_design(participants, f"group + {name}")
    design = create_design(participants, f"`{name}` + I(`{name}`^2)")
    values = participants[[name]].to_numpy()
    np.testing.assert_allclose(design.matrix, (values - [0, values.mean()]) ** [1, 2])


def test_levels_argument_sets_level_order(participants):
    design = create_design(participants, "C(group, levels=['sibling', 'Patient', 'control'])")
    expected = participants[["group"]].to_numpy() == ["patient", "control"]
    np.testing.assert_array_equal(design.matrix, expected)


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("group - nosuch", "'- nosuch' does not remove"),
        ("age + group - age", "'- age' does not remove"),
        ("group - 1", "intercept"),
        ("0 + group", "intercept"),
        ("2 * age", "inside I"),
        ("age * age", "multiplied by itself"),
        ("age:age", "multiplied by itself"),
        ("age / `mean fd`", "ratio"),
        ("age > 40", "inside I"),
        ("(age + sex)^3", "from 1 to 2"),
        ("log(age) # sex", "unexpected #"),
        ("log(age, 2)", "not supported"),
        ("scale(poly(age, 2))", "2 columns"),
        ("C(poly(age, 2))", "2 columns"),
        ("bs(age, df=0)", "from 1 to 100"),
        ("bs(age, dof=5)", "dof"),
        ("C(group, levels=['patient', 'control'])", "each value.*sibling"),
        ("C(group, levels=['patient', 'control', 'sibling', 'parent'])", "no value 'parent'"),
        ("C(group, exclude=['patient'])", "takes a column"),
        ("C(group, contr.sum)", "takes a column"),
        ("C(group, contr.treatment('patient', 'control'))", "takes a column"),
    ],
)
def test_build_design_rejects_unusable_terms_and_arguments(participants, formula, cause):
    with pytest.raises(InputError, match=cause):
        create_design(participants, formula)


def test_conflicting_reference_levels_raise(participants):
    with pytest.raises(InputError, match="different reference levels"):
        create_design(participants, "C(sex, contr.treatment('m'))", reference={"sex": "f"})


def test_sum_of_600_terms_is_parsed():
    names = [f"x{i}" for i in range(600)]
    terms = parse_formula(" + ".join(names), pd.DataFrame(columns=names))
    assert terms == [{name: {"column": name}} for name in names]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("*".join("abcdefghijklmnop"), "more than 1,000 terms"),
        (f"({'+'.join('abcdefghijklmnop')})^16", "more than 1,000 terms"),
        (":".join("abcdefghijklmnop"), "43,046,721 columns"),
        ("bs(age, df=100000000)", "from 1 to 100"),
        ("poly(age, 100000000)", "from 1 to 100"),
    ],
)
def test_oversized_formula_is_rejected_before_allocation(participants, formula, cause):
    table = participants.assign(**dict.fromkeys("abcdefghijklmnop", participants["group"]))
    with pytest.raises(InputError, match=cause):
        create_design(table, formula)


LABELLED_SITE = "C(site, labels={1: 'north', 2: 'south', 3: 'east', 4: 'west', 5: 'unused'})"


@pytest.mark.parametrize("reference", ["South", 2])
def test_labels_name_the_levels_and_the_reference(participants, reference):
    design = create_design(participants, LABELLED_SITE, reference={"site": reference})
    assert design.columns == ["C(site)[T.north]", "C(site)[T.east]", "C(site)[T.west]"]
    expected = participants[["site"]].to_numpy() == [1, 3, 4]
    np.testing.assert_array_equal(design.matrix, expected)
    spec = json.loads(json.dumps(design.spec))
    assert spec[0]["C(site)"]["levels"] == ["south", "north", "east", "west"]
    np.testing.assert_array_equal(build_design_matrix(spec, participants[:3]), expected[:3])


def test_labels_apply_to_every_occurrence_of_the_factor(participants):
    design = create_design(
        participants, "C(sex):age + C(sex, labels={'M': 'men'})", "C(sex):`mean fd`"
    )
    assert design.columns[:3] == ["C(sex)[f]:age", "C(sex)[men]:age", "C(sex)[T.men]"]


@pytest.mark.parametrize(
    ("formula", "cause"),
    [
        ("C(site, labels={1: 'a', 2: 'A'})", "distinct"),
        ("C(site, labels={1: 'a', 1: 'b'})", "distinct"),
        ("C(site, labels={1: 'a', 7: 'b'})", "no value '7'"),
        ("C(site, labels=['a', 'b'])", "takes a column"),
        ("C(site, labels={1: 'a'}) + C(site, labels={1: 'b'})", "two different"),
    ],
)
def test_invalid_labels_raise(participants, formula, cause):
    with pytest.raises(InputError, match=cause):
        create_design(participants, formula)
