"""The sentences on the sample, and the list of references."""

import re

import pytest

from connectra.data.exclusions import ExclusionCode
from connectra.reporting.text import regression_methods, supervised_methods
from connectra.reporting.text.common import (
    EXCLUSION_CAUSES,
    assemble_methods,
    find_references,
    summarize_sample,
)


@pytest.mark.parametrize("method", ["mssl", "lasso", "slope", "classify"])
def test_citations_and_references_match(make_regression, make_classification, method):
    if method == "classify":
        text = supervised_methods.write_methods(make_classification())
    else:
        result = make_regression()
        result.run["options"] |= {"method": method, "harmonize": "site", "cluster_threshold": 3.0}
        result.run["options"]["cluster"] = "nbs" if method == "mssl" else "tfce"
        result.run["findings"]["tfce_exponents"] = [0.5, 2]
        text = regression_methods.write_methods(result)
    cited = set(re.findall(r"\((\w+)[^()]*, (\d{4})\)", text))
    listed = {re.match(r"(\w+).*?\((\d{4})\)", entry).groups() for entry in find_references(text)}
    assert cited == listed
    assert len(cited) >= 4


def test_sample_sentences_count_each_filter_and_cause(make_regression):
    result = make_regression()
    result.tables["exclusions"] = result.exclusions.iloc[[0, 0, 0, 0]].assign(
        kind=["region", "subject", "subject", "subject"],
        code=["invalid_region", "no_scan", "filtered", "filtered"],
    )
    result.run["cohort"]["filters"] = [
        {"expression": "fd < 0.2", "input_count": 62, "excluded_count": 1},
        {"expression": None, "input_count": 61, "excluded_count": 1},
    ]
    assert summarize_sample(result, []) == (
        'Analysed 60 scans and 10 regions, selected by "fd < 0.2"; excluded 2 subjects '
        "outside the selection and 1 region. The table has 1 row without a scan."
    )
    expected = 'The condition "fd < 0.2" selected 61 of 62 scans. A mask selected 60 of 61 scans.'
    assert expected in assemble_methods(result, [])
    assert "excluding 2 subjects outside the selection and 1 region." in assemble_methods(
        result, []
    )


def test_exclusion_causes_cover_every_code():
    assert set(EXCLUSION_CAUSES) == set(ExclusionCode)
