"""What the sections of a regression show and withhold."""

from pathlib import Path

from connectra import load_result
from connectra.reporting import render_report
from connectra.reporting.effects import list_effects
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.sections.blocks import Figure, Table
from connectra.reporting.sections.localization import LocalizationSections
from connectra.reporting.sections.regression import build_report
from connectra.reporting.sections.sparse_model import build_sparse_section

STORED_RESULT = Path(__file__).parents[2] / "stored" / "1" / "regress"


def read_rows(section, title):
    (table,) = (b for b in section if isinstance(b, Table) and b.title.startswith(title))
    return [[text for text, _ in row] for row in table.rows]


def test_term_table_counts_significant_rows(make_regression):
    report = build_report(make_regression(10, has_coordinates=False))
    assert read_rows(report.sections["Verdicts"], "Is each term") == [
        ["age", "Significant", "0.001", "0.001", "1", "2", "30"],
        ["sex", "Not significant", "0.6", "0.9", "0", "0", "0"],
    ]


def test_nonsignificant_term_has_no_figure_and_no_sparse_count(make_regression):
    result = make_regression(10, has_coordinates=False)
    result.covariates["p"] = 0.2
    sections = build_report(result).sections
    names = [b.name for section in sections.values() for b in section if isinstance(b, Figure)]
    assert names == ["group-means", "checks"]
    assert not any(isinstance(block, Table) for block in sections["Sparse model"])
    edges = read_rows(sections["Edges"], "Significant edges: age")
    assert [row[0] for row in edges] == ["Not significant"] * 30


def test_sparse_counts_are_blank_for_a_term_that_is_not_significant(make_regression):
    result = make_regression(10, has_coordinates=False)
    result.covariates[["edges_selected", "edges_stable", "edges_significant"]] = 3, 2, 1
    section = build_sparse_section(result, list_effects(result))
    assert read_rows(section, "Entries") == [
        ["age", "3", "2", "1", "0.5"],
        ["sex", "", "", "", "0.5"],
    ]


def test_truncated_edge_table_keeps_the_leading_rows_of_every_effect(make_regression):
    result = make_regression(50, has_coordinates=False)
    result.edges["r_p_fwer"] = 0.01
    result.edges.loc[result.edges["term"] == "sex", "r_t"] /= 100
    sections = LocalizationSections(result, Regions(result.atlas), list_effects(result))
    rows = read_rows(sections.build_findings(), "Significant edges")
    assert [row[0] for row in rows] == ["age"] * 500 + ["sex"] * 500
    assert rows[0][2:4] == ["Region 1", "Region 2"]


def test_format_1_report_claims_no_test_of_correlations():
    result = load_result(STORED_RESULT)
    assert list(build_report(result).sections) == ["Verdicts", "Sparse model", "Checks"]
    html = render_report(result)
    assert "An earlier version saved this result" in html
    assert "arctanh" not in html
    assert "Difference in r" not in html
