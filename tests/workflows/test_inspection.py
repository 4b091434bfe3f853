import numpy as np
import pandas as pd
import pytest
from scipy import stats

from connectra import Cohort, InputError
from connectra.cli import run_command
from connectra.workflows.inspection import inspect


@pytest.fixture
def study():
    """Return 40 motion-dependent series of unequal length; the fourth has permuted regions."""
    rng = np.random.default_rng(0)
    mixing, motion = rng.normal(size=(10, 10)), rng.uniform(0.05, 0.5, 40)
    series = [rng.normal(size=(200 + i, 10)) @ mixing for i in range(40)]
    series = [
        x + 5 * fd * rng.normal(size=(len(x), 1)) for x, fd in zip(series, motion, strict=True)
    ]
    series[3] = series[3][:, rng.permutation(10)]
    table = {"participant_id": [f"s{i:02}" for i in range(40)], "mean_fd": motion}
    table |= {"group": ["Patient", "patient ", "Patient", "control"] * 10}
    table |= {"iq": [-9999, *range(90, 129)], "age": ["old", *map(str, range(20, 59))]}
    return series, pd.DataFrame(table)


def test_similarity_and_artefact_statistics_match_scipy(study):
    cohort = Cohort(study[0], participants=study[1])
    result = inspect(cohort)
    edges = cohort.networks[:, *np.tril_indices(10, -1)]
    others = [np.delete(edges, i, axis=0).mean(axis=0) for i in range(40)]
    similarity = stats.pearsonr(edges, others, axis=1).statistic
    np.testing.assert_allclose(result.scans["similarity"], similarity)
    assert result.scans["participant_id"][result.scans["outlying"]].tolist() == ["s03"]
    artefacts = result.artefacts.set_index("measure")
    for name, values in {"mean_fd": study[1]["mean_fd"], "1 / length": 1 / cohort.lengths}.items():
        r, p = stats.pearsonr(edges.T, np.asarray(values)[None], axis=1)
        assert artefacts.loc[name, "median_abs_r"] == pytest.approx(np.median(np.abs(r)))
        assert artefacts.loc[name, "share_significant"] == (p < 0.05).mean()
    t = stats.t.ppf(0.75, 38)
    assert artefacts["chance_abs_r"].tolist() == pytest.approx([t / np.hypot(t, 38**0.5)] * 2)
    assert artefacts["share_significant"].iloc[0] > 0.5 > artefacts["share_significant"].iloc[1]


def test_column_types_match_the_design_parser(study):
    columns = inspect(Cohort(study[0], participants=study[1])).tables["columns"].set_index("column")
    assert columns.loc["group"].tolist() == ["levels", "control (10), Patient (30)", 0]
    assert columns.loc["iq"].tolist() == ["numbers", "90 to 128, median 109", 1]
    assert columns.loc["age", "type"] == "mixed"
    assert "s00 is 'old'" in columns.loc["age", "values"]


def test_motion_parameter_selects_the_column(study):
    cohort = Cohort(study[0], participants=study[1].rename(columns={"mean_fd": "displacement"}))
    assert "motion option" in inspect(cohort).summary()[-1]
    assert "head motion (displacement)" in " ".join(inspect(cohort, "displacement").summary())
    with pytest.raises(InputError, match="'group' is not numeric"):
        inspect(cohort, "group")


def test_repeated_scans_and_site_columns_are_reported(study):
    ids = [f"s{i // 2}_{'ab'[i % 2]}" for i in range(40)]
    table = pd.DataFrame({"participant_id": ids, "site": list("xy") * 20})
    summary = " ".join(inspect(Cohort(study[0], participants=table)).summary())
    assert "share a stem (s0_a and s0_b;" in summary
    assert "Site columns: site." in summary


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("scans", "regions"), [(1, 10), (2, 10), (12, 2)])
def test_minimal_cohorts_give_no_artefacts_or_warnings(study, scans, regions):
    result = inspect(Cohort(networks=[np.corrcoef(x.T[:regions]) for x in study[0][:scans]]))
    assert len(result.scans) == scans
    assert result.artefacts.empty


def test_command_prints_the_checks_and_writes_only_with_output(
    study, tmp_path, monkeypatch, capsys
):
    monkeypatch.chdir(tmp_path)
    series, table = study
    series[5][:, 2] = 0
    for id, scan in zip(table["participant_id"][:39], series, strict=False):
        np.save(f"{id}.npy", scan)
    table.to_csv("participants.csv", index=False)
    command = ["inspect", ".", "--participants", "participants.csv"]
    assert run_command(command) == 0
    assert len(list(tmp_path.iterdir())) == 40
    output = capsys.readouterr().out
    for expected in (
        "Read 38 scans of 10 regions",
        "read as time x regions",
        "control (9), Patient (29)",
        "s39: in the table, but has no scan",
        "s05: constant or missing in region 3",
        "200 to 238",
        "s03 (",
        "head motion (mean_fd)",
        "scan length",
    ):
        assert expected in output
    assert output.count("read as time x regions") == 1
    assert run_command([*command, "-o", "out"]) == 0
    assert len(pd.read_csv("out/scans.tsv", sep="\t")) == 38


def test_nearly_identical_series_are_named():
    series = np.random.default_rng(0).normal(size=(20, 60, 10))
    assert "nearly identical" not in " ".join(inspect(Cohort(series)).notes)
    series[11] = 100 + 5 * series[3] + 0.2 * series[11]
    assert "under two IDs: 4 = 12. " in " ".join(inspect(Cohort(series)).notes)
