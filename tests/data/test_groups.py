import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError
from connectra.data.groups import resolve_groups
from connectra.data.provenance import Provenance


def simulate_series(*effects, region_count=12, seed=0):
    """Simulate one scan per label. Scans with equal labels share a mixing matrix perturbation."""
    rng = np.random.default_rng(seed)
    mixing = np.eye(region_count)
    for labels, scale in effects:
        shape = (max(labels) + 1, region_count, region_count)
        mixing = mixing + scale * rng.normal(size=shape)[labels] / np.sqrt(region_count)
    return rng.normal(size=(len(mixing), 150, region_count)) @ mixing


def build_cohort(ids, **arguments):
    series = simulate_series((np.arange(len(ids)), 0.3))
    return Cohort(series, participants=pd.DataFrame({"participant_id": ids}), **arguments)


def format_ids(templates):
    return [template.format(i) for i in range(1, 9) for template in templates]


@pytest.mark.parametrize(
    "templates",
    [
        ("sub-{:02}_ses-1", "sub-{:02}_ses-2"),
        ("sub-{:02}_ses-drug_task-rest", "sub-{:02}_ses-placebo_task-rest"),
        ("P{}_pre", "P{}_post"),
        ("P{}Pre", "P{}Post"),
        ("pre_{}", "post_{}"),
        ("{}_visit1", "{}_visit2"),
        ("NYU-{}-Baseline", "NYU-{}-FollowUp"),
        ("S{} week 0", "S{} week 12"),
        ("S{}", "S{}_retest"),
        ("S{}", "S{}"),
    ],
)
def test_ids_with_visit_fields_are_grouped_by_person(templates):
    cohort = build_cohort(format_ids(templates))
    assert resolve_groups(cohort, None).tolist() == np.repeat(range(8), 2).tolist()
    assert resolve_groups(cohort, "none") is None


@pytest.mark.parametrize(
    "templates",
    [
        ("P{}_a", "P{}_b"),
        ("P{}a", "P{}b"),
        ("10{}_1", "10{}_2"),
        ("sub-{}_T1", "sub-{}_T2"),
        ("sub-{}_drug", "sub-{}_placebo"),
        ("sub-{}", "sub-{}_2"),
        ("P{0}_2020010{0}", "P{0}_2021-03-1{0}"),
    ],
)
def test_ids_with_a_shared_stem_require_groups(templates):
    cohort = build_cohort(format_ids(templates))
    with pytest.raises(InputError, match=f"share a stem .{cohort.ids[0]} and {cohort.ids[1]};"):
        resolve_groups(cohort, None)
    assert resolve_groups(cohort, "none") is None


@pytest.mark.parametrize(
    "templates",
    [
        ("UM_1_005{}", "UM_2_006{}"),
        ("site1_{:02}", "site2_{:02}"),
        ("patient{}", "control{}"),
        ("sub-M{:02}", "sub-F{:02}"),
        ("sub-preterm{}", "sub-term{}"),
        ("sub-1{}_ses-1", "sub-2{}_ses-1"),
        ("run{}", "run1{}"),
        ("HC_rest_{:03}", "MDD_rest_{:03}"),
        ("002_S_1{}", "003_S_2{}"),
    ],
)
def test_ids_of_distinct_persons_are_independent(templates):
    assert resolve_groups(build_cohort(format_ids(templates)), None) is None


@pytest.mark.parametrize("heading", ["subject", "Subject ID", "person"])
def test_repeated_values_of_a_person_column_require_groups(heading):
    rows = np.arange(16)
    table = pd.DataFrame({"patient": rows % 2, heading: [f"p{i}" for i in rows // 2]})
    series = simulate_series((rows, 0.3))
    with pytest.raises(InputError, match=f"column '{heading}' repeats .1 and 2;"):
        resolve_groups(Cohort(series, participants=table), None)
    assert (
        resolve_groups(Cohort(series, participants=table.assign(**{heading: rows})), None) is None
    )


def test_stems_that_equal_the_sites_are_not_persons():
    ids = format_ids(["10{}-001", "10{}-002", "10{}-003"])
    table = pd.DataFrame({"participant_id": ids, "site": [name[:3] for name in ids]})
    series = simulate_series((np.arange(len(ids)), 0.3))
    assert resolve_groups(Cohort(series, participants=table), None) is None


def test_many_bids_sessions_of_few_persons_are_grouped():
    cohort = build_cohort(format_ids(["sub-a_ses-{}", "sub-b_ses-{}"]))
    assert resolve_groups(cohort, None).tolist() == [0, 1] * 8


def test_persons_from_ids_and_file_names_are_merged():
    provenance = Provenance(persons=["a", "b", "b", "c"])
    cohort = build_cohort(["x_pre", "x_post", "y", "z"], provenance=provenance)
    assert resolve_groups(cohort, None).tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize("scans_per_person", [2, 4])
def test_similar_connectomes_require_groups(scans_per_person):
    persons = np.arange(60) // scans_per_person
    table = pd.DataFrame({"donor": persons, "site": persons % 2})
    series = simulate_series((persons, 0.3), (persons % 2, 0.3))
    cohort = Cohort(series, participants=table)
    with pytest.raises(InputError, match=r"far more similar.*these pairs: donor\. ") as error:
        resolve_groups(cohort, None)
    assert error.value.parameters == ("groups",)
    assert resolve_groups(cohort, "donor").tolist() == persons.tolist()
    assert resolve_groups(cohort, "none") is None
    known = Cohort(series, provenance=Provenance(persons=[f"p{i}" for i in persons]))
    assert resolve_groups(known, None).tolist() == persons.tolist()


def test_resolve_groups_names_a_nearly_identical_pair():
    series = simulate_series((np.arange(40), 0.3))
    series[30] = series[4] + 0.01 * series[30]
    with pytest.raises(InputError, match=r"\(5 and 31\)"):
        resolve_groups(Cohort(series), None)


@pytest.mark.parametrize("cluster_count", [1, 2, 4, 8])
@pytest.mark.parametrize("region_count", [2, 4, 30])
def test_strong_site_or_group_effects_are_not_repeats(cluster_count, region_count):
    rows = np.arange(64)
    series = simulate_series((rows, 0.2), (rows % cluster_count, 1), region_count=region_count)
    assert resolve_groups(Cohort(series), None) is None


def test_site_column_explains_small_clusters():
    sites = np.arange(60) // 5
    series = simulate_series((sites, 0.5))
    assert resolve_groups(Cohort(series, participants=pd.DataFrame({"site": sites})), None) is None
    with pytest.raises(InputError, match="far more similar"):
        resolve_groups(Cohort(series), None)


def test_real_repeats_are_detected_and_real_single_scans_are_not(shared_data):
    series = [np.load(path) for path in sorted((shared_data / "eyes" / "series").glob("*.npy"))]
    with pytest.raises(InputError, match="far more similar"):
        resolve_groups(Cohort(series), None)
    assert resolve_groups(Cohort(series[:47]), None) is None
    twin_cohort = Cohort(networks=np.load(shared_data / "hcp" / "networks.npy"))
    assert resolve_groups(twin_cohort, None) is None
