"""`regress` tests graph measures as a response, and reports them."""

import networkx as nx
import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, load_result, regress
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle
from connectra.exceptions import InputError
from connectra.reporting.sections.graph_measures import build_graph_section
from connectra.reporting.text.common import find_references
from connectra.reporting.text.regression_methods import write_methods
from connectra.results.output_directory import OutputDirectory
from connectra.workflows.regression.analysis import RegressionRun

SCAN_COUNT, SIZE = 48, 10
INDICES = np.arange(SCAN_COUNT)
PARTICIPANTS = pd.DataFrame({"arm": ["a", "b"] * 24, "site": ["east"] * 24 + ["west"] * 24}).assign(
    family=[f"family{index // 4}" for index in INDICES]
)
OPTIONS = {
    "groups": "none",
    "permutations": 0,
    "bootstraps": 0,
    "flips": 199,
    "jobs": 1,
    "method": "lasso",
}


@pytest.fixture(scope="module")
def cohort():
    """Arm b has two modules. The last region is anticorrelated with all, so it has no edge."""
    rng = np.random.default_rng(0)
    series = rng.normal(size=(SCAN_COUNT, 200, SIZE))
    signs = np.where(np.arange(SIZE) < SIZE - 1, 1, -1)
    series += (
        rng.uniform(0.5, 1, (SCAN_COUNT, 1, 1)) * rng.normal(size=(SCAN_COUNT, 200, 1)) * signs
    )
    series[1::2, :, :8] += 0.6 * rng.normal(size=(24, 200, 2)).repeat(4, axis=2)
    return Cohort(list(series), participants=PARTICIPANTS)


@pytest.fixture(scope="module")
def result(cohort):
    return regress(cohort, "arm", graph_measures="all", densities=[0.2, 0.3], **OPTIONS)


def pivot_values(result):
    """Return the scans' values with one column per row of `graph_measures`."""
    return result.scan_measures["value"].to_numpy().reshape(SCAN_COUNT, -1)


def test_estimates_are_least_squares_with_and_without_mean_connectivity(cohort, result):
    means = extract_lower_triangle(cohort.correlations).mean(axis=1, dtype=float)
    design = np.column_stack([INDICES % 2, np.ones(SCAN_COUNT), means])
    for column, count in (("estimate", 3), ("unadjusted_estimate", 2)):
        expected = np.linalg.lstsq(design[:, :count], pivot_values(result))[0][0]
        np.testing.assert_allclose(result.graph_measures[column], expected, atol=1e-6)
    assert list(result.graph_measures)[:8] == [
        *("term", "measure", "region", "estimate", "ci_low", "ci_high", "t", "p_fwer")
    ]
    assert list(result.scan_measures)[:4] == ["participant_id", "measure", "region", "value"]


def test_global_value_is_the_mean_over_regions_and_densities(cohort, result):
    edges = extract_lower_triangle(cohort.correlations[3])
    graphs = (build_symmetric_matrix(edges >= np.sort(edges)[-count]) for count in (9, 14))
    expected = np.mean([nx.average_clustering(nx.from_numpy_array(g)) for g in graphs])
    rows = result.scan_measures.query("measure == 'clustering' and region.isna()")
    assert rows.set_index("participant_id")["value"][cohort.ids[3]] == pytest.approx(expected)


@pytest.mark.parametrize(
    "options", [{}, {"harmonize": "site", "groups": "family", "pairwise": "arm"}]
)
def test_modules_are_found_and_an_isolated_region_is_not(cohort, options):
    table = regress(cohort, "arm", graph_measures="all", **OPTIONS | options).graph_measures
    assert table["term"].nunique() == 1 + ("pairwise" in options)
    assert table.drop(columns="region").notna().all(axis=None)
    modularity = table[table["measure"] == "modularity"]
    assert (modularity["p_fwer"] <= 0.05).all()
    assert (modularity["ci_low"] > 0).all()
    isolated = table[table["region"] == cohort.regions[-1]]
    assert (isolated["p_fwer"] == 1).all()
    assert not isolated[["estimate", "t"]].any(axis=None)


def test_summary_names_the_measures_of_a_pairwise_comparison(cohort):
    result = regress(cohort, "arm", graph_measures="modularity", pairwise="arm", **OPTIONS)
    summary = " ".join(result.summary())
    assert summary.count("arm (b minus a) is associated with higher modularity") == 2
    assert summary.count("the pairwise comparison arm (b minus a)") == 1


def test_global_measures_are_not_corrected_for_regional_ones(cohort):
    alone, together = (
        regress(cohort, "site", graph_measures=names, **OPTIONS).graph_measures
        for names in ("modularity", "modularity,degree,betweenness")
    )
    assert alone["p_fwer"].item() == together["p_fwer"][0] < 1


def test_seeds_are_tested_in_graphs_of_all_partial_correlations(cohort):
    seed = cohort.regions[2]
    options = {"seed_regions": f"region == '{seed}'", "measure": "partial", "densities": "0.2"}
    result = regress(cohort, "arm", graph_measures="degree", **options, **OPTIONS)
    assert result.graph_measures["region"].tolist() == [seed]
    precision = np.linalg.inv(cohort.networks[5])
    edges = -extract_lower_triangle(precision / np.sqrt(np.outer(*[precision.diagonal()] * 2)))
    expected = build_symmetric_matrix(edges >= np.sort(edges)[-9]).sum(axis=0)
    np.testing.assert_array_equal(pivot_values(result)[5], expected)


def test_mean_connectivity_that_the_model_contains_is_not_added_again(cohort):
    means = extract_lower_triangle(cohort.correlations).mean(axis=1, dtype=float)
    cohort = Cohort(list(cohort.series), participants=PARTICIPANTS.assign(strength=means))
    options = OPTIONS | {"flips": 0, "graph_measures": "clustering", "densities": 0.9}
    result = regress(cohort, "arm", "strength", **options)
    table, notes = result.graph_measures, " ".join(result.notes)
    assert table["estimate"].equals(table["unadjusted_estimate"])
    assert table["p_fwer"].isna().all()
    assert "constant given" in notes
    assert "48 of 48 scans have too few positive edges" in notes
    assert build_graph_section(result)[-1].title.startswith("Global measures")


def test_saved_result_is_reported(result, tmp_path):
    with OutputDirectory(tmp_path, overwrite=False) as directory:
        result.write(directory)
    loaded = load_result(tmp_path)
    pd.testing.assert_frame_equal(loaded.graph_measures, result.graph_measures)
    pd.testing.assert_frame_equal(loaded.scan_measures, result.scan_measures)
    assert "higher modularity (p = 0.005)" in " ".join(loaded.summary())
    methods = write_methods(loaded)
    assert "6 global measures, and separately across 50 regional values" in methods
    assert any(reference.startswith("Chan MY") for reference in find_references(methods))
    *_, figure, overall, _ = build_graph_section(loaded)
    assert (len(figure.panels), len(overall.rows)) == (2, 6)


def test_density_without_edges_is_rejected_before_the_analysis(cohort, monkeypatch):
    monkeypatch.delattr(RegressionRun, "compute_result")
    with pytest.raises(InputError, match="none of the 45 edges"):
        regress(cohort, "arm", graph_measures="all", densities=[0.01, 0.2], **OPTIONS)


def test_repeated_scans_of_a_person_are_numbered(cohort):
    table = pd.DataFrame({"participant_id": [f"sub-{k // 2}" for k in INDICES]})
    table["session"] = ["pre", "post"] * 24
    options = OPTIONS | {"groups": None, "graph_measures": "modularity"}
    result = regress(Cohort(list(cohort.series), participants=table), "session", **options)
    assert result.findings.groups == 24
    assert result.scan_measures.query("participant_id == 'sub-1'")["scan"].tolist() == [3, 4]
