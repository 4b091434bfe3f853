"""The tests of correlations, and the options and descriptive data that go with them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connectra import Cohort, InputError, load_cohort, load_result, predict, regress, to_fisher
from connectra.connectome.combat import ComBat
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle
from connectra.inference.partial_test import run_partial_test
from connectra.results.output_directory import OutputDirectory
from connectra.results.schema.record import FilterSummary

QUICK = {"method": "slope", "permutations": 0, "bootstraps": 0, "flips": 199, "jobs": 1}
DIAGNOSIS = "C(dx, labels={1: 'control', 2: 'patient', 3: 'sibling'})"
PATIENT = "C(dx)[T.patient]"
REGIONS = [f"7Networks_LH_{name}_{k}" for name in ("Vis", "Default", "Cont") for k in range(1, 5)]


@pytest.fixture(scope="module")
def cohort():
    """Patients move more and have a weaker visual network. Edge 65 is a parabola in age."""
    rng = np.random.default_rng(0)
    dx, age = np.arange(120) % 3 + 1, rng.uniform(20, 70, 120)
    site = np.where(rng.random(120) < np.where(dx == 2, 0.8, 0.3), "south", "north")
    motion = rng.uniform(0.05, 0.2, 120) + 0.05 * (dx == 2)
    noise = rng.normal(0, 0.03, (120, 66)) * np.where(site == "south", 1.5, 1)[:, None]
    edges = 0.2 + noise - 0.1 * np.outer(dx == 2, np.arange(66) < 6)
    edges[:, 65] += 0.2 * ((age - 45) / 25) ** 2
    edges[:, 40] += 40 * (motion - 0.15) ** 3 + motion / 2
    table = pd.DataFrame({"dx": dx, "age": age, "site": site, "mean_fd": motion})
    return Cohort(networks=build_symmetric_matrix(edges, 1), participants=table, regions=REGIONS)


@pytest.fixture(scope="module")
def result(cohort):
    options = QUICK | {"pairwise": "dx", "cluster": "nbs", "bootstraps": 5}
    return regress(cohort, f"{DIAGNOSIS} + bs(age, df=3)", "site + mean_fd", **options)


def select_significant(table, term, column="p_fwer"):
    return table[(table["term"] == term) & (table[column] <= 0.01)]


def test_inference_levels_locate_the_planted_module(result):
    for column in ("r_p_fwer", "r_p_cluster"):
        edges = select_significant(result.edges, PATIENT, column)
        assert edges.index.tolist() == list(range(6))
    assert edges["delta_r"].mean() == pytest.approx(-0.1, abs=0.01)
    pairs = select_significant(result.network_pairs, PATIENT)
    assert pairs[["network_a", "network_b"]].to_numpy().tolist() == [["Vis", "Vis"]]
    assert pairs["delta_r"].item() == pytest.approx(edges["delta_r"].mean())
    assert select_significant(result.regions, PATIENT)["region"].tolist() == REGIONS[:4]
    clusters = select_significant(result.clusters, PATIENT)
    assert clusters[["cluster", "sign", "edge_count"]].to_numpy().tolist() == [[1, -1, 6]]
    assert result.findings.networks["Default"] == REGIONS[4:8]


def test_curve_is_tested_jointly_even_if_its_ends_are_equal(result):
    edges = result.edges[result.edges["term"].str.startswith("bs")]
    significant = edges[edges["r_p_fwer"] <= 0.01]
    assert (significant.index % 66).tolist() == [65] * 3
    assert significant["r_t"].nunique() == 1
    assert significant["delta_r"].abs().max() < 0.04
    assert set(result.clusters.query("term == 'bs(age, df=3)'")["sign"]) == {0}


def test_pairwise_comparison_equals_a_change_of_reference(cohort, result):
    names = ["patient - control", "sibling - control", "sibling - patient"]
    rows = result.covariates.iloc[2:]
    assert rows["term"].tolist() == [f"C(dx)[{name}]" for name in names]
    assert (rows["p"] <= 0.05).tolist() == [True, False, True]
    test, options = f"{DIAGNOSIS} + bs(age, df=3)", QUICK | {"flips": 0}
    changed = regress(cohort, test, "site + mean_fd", reference={"dx": "patient"}, **options)
    columns = ["estimate", "ci_low", "t", "delta_r", "delta_r_high", "r_t", "r_effect_size"]
    actual = result.edges.query("term == 'C(dx)[sibling - patient]'")[columns]
    expected = changed.edges.query("term == 'C(dx)[T.sibling]'")[columns]
    np.testing.assert_allclose(actual, expected, atol=1e-4)


def test_pairwise_and_cluster_leave_the_other_results_unchanged(cohort, result):
    options = QUICK | {"bootstraps": 5}
    expected = regress(cohort, f"{DIAGNOSIS} + bs(age, df=3)", "site + mean_fd", **options)
    for name in ("covariates", "edges", "regions", "network_pairs"):
        table = expected.tables[name].dropna(axis=1, how="all")
        actual = result.tables[name].loc[table.index, table.columns]
        pd.testing.assert_frame_equal(actual, table, check_dtype=False, check_exact=True)


def test_subject_values_and_group_means_reproduce_the_estimates(cohort, result):
    values = result.tables["details/subject_values"]
    means = (
        values.query("term == @PATIENT and family == 'network_pair'")
        .groupby("level")["adjusted_r"]
        .mean()
    )
    expected = select_significant(result.network_pairs, PATIENT)["delta_r"].item()
    assert means["patient"] - means["control"] == pytest.approx(expected, abs=1e-6)
    arrays = result.arrays["details/group_means"]
    assert arrays["groups"].tolist() == ["control", "patient", "sibling"]
    np.testing.assert_allclose(
        arrays["correlation"][1], cohort.correlations[1::3].mean(axis=0), atol=1e-6
    )


def test_motion_dependence_is_a_partial_correlation_with_its_rank(cohort):
    table, edges = cohort.participants, extract_lower_triangle(cohort.correlations)
    actual = regress(cohort, "age", "I(mean_fd)", **QUICK).arrays["details/motion"]
    matrix = np.corrcoef([table["mean_fd"].rank(), edges[:, 40], table["age"], table["mean_fd"]])
    inverse = np.linalg.inv(matrix)
    assert actual["before"][40] == pytest.approx(matrix[0, 1], abs=1e-5)
    assert actual["after"][40] == pytest.approx(
        -inverse[0, 1] / np.sqrt(inverse[0, 0] * inverse[1, 1]), abs=1e-5
    )


@pytest.mark.parametrize(
    ("test", "adjust", "expected"),
    [
        ("C(dx)", None, ["site", "mean_fd"]),
        ("C(dx)", "bs(mean_fd, df=3)", ["site"]),
        ("C(dx)", "site + mean_fd", []),
        ("age", "site", []),
    ],
)
def test_unadjusted_site_and_motion_are_reported_if_unbalanced(cohort, test, adjust, expected):
    findings = regress(cohort, test, adjust, **QUICK | {"flips": 0}).findings
    assert [imbalance.column for imbalance in findings.imbalances] == expected


@pytest.mark.parametrize("adjust", ["age", "age + site"])
def test_harmonize_omits_the_tested_term_and_keeps_site(cohort, adjust):
    result, table = regress(cohort, "C(dx)", adjust, harmonize="site", **QUICK), cohort.participants
    arguments = table["site"].to_numpy(), table[["age"]].to_numpy()
    design = pd.get_dummies(table[["dx", "site", "age"]], columns=["dx", "site"], drop_first=True)
    solver = np.linalg.pinv(design.assign(one=1).to_numpy(float))[1:3]
    r, fisher = extract_lower_triangle(cohort.correlations), to_fisher(cohort.networks)
    # Least squares on the data before ComBat is unbiased. The tests see the harmonised data.
    np.testing.assert_allclose(result.edges["delta_r"], (solver @ r).ravel(), atol=1e-6)
    np.testing.assert_allclose(result.edges["estimate"], (solver @ fisher).ravel(), atol=1e-9)

    tensors = result.model.tensors
    stored = ComBat.from_arrays({key[7:]: tensors[key] for key in tensors if "combat." in key})
    harmonized = ComBat.fit(fisher, *arguments).transform(fisher, *arguments)
    np.testing.assert_allclose(stored.transform(fisher, *arguments), harmonized, atol=1e-9)
    expected = run_partial_test(harmonized, design.to_numpy(float), {"dx": [1, 2]}, flips=0).t
    np.testing.assert_allclose(result.edges["t"], expected.ravel(), atol=1e-3)
    assert result.model.config["harmonize"] == {"column": "site", "covariates": ["age"]}
    assert "harmonised" in predict(result, table[["dx"]]).notes[-1]


@pytest.mark.parametrize("flips", [0, 19])
@pytest.mark.parametrize("region_count", [2, 3])
def test_perfect_correlations_of_few_regions_give_finite_results(cohort, region_count, flips):
    series = np.random.default_rng(0).normal(size=(120, 40, region_count))
    series[:2, :, 1] = series[:2, :, 0] * np.array([[1], [-1]])
    small = Cohort(list(series), participants=cohort.participants)
    result = regress(small, "age * site", cluster="tfce", **QUICK | {"flips": flips})
    assert np.isfinite(result.edges[["delta_r", "delta_r_low", "r_t", "r_effect_size"]]).all(
        axis=None
    )
    for p in (result.edges["r_p_cluster"], result.regions["p_fwer"], result.covariates["p_mean"]):
        assert p.between(0.05, 1).all() if flips else p.isna().all()
    np.testing.assert_allclose(result.network_pairs["t"], result.mean_connectivity["t"], atol=1e-5)


def test_saved_result_has_the_same_tables_and_filters(cohort, tmp_path):
    subset = cohort.filter("dx != 3")
    expected = regress(subset, "C(dx)", pairwise="dx", cluster="tfce", **QUICK | {"bootstraps": 2})
    with OutputDirectory(tmp_path / "out", False) as directory:
        expected.write(directory)
    actual = load_result(tmp_path / "out")
    assert actual.cohort.filters == [FilterSummary("dx != 3", 120, 40)]
    assert actual.options.cluster_threshold == 1.65
    for name, table in expected.tables.items():
        pd.testing.assert_frame_equal(actual.tables[name], table)


def test_delta_r_of_format_version_1_is_loaded_as_delta_r_sparse():
    directory = Path(__file__).parents[2] / "stored" / "1" / "regress"
    actual, expected = load_result(directory), pd.read_csv(directory / "edges.tsv", sep="\t")
    assert "delta_r" not in actual.edges
    assert actual.findings.families == []
    np.testing.assert_allclose(actual.edges["delta_r_sparse"], expected["delta_r"])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"pairwise": "age"}, "not a factor in `test`"),
        ({"cluster": "NBS2"}, "nbs or tfce"),
        ({"cluster_threshold": 3}, "without `cluster`"),
        ({"cluster": "nbs", "cluster_threshold": 0.001}, "not a p-value"),
        ({"harmonize": "dx"}, "which `test` uses"),
        ({"harmonize": "mean_fd"}, "several scans per site"),
    ],
)
def test_invalid_option_raises_input_error(cohort, options, message):
    with pytest.raises(InputError, match=message):
        regress(cohort, "C(dx) + age", **options)


def test_schizophrenia_is_located_on_many_pairs(shared_data):
    directory, where = shared_data / "cobre_series", "diagnosis != 'Schizoaffective'"
    cohort = load_cohort(directory / "series", directory / "participants.tsv", where=where)
    result = regress(cohort, "diagnosis", "age + sex", **QUICK | {"flips": 999})
    assert result.covariates["r_edges_significant"].item() >= 140


def test_linear_term_with_its_square_is_the_slope_at_the_mean(cohort):
    result = regress(cohort, "age + age^2", **QUICK)
    linear, square = result.edges.groupby("term", sort=False)["delta_r"].last()
    assert abs(linear) < 0.06  # The parabola's vertex is near the mean age.
    assert square > 0.1


def test_interaction_spans_the_percentiles_of_its_numeric_factor(cohort):
    result = regress(cohort, "C(dx) * age", **QUICK)
    contrast = result.findings.contrast_specs["C(dx)[T.2]:age"]
    expected = np.ptp(np.percentile(cohort.participants["age"], [10, 90]))
    assert contrast.high - contrast.low == pytest.approx(expected)


def test_predicted_correlations_are_on_the_scale_of_pearson(cohort):
    shrunk = Cohort(networks=cohort.correlations, participants=cohort.participants, shrinkage=0.4)
    result = regress(shrunk, "C(dx)", refit=True, **QUICK | {"flips": 0})
    actual = predict(result, cohort.participants).arrays["networks"]["correlation"].mean(axis=0)
    np.testing.assert_allclose(actual, cohort.correlations.mean(axis=0), atol=0.005)


@pytest.mark.parametrize("p", [0.01, 0.2])
def test_summary_names_a_pair_of_levels_only_if_the_factor_is_significant(cohort, p):
    result = regress(cohort, "C(dx)", pairwise="dx", **QUICK)
    result.covariates.loc[0, "p"] = p
    assert any("2 against 1" in sentence for sentence in result.summary()) == (p <= 0.05)


def test_permutation_test_of_single_scans_is_omitted_for_groups(cohort):
    table = cohort.participants.assign(family=np.arange(120) // 2)
    grouped = Cohort(networks=cohort.correlations, participants=table)
    result = regress(grouped, "age", groups="family", **QUICK | {"permutations": 19, "flips": 0})
    assert result.covariates["p_paper"].isna().all()
    assert any(note.startswith("p_paper was omitted") for note in result.notes)


def test_permutation_test_is_omitted_for_a_noisier_minority():
    rng, is_rare = np.random.default_rng(0), np.arange(60) < 10
    edges = rng.normal(0, 0.03, (60, 15)) * np.where(is_rare, 2, 1)[:, None]
    table = pd.DataFrame({"rare": is_rare, "even": np.arange(60) % 2 == 0})
    noisy = Cohort(networks=build_symmetric_matrix(edges, 1.0), participants=table)
    options = QUICK | {"permutations": 19, "flips": 0, "groups": "none"}
    assert regress(noisy, "rare", **options).covariates["p_paper"].isna().all()
    assert regress(noisy, "even", **options).covariates["p_paper"].notna().all()


def test_table_1_tests_families_and_the_ranks_of_a_skewed_variable(cohort):
    rng, family = np.random.default_rng(0), np.arange(120) // 2
    age, motion = rng.normal(40, 9, 60), rng.lognormal(-2, 1, 60)
    columns = {"family": family, "rare": family < 10, "age": age[family], "mean_fd": motion[family]}
    grouped = Cohort(networks=cohort.correlations, participants=pd.DataFrame(columns))
    result = regress(grouped, "rare + age", groups="family", **QUICK | {"flips": 0})
    actual = result.demographics.groupby("variable")["p"].first()
    for name, values in (("age", age), ("mean_fd", stats.rankdata(motion))):
        expected = stats.ttest_ind(values[:10], values[10:], equal_var=False).pvalue
        assert actual[name] == pytest.approx(expected)
