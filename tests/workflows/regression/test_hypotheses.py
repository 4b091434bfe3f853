"""The options `seed_regions` and `measure`."""

import numpy as np
import pandas as pd
import pytest
from nilearn.connectome import ConnectivityMeasure
from scipy import stats
from sklearn.covariance import ShrunkCovariance

from connectra import Cohort, InputError, load_result, predict, regress
from connectra._utils.parallel import allow_threads
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle
from connectra.connectome.partial_correlation import compute_partial_correlations
from connectra.inference.clusters import find_components
from connectra.inference.partial_test import run_partial_test
from connectra.inference.regions import RegionSumOfSquares
from connectra.inference.scores import ScoreTile
from connectra.reporting.effects import list_effects
from connectra.reporting.plotting.charts import plot_region_matrix
from connectra.reporting.plotting.regions import Regions
from connectra.reporting.plotting.style import ColorScale
from connectra.reporting.text.regression_methods import write_methods

FAST = {"permutations": 0, "bootstraps": 0, "flips": 199, "jobs": 1, "groups": "none"}
NAMES, SEEDS = list("ABCDEFGH"), ["B", "E"]
CONDITION = "region in ['B', 'E']"
PARTICIPANTS = pd.DataFrame(
    {"arm": ["a", "b"] * 30, "site": ["east"] * 30 + ["west"] * 30, "dose": list("xxyyzz") * 10}
).assign(family=np.arange(60) // 2)


def build_cohort(pair, **options):
    """In arm b, the two regions of `pair` are correlated."""
    rng = np.random.default_rng(3)
    series = rng.normal(size=(60, 80, 8))
    series[1::2, :, pair] += 0.7 * rng.normal(size=(30, 80, 1))
    atlas = pd.DataFrame({"region": NAMES, "network": list("ppppqqrr")})
    return Cohort(list(series), participants=PARTICIPANTS, regions=atlas, **options)


@pytest.fixture(scope="module")
def cohort():
    return build_cohort([1, 6])


@pytest.fixture(scope="module")
def seeded(cohort):
    return regress(cohort, "arm", seed_regions=CONDITION, cluster="nbs", **FAST)


def select_seed_rows(edges):
    return edges["region_a"].isin(SEEDS) | edges["region_b"].isin(SEEDS)


def test_seed_edges_keep_their_estimates_and_are_corrected_alone(cohort, seeded):
    whole = regress(cohort, "arm", **FAST).edges
    expected = whole[select_seed_rows(whole)].reset_index(drop=True)
    columns = ["region_a", "region_b", "delta_r", "estimate"]
    assert len(expected) == seeded.findings.tested_edge_count == 13
    pd.testing.assert_frame_equal(seeded.edges[columns], expected[columns], atol=1e-5)
    # The scores depend slightly on variances that are pooled over the tested edges.
    np.testing.assert_allclose(seeded.edges["r_t"], expected["r_t"], rtol=0.01)
    assert (seeded.edges["r_p_fwer"] <= expected["r_p_fwer"]).all()
    assert (seeded.edges["r_p_fwer"] < expected["r_p_fwer"]).any()
    selected = seeded.edges[seeded.edges["coef"] != 0].set_index(["region_a", "region_b"])
    assert selected.loc[("G", "B"), "delta_r_sparse"] == pytest.approx(0.33, abs=0.06)


def test_means_cover_the_seed_edges(seeded):
    edges, networks = seeded.edges, dict(zip(NAMES, "ppppqqrr", strict=True))
    assert seeded.mean_connectivity["delta_r"][0] == pytest.approx(edges["delta_r"].mean(), 1e-4)
    pairs = [edges[column].map(networks) for column in ("region_b", "region_a")]
    expected = edges["delta_r"].groupby(pairs).mean()
    actual = seeded.network_pairs.set_index(["network_a", "network_b"])["delta_r"]
    assert ("r", "r") not in actual.index
    assert actual.to_dict() == pytest.approx(expected.to_dict(), abs=1e-6)


def test_effect_outside_the_seed_is_not_found():
    cohort = build_cohort([2, 6])
    assert regress(cohort, "arm", **FAST).covariates["p"][0] <= 0.05
    result = regress(cohort, "arm", seed_regions=CONDITION, **FAST)
    assert result.covariates["p"][0] > 0.05
    assert result.regions["p_fwer"].min() > 0.05


def test_region_sums_and_components_follow_the_edges_of_the_set():
    rng, edge_set = np.random.default_rng(0), EdgeSet(8, (1, 4))
    scores = rng.normal(size=(3, 13)).astype(np.float32)
    expanded = edge_set.expand_columns(scores)
    statistic = RegionSumOfSquares(range(13), edge_set)
    sums = statistic.create_accumulator(3)
    for tile in (slice(0, 5), slice(5, 13)):
        statistic.add_tile(sums, ScoreTile(tile, scores[:, None, tile], None, np.ones(13)[tile]))
    np.testing.assert_allclose(sums, build_symmetric_matrix(expanded**2).sum(axis=2), rtol=1e-5)
    for t in scores:
        edges = np.flatnonzero(np.abs(t) > 0.6)
        actual = find_components(edges, t[edges], edge_set, 0.6)
        expected = find_components(edge_set.indices[edges], t[edges], EdgeSet(8), 0.6)
        np.testing.assert_array_equal(actual[1:], expected[1:])


@pytest.mark.parametrize("condition", ["region == 'Z'", "region == 'A' and network == 'q'", ""])
def test_condition_without_a_match_is_rejected(cohort, condition):
    with pytest.raises(InputError, match="seed_regions"):
        regress(cohort, "arm", seed_regions=condition, **FAST)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"seed_regions": "B"}, r"such as region in \['A', 'H'\]"),
        ({"seed_regions": ["B"]}, "must be a condition"),
        ({"seed_regions": "region == 'C'"}, "names C, which was excluded: does not meet"),
        ({"pairwise": ["arm", "dose"]}, "must be text"),
    ],
)
def test_invalid_option_error_names_its_cause(cohort, options, message):
    with pytest.raises(InputError, match=message):
        regress(cohort.filter_regions("region != 'C'"), "arm", **FAST | options)


@pytest.mark.parametrize("test", ["arm:site", "site + arm:site"])
def test_simple_effects_of_an_adjusted_factor_are_rejected(cohort, test):
    adjust = "arm" if "+" in test else "arm + site"
    with pytest.raises(InputError, match="arm must be tested"):
        regress(cohort, test, adjust, pairwise="arm | site", **FAST)


def test_nested_term_is_not_named_an_interaction(cohort):
    headline, *others = regress(cohort, "site:arm", "site", **FAST).summary()
    assert headline == "Connectivity is associated with arm within each site."
    assert "does not compare the levels of site" in " ".join(others)


def test_simple_effects_are_stated_without_a_significant_term():
    result = regress(build_cohort([1]), "dose * site", pairwise="site | dose", **FAST)
    assert (result.covariates["p"] > 0.05).all()
    assert "Of 3 pairwise comparisons of site, none is significant." in result.summary()
    names = {effect.name for effect in list_effects(result, pairwise=True)}
    assert "site (west minus east, in dose = x)" in names


def test_seed_result_loads_and_its_model_refuses_to_predict(
    seeded, tmp_path, skip_figure_rendering
):
    seeded.save(tmp_path / "out")
    loaded = load_result(tmp_path / "out")
    assert loaded.findings.seed_regions == SEEDS
    assert loaded.summary() == seeded.summary()
    with pytest.raises(InputError, match="seed regions"):
        predict(tmp_path / "out", PARTICIPANTS)


@pytest.mark.parametrize("flips", [0, 19])
def test_options_combine(cohort, flips):
    options = {"harmonize": "site", "groups": "family", "pairwise": "dose", "cluster": "tfce"}
    options = FAST | options | {"flips": flips, "bootstraps": 2, "measure": "partial"}
    result = regress(cohort, "arm + dose", seed_regions=CONDITION, **options)
    assert result.edges.groupby("term").size().tolist() == [13] * 6
    assert select_seed_rows(result.edges).all()
    assert result.covariates["p"].notna().tolist() == [bool(flips)] * 5


def compute_nilearn_edges(cohort):
    estimator = ShrunkCovariance(shrinkage=cohort.shrinkage)
    measure = ConnectivityMeasure(estimator, kind="partial correlation", standardize=False)
    series = [stats.zscore(scan.astype(float)) for scan in cohort.series]
    return extract_lower_triangle(measure.fit_transform(series))


def test_partial_correlations_equal_nilearn_on_any_number_of_threads():
    rng = np.random.default_rng(0)
    series = rng.normal(size=(20, 60, 90)) @ rng.normal(size=(90, 90))  # singular, in two blocks
    cohort = Cohort(list(series))
    serial = compute_partial_correlations(cohort.matrices, cohort.shrinkage)
    np.testing.assert_allclose(serial, compute_nilearn_edges(cohort), atol=1e-6)
    with allow_threads(2):
        threaded = compute_partial_correlations(cohort.matrices, cohort.shrinkage)
    np.testing.assert_array_equal(threaded, serial)


def test_partial_measure_is_tested_at_every_level():
    cohort = build_cohort([1, 6], shrinkage=0.1)
    result = regress(cohort, "arm + dose", measure="partial", **FAST)
    edges, is_b = compute_nilearn_edges(cohort), np.arange(60) % 2 == 1
    expected = edges[is_b].mean(axis=0) - edges[~is_b].mean(axis=0)
    np.testing.assert_allclose(result.edges["delta_r"][:28], expected, atol=1e-6)
    assert result.mean_connectivity["delta_r"][0] == pytest.approx(expected.mean(), abs=1e-6)
    design = pd.get_dummies(PARTICIPANTS[["arm", "dose"]], drop_first=True).to_numpy(float)
    omnibus = run_partial_test(np.arctanh(edges), design, {"arm": [0], "dose": [1, 2]}, flips=199)
    np.testing.assert_array_equal(result.covariates["p"], omnibus.p)


def test_communities_do_not_depend_on_the_seed_or_the_measure():
    rng = np.random.default_rng(0)
    cohort = Cohort(
        list(rng.normal(size=(60, 80, 9)) @ rng.normal(size=(9, 9))), participants=PARTICIPANTS
    )
    options = FAST | {"flips": 0, "method": "slope"}
    expected = regress(cohort, "arm", **options).findings.networks
    condition = f"region == '{cohort.regions[8]}'"
    result = regress(cohort, "arm", seed_regions=condition, measure="partial", **options)
    assert result.findings.networks == expected


def test_nearly_singular_connectomes_give_an_error_or_a_note():
    rng = np.random.default_rng(0)
    series, noise = rng.normal(size=(60, 80, 4)), rng.normal(size=(60, 80))

    def run_partial(scale):
        series[:, :, 3] = series[:, :, :3].sum(axis=2) + scale * noise
        cohort = Cohort(list(series), participants=PARTICIPANTS, shrinkage=0.0)
        return regress(cohort, "arm", measure="partial", **FAST)

    with pytest.raises(InputError, match="nearly singular"):
        run_partial(1e-4)
    assert "nearly singular" in " ".join(run_partial(0.1).notes)
    assert "nearly singular" not in " ".join(run_partial(1).notes)


def test_texts_name_the_seed_and_the_measure(cohort):
    result = regress(cohort, "arm", seed_regions=CONDITION, measure="partial", **FAST)
    summary, methods = " ".join(result.summary()), write_methods(result)
    assert summary.startswith("Partial correlation of the seed (B and E) is associated with arm.")
    assert "the seed was b and e: only its 13 edges (of 28)" in summary.lower()
    assert "only its 13 edges (of 28)" in methods
    assert "Fisher z (arctanh) of the partial correlations" in methods
    assert "unshrunk" not in methods


def test_matrices_show_only_the_rows_of_the_seed(seeded):
    regions = Regions(seeded.atlas, seeded.findings.networks, SEEDS)
    matrix = regions.build_matrix(seeded.edges, "delta_r")
    axes = plot_region_matrix("name", "title", matrix, ColorScale("r", 1), regions).axes
    assert [label.get_text() for label in axes.get_yticklabels()] == SEEDS
    np.testing.assert_array_equal(axes.images[0].get_array().filled(np.nan), matrix[[1, 4]])


def test_unknown_measure_is_rejected(cohort):
    with pytest.raises(InputError, match="measure"):
        regress(cohort, "arm", measure="tangent", **FAST)
