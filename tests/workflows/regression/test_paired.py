"""The paired effect size, and the scans that the figures of a trial show."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connectra import Cohort, regress
from connectra.connectome.fisher import extract_lower_triangle
from connectra.reporting.plotting.interactions import plot_interaction
from connectra.reporting.plotting.trajectories import MAX_DRAWN_PERSONS, plot_trajectories

QUICK = {"method": "lasso", "bootstraps": 0, "permutations": 0, "flips": 99, "jobs": 1}
INTERACTION = "arm[T.placebo]:session[T.b]"


def build_trial(session_count=2, dropout_count=0):
    """Return 24 people, with the drug increasing the first edge after the first session."""
    rng, persons = np.random.default_rng(0), np.repeat(np.arange(24), session_count)
    sessions = np.tile(np.arange(session_count), 24)
    table = pd.DataFrame(
        {
            "participant_id": [
                f"sub-{p:02}_ses-{s}" for p, s in zip(persons, sessions, strict=True)
            ],
            "arm": np.array(["drug", "placebo"])[persons % 2],
            "session": np.array(list("abc"))[sessions],
            "weeks": 6.0 * sessions,
            "dose": rng.normal(size=len(persons)),
        }
    )
    series = rng.normal(size=(len(table), 80, 5))
    loadings = rng.uniform(0, 0.5, 24)[persons] + (sessions > 0) * (persons % 2 == 0)
    series[:, :, 1] += loadings[:, None] * series[:, :, 0]
    rows = np.flatnonzero((persons >= dropout_count) | (sessions == 0))
    cohort = Cohort(series=list(series[rows]), participants=table.iloc[rows].reset_index(drop=True))
    edges = pd.DataFrame(extract_lower_triangle(cohort.correlations), dtype=float)
    return cohort, edges.set_axis(pd.MultiIndex.from_arrays([sessions[rows], persons[rows]]))


def get_d_z(result, term):
    return result.edges.loc[result.edges["term"] == term, "r_d_z"]


@pytest.fixture(scope="module")
def trial():
    cohort, edges = build_trial(3, dropout_count=5)
    return regress(cohort, "arm * session", pairwise="session", **QUICK), edges


@pytest.mark.parametrize(("test", "term"), [("session", "session[T.b]"), ("weeks", "weeks")])
def test_d_z_is_the_paired_t_over_the_root_of_the_person_count(test, term):
    cohort, edges = build_trial()
    result = regress(cohort, f"{test} + arm", **QUICK)
    expected = stats.ttest_rel(edges.loc[1], edges.loc[0]).statistic / 24**0.5
    np.testing.assert_allclose(get_d_z(result, term), expected, atol=1e-4)
    mean = stats.ttest_rel(*(edges.loc[k].mean(axis=1) for k in (1, 0))).statistic / 24**0.5
    np.testing.assert_allclose(result.mean_connectivity["d_z"], [mean, np.nan], atol=1e-4)
    assert result.network_pairs.groupby("term", sort=False)["d_z"].count().astype(
        bool
    ).tolist() == [True, False]


def test_d_z_uses_the_complete_pairs_of_the_compared_levels(trial):
    result, edges = trial
    changes = (edges.loc[1] - edges.loc[0]).dropna()
    drug, placebo = (changes[changes.index % 2 == k] for k in (0, 1))
    np.testing.assert_allclose(get_d_z(result, "session[T.b]"), drug.mean() / drug.std(), atol=1e-4)
    expected = stats.ttest_ind(placebo, drug).statistic * (1 / len(drug) + 1 / len(placebo)) ** 0.5
    np.testing.assert_allclose(get_d_z(result, INTERACTION), expected, atol=1e-4)
    later = (edges.loc[2] - edges.loc[1]).dropna().loc[drug.index]
    np.testing.assert_allclose(
        get_d_z(result, "session[c - b]"), later.mean() / later.std(), atol=1e-4
    )


def test_persons_from_the_groups_option_and_a_within_indicator_give_the_paired_d_z():
    cohort, edges = build_trial()
    table = cohort.participants.assign(participant_id=range(48), animal=np.arange(48) // 2)
    cohort = Cohort(networks=cohort.correlations, participants=table)
    assert cohort.persons is None
    result = regress(cohort, "within(session)", groups="animal", **QUICK)
    assert result.findings.contrasts == {"within(session)": "b minus a"}
    expected = stats.ttest_rel(edges.loc[1], edges.loc[0]).statistic / 24**0.5
    np.testing.assert_allclose(result.edges["r_d_z"], expected, atol=1e-4)


def test_main_effect_beside_a_within_term_is_at_each_persons_mean():
    contrasts = regress(build_trial()[0], "arm * within(dose)", **QUICK).findings.contrasts
    assert contrasts["arm[T.placebo]"] == "placebo minus drug, at each person's mean dose"


def test_d_z_is_adjusted_for_a_covariate_that_changes():
    cohort, edges = build_trial()
    change = np.diff(cohort.participants["dose"])[::2]
    differences = (edges.loc[1] - edges.loc[0])[0]
    fit = stats.linregress(change, differences)
    sd = np.std(differences - fit.slope * change, ddof=2)
    actual = get_d_z(regress(cohort, "session", "dose", **QUICK), "session[T.b]").iloc[0]
    assert actual == pytest.approx(fit.intercept / sd, abs=1e-4)


def test_summary_states_where_main_effects_are_tested(trial):
    summary = " ".join(trial[0].summary())
    assert "arm is tested in session = a; session is tested in arm = drug." in summary
    assert "paired effect size" in summary
    assert "[T." not in summary


def test_interaction_figure_has_the_cell_means_and_each_persons_line(trial):
    result, edges = trial
    figure = plot_interaction(result.tables["details/interaction_values"], "arm:session", 0.01, "r")
    panel = next(panel for panel in figure.panels if panel.title.startswith("Selected edge"))
    for arm, (_, persons, means) in enumerate(np.reshape(panel.axes.lines, (2, 3))):
        values = edges[0].unstack(0).iloc[arm::2]
        np.testing.assert_allclose(means.get_ydata(), values.mean(), atol=1e-5)
        joined = np.append(persons.get_ydata(), np.nan).reshape(-1, 4)[:, :3]
        np.testing.assert_allclose(joined, values.dropna(), atol=1e-5)


def test_interaction_without_an_effect_has_mean_connectivity_only():
    result = regress(build_trial()[0], "dose * arm", **QUICK)
    assert result.covariates["p"].iloc[-1] > 0.05
    assert set(result.tables["details/interaction_values"]["family"]) == {"mean"}


def test_large_panel_draws_a_limited_number_of_persons_and_the_means_of_all():
    y = np.random.default_rng(0).normal(size=10_000)
    scans = pd.DataFrame({"value": [0.0, 1.0] * 5000, "level": ["a", "b"] * 5000, "adjusted_r": y})
    panel = plot_trajectories(
        "name", "title", scans.assign(person=scans.index // 2), "session", "r"
    )
    points, _, means = panel.axes.lines
    assert len(points.get_xdata()) == 2 * MAX_DRAWN_PERSONS
    np.testing.assert_allclose(means.get_ydata(), y.reshape(-1, 2).mean(axis=0))
    assert len(panel.save()) < 100_000


def test_crossover_joins_a_persons_scans_across_groups():
    scans = pd.DataFrame({"value": [0.0, 1, 0, 1], "level": list("abab"), "group": list("xyyx")})
    scans = scans.assign(person=[0, 0, 1, 1], adjusted_r=[0.1, 0.2, 0.3, 0.4])
    line = plot_trajectories("name", "title", scans, "period", "r").axes.lines[-1]
    np.testing.assert_array_equal(line.get_ydata(), [0.1, 0.2, np.nan, 0.3, 0.4])
