import pandas as pd
import pytest

from connectra import load_result
from connectra.cli import run_command
from connectra.workflows.demo import AGE_REGIONS, COUPLED_REGIONS


@pytest.mark.xdist_group("demo")
def test_demo_finds_planted_effects_and_saved_model_predicts(demo_run, tmp_path, capsys):
    demo, output = demo_run.directory, demo_run.output
    regression, classification = (load_result(demo / name) for name in ("regress", "classify"))
    assert regression.covariates.query("p < 0.05").term.tolist() == ["diagnosis", "age"]
    significant = regression.edges.query("p_fwer < 0.05")
    assert {*significant.region_a, *significant.region_b} >= {*COUPLED_REGIONS, *AGE_REGIONS}
    assert set(classification.regions.query("p_fwer <= 0.05").region) == set(COUPLED_REGIONS)
    differing = classification.graph_edges.query("p_fwer < 0.01")
    assert {*differing.source, *differing.target} == set(COUPLED_REGIONS)
    assert f"AUC of {classification.scores.auc[0]:.3f}" in output
    assert "sex: not significant" in output
    assert (demo / "classify" / "report.html").is_file()

    table = str(demo / "participants.tsv")
    assert (
        run_command(
            ["predict", str(demo / "regress"), "--participants", table, "-o", str(tmp_path / "p")]
        )
        == 0
    )
    assert len(pd.read_csv(tmp_path / "p" / "predictions.tsv", sep="\t")) == 120 * 190

    assert run_command(["demo", "-o", str(demo)]) == 2
    assert "--overwrite" in capsys.readouterr().err


def test_demo_never_replaces_user_table(tmp_path, capsys):
    (tmp_path / "participants.tsv").write_text("mine")
    assert run_command(["demo", "-o", str(tmp_path), "--overwrite"]) == 2
    assert "participants.tsv" in capsys.readouterr().err
    assert [file.read_text() for file in tmp_path.iterdir()] == ["mine"]
