import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connectra import Cohort
from connectra.workflows.demographics import compute_association, describe_sample


@pytest.fixture(scope="module")
def cohort():
    rng = np.random.default_rng(0)
    participants = pd.DataFrame(
        {
            "dx": [1, 2] * 15,
            "age": np.append(rng.uniform(20, 70, 29), -9999),
            "sex": rng.choice([1, 2], 30),
            "site": np.repeat(["north", "south", "west"], 10),
            "mean_fd": np.where(np.isin(range(30), [0, 2, 11]), 0.9, rng.uniform(0, 0.2, 30)),
        }
    )
    return Cohort(list(rng.normal(size=(30, 40, 4))), None, participants, where="mean_fd < 0.5")


@pytest.fixture(scope="module")
def tables(cohort):
    group = cohort.participants["dx"].map({1: "patient", 2: "control"}).astype("category")
    return describe_sample(cohort, ["age", "sex"], group)


def test_demographics_summarize_each_variable_by_group(cohort, tables):
    table, participants = tables["demographics"], cohort.participants
    assert table["variable"].unique().tolist() == ["dx", "age", "sex", "site", "mean_fd"]
    patients, controls = (participants.query(f"dx == {dx} and age > 0")["age"] for dx in (1, 2))
    age = table.query("variable == 'age' and group == 'control'").iloc[0]
    assert (age["count"], age["missing"], age["test"]) == (13, 1, "Welch's t-test")
    expected_p = stats.ttest_ind(patients, controls, equal_var=False).pvalue
    assert [age["mean"], age["sd"], age["p"]] == pytest.approx(
        [controls.mean(), controls.std(), expected_p]
    )
    counts = pd.crosstab(participants["sex"], participants["dx"])
    sex = table.query("variable == 'sex' and group == 'patient'")
    assert sex["count"].tolist() == counts[1].tolist()
    assert sex["percent"].tolist() == pytest.approx(list(100 * counts[1] / 13))
    assert sex["p"].iloc[0] == pytest.approx(stats.fisher_exact(counts).pvalue)


def test_exclusions_are_counted_by_display_name_and_site(tables):
    assert tables["details/exclusion_counts"].to_numpy().tolist() == [
        ["filtered", "control", "south", 1],
        ["filtered", "patient", "north", 2],
    ]


def test_three_means_are_compared_by_welchs_anova():
    values, levels = np.random.default_rng(0).normal(size=30), np.repeat([1, 2, 3], [6, 10, 14])
    values *= levels
    expected = stats.f_oneway(*np.split(values, [6, 16]), equal_var=False).pvalue
    actual = compute_association(pd.Series(values), pd.Series(levels, dtype="category"))
    assert actual == ("Welch's ANOVA", pytest.approx(expected))


@pytest.mark.parametrize(
    "counts",
    [
        [[3, 1], [1, 3]],
        [[0, 5], [4, 2]],
        [[5, 5], [5, 5]],
        [[900, 40], [700, 90]],
        [[7, 0], [0, 9]],
    ],
)
def test_association_of_binary_factors_matches_scipy_fisher_exact(counts):
    assert compute_association(*expand_counts(counts)) == (
        "Fisher's exact test",
        pytest.approx(stats.fisher_exact(counts).pvalue, rel=1e-8, abs=0),
    )


def test_larger_contingency_table_matches_scipy_chi_squared():
    counts = [[4, 9, 2], [7, 1, 5], [3, 3, 8], [0, 2, 6]]
    expected = stats.chi2_contingency(counts).pvalue
    actual = compute_association(*expand_counts(counts))
    assert actual == ("chi-squared test", pytest.approx(expected))


def expand_counts(counts):
    indices = np.indices(np.shape(counts)).reshape(2, -1).repeat(np.ravel(counts), axis=1)
    return [pd.Series(codes, dtype="category") for codes in indices]


def test_rank_tests_with_ties_match_scipy():
    x, y = np.random.default_rng(0).integers(0, 6, (2, 30)).astype(float)
    actual = compute_association(pd.Series(x), pd.Series(x + 3 * y))
    assert actual == ("Spearman correlation", pytest.approx(stats.spearmanr(x, x + 3 * y).pvalue))
    x[:10] = 4
    actual = compute_association(pd.Series(x), pd.Series(np.arange(30) // 10, dtype="category"))
    assert actual == ("Kruskal-Wallis test", pytest.approx(stats.kruskal(*np.split(x, 3)).pvalue))


def test_repeated_scans_count_once_in_a_test_of_balance():
    age = pd.Series(np.random.default_rng(0).normal(size=12))
    group, persons = pd.Series([0, 1] * 6, dtype="category"), np.arange(12).repeat(3)
    repeated = (values[persons].reset_index(drop=True) for values in (age, group))
    assert compute_association(*repeated, persons).p == pytest.approx(
        compute_association(age, group).p
    )


def test_table_counts_participants_once_and_gives_both_sample_sizes():
    rng = np.random.default_rng(0)
    participants = pd.DataFrame({"subject": range(49), "arm": ["drug"] * 25 + ["placebo"] * 24})
    participants = participants.assign(age=rng.uniform(20, 70, 49), sex=rng.choice(["F", "M"], 49))
    scans = participants.loc[participants.index.repeat([3] + [2] * 47 + [1])]
    cohort = Cohort(rng.normal(size=(98, 40, 4)), participants=scans)
    group = cohort.participants["arm"].astype("category")
    table = describe_sample(cohort, ["age", "sex"], group)["demographics"].set_index("variable")
    assert table.loc["number of people", "count"].tolist() == [49, 25, 24]
    assert table.loc["number of scans", "count"].tolist() == [98, 51, 47]
    drug, placebo = participants[:25], participants[25:]
    expected_p = stats.ttest_ind(drug["age"], placebo["age"], equal_var=False).pvalue
    assert table.loc["age", ["count", "mean", "sd", "p"]].iloc[1].tolist() == pytest.approx(
        [25, drug["age"].mean(), drug["age"].std(), expected_p]
    )
    sex = table.loc["sex"].query("group == 'placebo'")
    assert sex["count"].tolist() == placebo["sex"].value_counts().sort_index().tolist()
