"""Nested groups, within() and between(), and simple effects."""

import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, predict, regress
from connectra.connectome.fisher import build_symmetric_matrix
from connectra.data.groups import resolve_group_levels, resolve_groups
from connectra.design.matrix import build_design
from connectra.exceptions import InputError
from connectra.options import ClassificationOptions
from connectra.reporting.text.regression_methods import write_methods

SCAN_COUNT = 144
FAMILY, PERSON, VISIT = np.arange(SCAN_COUNT) // 6, *np.divmod(np.arange(SCAN_COUNT), 3)


def build_cohort(**columns):
    """Return 24 pairs of twins with three visits, and variance shares of 1/4, 1/2 and 1/4."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(
        {
            "family": [f"f{code}" for code in FAMILY],
            "twin": PERSON % 2 + 1,
            "code": [f"p{code}" for code in PERSON],
            "session": np.array(["a", "b", "c"])[VISIT],
            "arm": np.array(["drug", "placebo", "sham"])[FAMILY % 3],
            "dose": rng.normal(size=48)[PERSON] + rng.normal(size=SCAN_COUNT),
        }
    ).assign(**columns)
    noise = rng.normal(size=(3, SCAN_COUNT, 15))
    edges = 0.02 * (noise[0, FAMILY] + np.sqrt(2) * noise[1, PERSON] + noise[2])
    return Cohort(networks=build_symmetric_matrix(edges, 1.0), participants=table)


def run_regression(test, cohort=None, groups="family,twin", flips=0, **options):
    options |= {"permutations": 0, "bootstraps": 0, "method": "slope", "jobs": 1}
    return regress(cohort or build_cohort(), test, groups=groups, flips=flips, **options)


def get_estimates(result, term, column="delta_r"):
    return result.edges.loc[result.edges["term"] == term, column].to_numpy()


@pytest.mark.parametrize("groups", ["family,twin", "family, code", "a,b,code", "a,b"])
def test_levels_are_unique_across_outer_groups(groups):
    extra = {"subject": PERSON + 100} if groups == "a,b" else {}
    cohort = build_cohort(**{"a,b": FAMILY}, **extra)
    np.testing.assert_array_equal(
        list(resolve_group_levels(cohort, groups).values()), [FAMILY, PERSON]
    )
    np.testing.assert_array_equal(resolve_groups(cohort, groups)[0], FAMILY)


def test_person_without_a_family_is_one_group():
    cohort = build_cohort(family=pd.Series(FAMILY + 1).mask(FAMILY == 0))
    codes = resolve_groups(cohort, "family,code")[0]
    np.testing.assert_array_equal(codes[:7], [0, 0, 0, 1, 1, 1, 2])


@pytest.mark.parametrize(
    ("groups", "columns", "message"),
    [
        ("code,family", {}, "Specify family,code"),
        ("twin,family", {}, "crossed"),
        ("family,code", {"code": np.roll(PERSON, 1)}, "crossed"),
        ("family,session", {"subject": PERSON + 100}, "crossed with the participants"),
        ("session,code", {"subject": PERSON + 100}, "crossed with the participants"),
        ("family,family", {}, "distinct columns"),
    ],
)
def test_levels_that_are_not_nested_are_rejected(groups, columns, message):
    with pytest.raises(InputError, match=message):
        resolve_groups(build_cohort(**columns), groups)


def test_list_of_groups_becomes_text():
    assert ClassificationOptions(target="y", groups=["family", "twin"]).groups == "family,twin"


def test_findings_state_the_variance_shares_and_the_blend():
    cohort = build_cohort()
    result = run_regression("dose + session + arm", cohort, ["family", "twin"])
    family, twin = result.findings.random_effects
    assert (family.name, family.unit_count, twin.name, twin.unit_count) == (
        "family",
        24,
        "twin",
        48,
    )
    assert [family.variance_share, twin.variance_share] == pytest.approx([0.25, 0.5], abs=0.08)
    assert twin.slopes == ["dose", "session"]
    assert "for twin (48 units" in write_methods(result)
    covariance = np.eye(SCAN_COUNT) + (FAMILY[:, None] == FAMILY) + 2 * (PERSON[:, None] == PERSON)
    table = cohort.participants
    design = np.c_[table["dose"], np.eye(3)[VISIT], np.eye(3)[FAMILY % 3, 1:]].astype(float)
    weighted = np.linalg.solve(covariance, design)
    deviations = design[:, 0] - design[:, 0].reshape(-1, 3).mean(axis=1)[PERSON]
    expected = np.linalg.solve(weighted.T @ design, weighted.T @ deviations)[0]
    assert result.findings.within_shares == pytest.approx({"dose": expected}, abs=0.02)
    assert "within(dose) + between(dose)" in " ".join(result.summary())


def test_person_means_exclude_incomplete_scans():
    table = pd.DataFrame(
        {"x": [1.0, 3, 80, 2, 6.5, 5, 7, 7, 1], "y": [1, 5, None, 2, 3, 9, 4, 4.5, 0]}
    )
    table["state"] = ["on", "off", "on", "on", "on", "off", "on", "off", "off"]
    design = build_design(
        table,
        "within(x) + between(x) + within(state)",
        "y",
        ids=list("abcdefghi"),
        reference={"state": "on"},
        persons=np.array([0, 0, 0, 1, 1, 2, 2, 3, 3]),
    )
    expected = [
        [-1, 1, -2.25, 2.25, -1, 1, 3, -3],
        [2, 2, 4.25, 4.25, 6, 6, 4, 4],
        [-0.5, 0.5, 0, 0, 0.5, -0.5, 0, 0],
    ]
    np.testing.assert_allclose(design.matrix[:, :3].T, expected)


def test_split_covariate_equals_precomputed_columns_and_is_not_predicted():
    dose = build_cohort().participants["dose"].to_numpy(float)
    means = dose.reshape(-1, 3).mean(axis=1)[PERSON]
    cohort = build_cohort(deviation=dose - means, average=means)
    result = run_regression("arm * within(dose) + between(dose)", cohort)
    expected = run_regression("arm * deviation + average", cohort)
    np.testing.assert_allclose(result.edges["estimate"], expected.edges["estimate"], atol=1e-6)
    assert result.findings.within_shares == {}
    with pytest.raises(InputError, match="each person's mean"):
        predict(result, cohort.participants)


@pytest.mark.parametrize(
    ("test", "groups", "message"),
    [
        ("within(dose)", "none", "needs repeated scans"),
        ("within(twin)", "code", "varies within persons"),
        ("between(session)", "code", "has 3 levels"),
    ],
)
def test_covariate_that_cannot_be_split_is_rejected(test, groups, message):
    with pytest.raises(InputError, match=message):
        run_regression(test, groups=groups)


def test_simple_effects_equal_the_main_effects_of_a_recoded_model():
    result = run_regression("arm * session", pairwise="session | arm", groups="none")
    assert sum(effect.is_pairwise for effect in result.findings.effects) == 9
    name = "session[c - b | arm = sham]"
    assert result.findings.contrasts[name] == "c minus b, in arm = sham"
    recoded = run_regression(
        "arm * session", reference={"arm": "sham", "session": "b"}, groups="none"
    )
    for column in ("estimate", "ci_low", "t", "delta_r", "r_t"):
        expected = get_estimates(recoded, "session[T.c]", column)
        np.testing.assert_allclose(get_estimates(result, name, column), expected, atol=1e-4)


@pytest.mark.parametrize(
    ("pairwise", "message"),
    [("session | arm", r"arm \* session"), ("arm | arm", "one factor"), ("arm |", "one factor")],
)
def test_simple_effects_need_two_factors_and_their_interaction(pairwise, message):
    with pytest.raises(InputError, match=message):
        run_regression("arm + session", pairwise=pairwise)


def test_inner_level_of_single_scans_does_not_unpair_the_scans():
    expected, actual = (run_regression("session", groups=g) for g in ("code", "code,session"))
    assert actual.edges["r_d_z"].notna().all()
    np.testing.assert_allclose(actual.edges["r_d_z"], expected.edges["r_d_z"])
