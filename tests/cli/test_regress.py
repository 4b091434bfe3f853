import numpy as np
import pandas as pd
import pytest

from connectra import from_fisher
from connectra.cli import run_command


@pytest.fixture
def study(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    age = rng.uniform(20, 70, 60)
    participants = {"participant_id": range(60), "age": age, "months": 12 * age, "scanner": "trio"}
    participants |= {"sex": ["f", "m"] * 30, "site": ["a", "b", "c"] * 20}
    pd.DataFrame(participants).to_csv("participants.csv", index=False)
    pd.DataFrame(participants)[:50].to_csv("fewer.csv", index=False)
    connectomes = from_fisher(rng.normal(0.1, 0.05, (60, 10)) + np.outer(age, np.eye(10)[2]) / 200)
    np.save("networks.npy", connectomes)
    connectomes[7, 0, 1] = 0.9
    np.save("asymmetric.npy", connectomes)
    return tmp_path


def run_regress(*options, data="networks.npy", table="participants.csv", test="age"):
    quick = ["--flips", "199", "--permutations", "0", "--bootstraps", "10"]
    return run_command(
        ["regress", data, "--participants", table, "--test", test, "-o", "out", *quick, *options]
    )


def test_command_prints_findings_and_writes_tables(study, capsys):
    assert run_regress("--reference", "sex=m", test="age + sex") == 0
    printed = capsys.readouterr().out
    assert "associated with age" in printed
    assert "report.html" in printed
    edges = pd.read_csv("out/edges.tsv", sep="\t")
    assert edges["term"].unique().tolist() == ["age", "sex[T.f]"]
    assert edges["t"].idxmax() == 2
    assert "\tn/a\t" in (study / "out" / "covariates.tsv").read_text()


INVALID_INPUTS = [
    ([], {"data": "absent.npy"}, "absent.npy"),
    ([], {"table": "absent.csv"}, "absent.csv"),
    ([], {"table": "fewer.csv"}, "50"),
    ([], {"data": "asymmetric.npy"}, "symmetric"),
    ([], {"test": "agee"}, "agee"),
    ([], {"test": "age + months"}, "collinear"),
    ([], {"test": "scanner"}, "constant"),
    ([], {"test": "bs(age, df=55)"}, "support"),
    (["--groups", "site"], {}, "3 groups"),
    (["--method", "ridge"], {}, "ridge"),
    (["--refit"], {}, "--refit"),
    (["--fdr", "5"], {}, "--fdr"),
    (["--reference", "sex"], {}, "COLUMN=LEVEL"),
    (["--bootstraps", "-1"], {}, "--bootstraps"),
    (["--flips", "9"], {}, "--flips is 9, so no p-value can be below 0.1"),
    (
        ["--flips", str(10**12)],
        {"data": "absent.npy"},
        "--flips must be from 0 to 10,000,000, got 1,000,000,000,000",
    ),
]


@pytest.mark.usefixtures("skip_figure_rendering")
def test_invalid_input_gives_one_message_and_keeps_earlier_results(study, capsys):
    def read_output_files():
        return {path: path.read_bytes() for path in (study / "out").rglob("*") if path.is_file()}

    assert run_regress() == 0
    before = read_output_files()
    for options, changes, cause in INVALID_INPUTS:
        capsys.readouterr()
        assert run_regress("--overwrite", *options, **changes) == 2, cause
        (message,) = capsys.readouterr().err.splitlines()
        assert cause in message
        assert read_output_files() == before
