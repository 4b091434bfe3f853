"""The findings and methods of a classification match its tables and options."""

from pathlib import Path

import pytest

from connectra import load_result
from connectra.reporting import render_report
from connectra.reporting.text.supervised_methods import write_methods


def add_nuisance_model(result, difference, motion="mean_fd", site="centre"):
    for table in (result.scores, result.fold_scores, result.predictions):
        table["model"] = table["model"].replace("svm", "motion_site")
    result.run["findings"] |= {
        "motion_column": motion,
        "site_column": site,
        "scored_site_column": site,
    }
    result.run["findings"]["nuisance_difference"] = [difference, difference - 0.1, difference + 0.1]
    return result


@pytest.mark.usefixtures("skip_figure_rendering")
def test_headline_is_negative_unless_motion_and_site_are_beaten(make_classification):
    result = add_nuisance_model(make_classification(3, auc=0.85, gain=0.2), 0.05)
    sentences = result.summary()
    assert sentences[:2] == [
        "BrainGNN was not significantly better than motion and site alone at distinguishing "
        "patient from control (held-out AUC within sites 0.850, 95% CI 0.750 to 0.950).",
        "A model of motion and site alone (mean_fd and centre) has AUC within sites 0.600, 95% CI "
        "0.500 to 0.700; BrainGNN's difference from it is +0.050, 95% CI -0.050 to +0.150.",
    ]
    assert sentences[-2].endswith("no evidence about the brain.")
    html = render_report(result)
    assert '<header class="negative">' in html
    assert "<td>Motion and site alone</td>" in html


def test_headline_names_only_the_nuisances_present(make_classification):
    result = add_nuisance_model(make_classification(auc=0.85, gain=0.2), 0.25, site=None)
    assert result.summary()[0] == (
        "BrainGNN distinguished patient from control better than motion alone and than the best "
        "baseline (held-out AUC 0.850, 95% CI 0.750 to 0.950)."
    )


def test_methods_state_blocks_and_default_adjustments(make_classification):
    result = add_nuisance_model(make_classification(), 0.2)
    result.run["findings"] |= {"adjusted": ["age", "centre"], "length_adjusted": True}
    result.run["findings"]["length_bin_count"] = 4
    text = write_methods(result)
    assert "Confounds (age, centre and scan length) were regressed out" in text
    assert "within folds, sites (centre) and 4 quantile bins of scan length." in text


def test_findings_report_predictive_confounds(make_classification):
    result = make_classification()
    result.scores.loc[1, ["model", "auc_low"]] = "confounds", 0.55
    assert "can be predicted from confounds alone (AUC 0.600" in result.summary()[2]


@pytest.mark.parametrize(
    ("auc", "gain", "opening"),
    [
        (0.55, 0.0, "BrainGNN was not significantly better than chance"),
        (0.8, 0.05, "BrainGNN was not significantly better than the best baseline"),
        (0.65, -0.2, "BrainGNN was worse than the best baseline"),
        (
            0.85,
            0.2,
            "BrainGNN distinguished patient from control better than chance and than",
        ),
    ],
)
def test_headline_follows_confidence_intervals(make_classification, auc, gain, opening):
    sentences = make_classification(auc=auc, gain=gain).summary()
    assert sentences[0].startswith(opening)
    assert any("no evidence" in sentence for sentence in sentences) == (auc < 0.6)


@pytest.mark.usefixtures("skip_figure_rendering")
def test_only_significant_regions_and_edges_are_named(make_classification):
    result = make_classification(30)
    assert "1 of 30 regions were associated with group: Region 1." in " ".join(result.summary())
    html = render_report(result)
    assert [html.count(f"<td>Region {number}</td>") for number in (1, 2, 3)] == [2, 1, 0]
    result.regions["p_fwer"] = result.graph_edges["p_fwer"] = 0.06
    assert "Region " not in render_report(result)


def test_methods_give_view_shares(make_classification):
    assert "correlations (75%) and tangent map (25%)." in write_methods(make_classification())


def test_methods_of_format_1_describe_its_ridge_model():
    text = write_methods(load_result(Path(__file__).parents[2] / "stored/1/regional"))
    assert "solved by ridge regression" in text
    assert "views" not in text


def test_coded_classes_are_prefixed_with_target(make_classification):
    assert "group=1 from group=2" in make_classification(classes=("2", "1")).summary()[0]


def test_methods_describe_cross_validation_scheme(make_classification):
    result = make_classification()
    assert "3-fold" in write_methods(result)
    result.run["options"] |= {"leave_out": "site", "groups": "family"}
    result.run["findings"]["groups"] = 21
    text = write_methods(result)
    assert "one site at a time" in text
    assert "21 groups by family" in text
    assert "3-fold" not in text
