"""A response that is only defined reaches the tables, the summary and the report."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connectra import Cohort, load_result, regress
from connectra.reporting.effects import list_effects
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.sections.localization import LocalizationSections
from connectra.reporting.text.regression_methods import write_methods
from connectra.results.output_directory import OutputDirectory
from connectra.results.schema.families import FamilySpec
from connectra.workflows.regression.responses.base import RESPONSES, Members, Response

PARTICIPANTS = pd.DataFrame({"arm": ["a", "b"] * 20, "site": ["east"] * 20 + ["west"] * 20})


@pytest.fixture(scope="module")
def cohort():
    """In arm b, the first two regions are correlated."""
    rng = np.random.default_rng(1)
    series = rng.normal(size=(40, 60, 4))
    series[1::2, :, :2] += rng.normal(size=(20, 60, 1))
    return Cohort(list(series), participants=PARTICIPANTS)


def compute_strengths(cohort):
    return cohort.correlations.sum(axis=2, dtype=float)


def run_with_toy_responses(cohort, **options):
    registered = RESPONSES.copy()

    class Strength(Response):
        label = "Strength"
        families = (
            FamilySpec(table="strength", title="Strength", noun="node", members={"node": "Node"},
                       description="A sum of correlations.", quantity="strength"),
        )  # fmt: skip

        def compute_values(self):
            return np.log(compute_strengths(self.cohort))

        def invert_link(self, values):
            return np.exp(values)

        def list_members(self):
            return {"strength": Members({"node": self.cohort.regions})}

    class Spread(Response):
        label = "Spread"
        families = (
            FamilySpec(table="spread", title="Spread", noun="spread", quantity="spread",
                       description="The standard deviation of the strengths."),
        )  # fmt: skip

        def compute_values(self):
            return compute_strengths(self.cohort).std(axis=1, keepdims=True)

    try:
        return regress(cohort, "arm", permutations=0, bootstraps=0, flips=199, jobs=1, **options)
    finally:
        RESPONSES[:] = registered


@pytest.fixture(scope="module")
def result(cohort):
    return run_with_toy_responses(cohort)


def test_response_is_tested_on_its_link_scale_and_estimated_on_its_own(cohort, result):
    strengths = compute_strengths(cohort)
    expected = strengths[1::2].mean(axis=0) - strengths[::2].mean(axis=0)
    assert result.strength["node"].tolist() == cohort.regions
    np.testing.assert_allclose(result.strength["estimate"], expected)
    t = stats.ttest_ind(np.log(strengths[1::2]), np.log(strengths[::2])).statistic
    np.testing.assert_allclose(result.strength["t"], t, rtol=0.03)
    assert (result.strength["p_fwer"] <= 0.05).tolist() == [True, True, False, False]


def test_saved_response_is_reported_without_its_class(result, tmp_path):
    with OutputDirectory(tmp_path, overwrite=False) as directory:
        result.write(directory)
    loaded = load_result(tmp_path)
    pd.testing.assert_frame_equal(loaded.spread, result.spread)
    assert "1 of 6 edges, 2 of 4 nodes and spread;" in loaded.summary()[1]
    assert "applied to strength and spread" in write_methods(loaded)
    builder = LocalizationSections(loaded, Regions(loaded.atlas), list_effects(loaded))
    description, table = builder.build_sections()["Strength"]
    assert (description, table.file) == ("A sum of correlations.", "strength.tsv")
    assert [column.heading for column in table.columns[:2]] == ["Node", "Difference in strength"]
    assert sorted(row[0][0] for row in table.rows) == ["1", "2"]


def test_single_value_is_harmonised_and_compared_in_pairs(cohort):
    spread = run_with_toy_responses(cohort, harmonize="site", pairwise="arm").spread
    assert spread["term"].tolist() == ["arm[T.b]", "arm[b - a]"]
    assert spread["p_fwer"].tolist() == [1 / 200] * 2
