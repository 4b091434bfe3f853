"""Behaviour common to all commands: help, errors, logging and read-only installations."""

import os
import pickle
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import connectra
from connectra import InputError, load_result
from connectra.cli import app, run_command
from connectra.cli.errors import format_error

NUMERICAL_LIBRARIES = {
    "numpy",
    "pandas",
    "scipy",
    "numba",
    "torch",
    "matplotlib",
    "nibabel",
    "distributed",
}


def run_python(*arguments, **options):
    return subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)


def test_help_imports_no_numerical_library():
    output = run_python("-X", "importtime", "-m", "connectra", "--help", check=True)
    imported = {line.rpartition("|")[2].strip() for line in output.stderr.splitlines()}
    assert "typer" in imported
    assert not NUMERICAL_LIBRARIES & imported
    assert "regress" in output.stdout


@pytest.mark.parametrize("name", [command.callback.__name__ for command in app.registered_commands])
def test_subcommand_prints_help(capsys, name):
    assert run_command([name, "--help"]) == 0
    assert f"connectra {name}" in capsys.readouterr().out


def test_version(capsys):
    assert run_command(["--version"]) == 0
    assert capsys.readouterr().out == f"connectra {connectra.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["regres"], "regres"),
        (["regress", "data", "--test", "age", "-o", "out"], "--participants"),
        (["extract", "a.nii", "--atlas", "b.nii", "-o", "out", "--jobs", "many"], "many"),
        (["extract", "a.nii", "--atlas", "\x1b[2J[b].nii", "-o", "out"], "\\x1b[2J[b].nii"),
        (["extract", "a.nii", "--atlas", "b.nii", "-o", "file/out"], "file/out"),
    ],
)
def test_invalid_input_exits_2_with_one_line(tmp_path, monkeypatch, capsys, arguments, message):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    assert run_command(arguments) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert line.startswith("Error: ")
    assert message in line
    assert line.isprintable()
    assert [file.name for file in tmp_path.iterdir()] == ["file"]


@pytest.fixture
def regress(tmp_path, monkeypatch):
    """Return a command whose level and region names look like formulas, markup and escapes."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("connectra.reporting.write_report", lambda result, directory: None)
    rng, rows = np.random.default_rng(0), ["participant_id\tgroup\tage"]
    Path("series").mkdir()
    for number in range(30):
        series = rng.normal(size=(60 + number % 7, 3))
        series[:, 0] += number % 2 * series[:, 1]
        np.save(f"series/s{number}.npy", series)
        level = ["=1+1", "[red]\x1b[2Jx"][number % 2]
        rows.append(f"s{number}\t{level}\t{rng.uniform(20, 60):.1f}")
    Path("participants.tsv").write_text("\n".join([*rows, "@absent\t=1+1\t30"]))
    Path("names.txt").write_text("=SUM(A1)\n\x1b[31mred\n-[/b]\n")
    return [
        *["regress", "series", "--participants", "participants.tsv", "--regions", "names.txt"],
        *["--test", "group", "--permutations=0", "--bootstraps=0", "--flips=199", "-o", "out"],
    ]


def test_names_stay_text_in_terminal_and_tables(regress, capsys):
    assert run_command(regress) == 0
    output = capsys.readouterr().out
    assert "\x1b" not in output
    assert "[red]\\x1b[2Jx" in output
    for table in Path("out").glob("*.tsv"):
        for cell in table.read_text().replace("\n", "\t").split("\t"):
            assert cell.isprintable()
            assert not cell.startswith(("=", "@", "+", "-["))
    result = load_result("out")
    assert result.atlas["region"].tolist() == ["=SUM(A1)", "\x1b[31mred", "-[/b]"]
    assert result.run["command"] == ["connectra", *regress]
    assert result.run["notes"]
    assert all(output.count(note) == 1 for note in result.run["notes"])


def test_quiet_prints_only_errors(regress, capsys):
    assert run_command([*regress, "--quiet"]) == 0
    assert tuple(capsys.readouterr()) == ("", "")
    assert len(load_result("out").edges) == 3
    assert run_command([*regress, "--quiet"]) == 2
    assert "Set --overwrite to replace them" in capsys.readouterr().err


def test_format_error_rewrites_only_the_listed_parameters():
    error = InputError("Set `min_volumes`, or `groups=none`, for `age`.", "min_volumes", "groups")
    assert format_error(error, []) == "Set --min-volumes, or --groups none, for `age`."
    assert pickle.loads(pickle.dumps(error)).parameters == ("min_volumes", "groups")


def test_overwrite_never_deletes_an_input(regress, capsys):
    assert run_command([*regress[:-1], "."]) == 0
    input_files = {
        file: file.read_bytes() for file in (*Path("series").iterdir(), Path("participants.tsv"))
    }
    assert run_command([*regress[:-1], ".", "--overwrite"]) == 0
    assert {file: file.read_bytes() for file in input_files} == input_files
    assert run_command([*regress[:-1], ".", "--overwrite", "--regions=atlas.tsv"]) == 2
    assert (
        run_command(
            ["predict", "model", "--participants", "participants.tsv", "-o", ".", "--overwrite"]
        )
        == 2
    )
    first, second = capsys.readouterr().err.splitlines()
    assert "atlas.tsv is an input" in first
    assert "contains the model" in second
    assert load_result(".").kind == "regress"


KERNEL = """
import logging
from connectra._utils.compilation import compile_helper, compile_kernel

@compile_helper
def double_value(x):
    return 2 * x

@compile_kernel
def compute_answer(x):
    return double_value(x)

logging.basicConfig(format="%(message)s")
logging.getLogger("connectra").setLevel("INFO")
print(compute_answer(21))
"""


def test_read_only_installation_caches_kernels_or_logs_why_not(tmp_path):
    package = tmp_path / "connectra"
    source = Path(connectra.__file__).parent
    shutil.copytree(source, package, ignore=shutil.ignore_patterns("__pycache__"))
    (package / "connreg/compute_answer.py").write_text(KERNEL)
    # A regular file at the cache directory's path blocks even root, which ignores permissions.
    blocked = package / "connreg/__pycache__"
    blocked.touch()

    def capture_log(home):
        environment = {"HOME": str(home), "XDG_CACHE_HOME": str(home), "NUMBA_CACHE_DIR": ""}
        process = run_python(
            "-c",
            "import connectra.connreg.compute_answer",
            cwd=tmp_path,
            env=os.environ | environment,
        )
        assert process.stdout == "42\n"
        return process.stderr.splitlines()

    assert capture_log(tmp_path) == ["Compiling numerical code: a few seconds, on first use only."]
    assert capture_log(tmp_path) == []
    (line,) = capture_log(blocked)
    assert "NUMBA_CACHE_DIR" in line
