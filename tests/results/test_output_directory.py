import errno
import itertools
import json
import os
import shutil
from contextlib import suppress
from pathlib import Path

import filelock
import pytest

from connectra import InputError
from connectra.results.output_directory import OutputDirectory

OLD = {"a.tsv": "old a", "figures/old.svg": "old figure"}
NEW = {"a.tsv": "new a", "b.tsv": "new b", "model/model.json": "new model"}


def stage_files(directory, files):
    for name, text in files.items():
        (directory.staging / name).parent.mkdir(exist_ok=True)
        (directory.staging / name).write_text(text)


def publish_files(path, files, kind="regress", **options):
    with OutputDirectory(path, **options) as directory:
        stage_files(directory, files)
        directory.publish({"kind": kind})


def read_contents(path):
    files = {file.relative_to(path).as_posix(): file for file in path.rglob("*") if file.is_file()}
    hidden = ("run.json", ".connectra")
    return {name: file.read_text() for name, file in files.items() if not name.startswith(hidden)}


def test_results_are_replaced_only_with_overwrite(tmp_path):
    publish_files(tmp_path, OLD)
    with pytest.raises(InputError, match="`overwrite`"):
        publish_files(tmp_path, NEW)
    assert read_contents(tmp_path) == OLD
    publish_files(tmp_path, NEW, overwrite=True)
    assert read_contents(tmp_path) == NEW
    assert sorted(os.listdir(tmp_path)) == ["a.tsv", "b.tsv", "model", "run.json"]  # noqa: PTH208


def test_overwrite_keeps_user_files(tmp_path):
    publish_files(tmp_path, OLD)
    user_files = {"notes.txt": "user_files", "figures/user_files.svg": "user_files"}
    for name, text in user_files.items():
        (tmp_path / name).write_text(text)
    publish_files(tmp_path, NEW, overwrite=True)
    assert read_contents(tmp_path) == NEW | user_files


@pytest.mark.parametrize("name", ["b.tsv", "model"])
@pytest.mark.parametrize("expected", [(), list(NEW)])
def test_conflicting_user_file_is_rejected(tmp_path, name, expected):
    publish_files(tmp_path, OLD)
    (tmp_path / name).write_text("user_files")
    with pytest.raises(InputError, match=f"{name} was not written by connectra"):
        publish_files(tmp_path, NEW, overwrite=True, expected=expected)
    assert read_contents(tmp_path) == OLD | {name: "user_files"}


def test_foreign_run_json_is_kept(tmp_path):
    (tmp_path / "run.json").write_text('{"files": ["data.csv"]}')
    with pytest.raises(InputError, match="not written by connectra"):
        publish_files(tmp_path, NEW, overwrite=True)
    assert [file.name for file in tmp_path.iterdir()] == ["run.json"]


def test_overwrite_deletes_nothing_outside_the_directory(tmp_path):
    out = tmp_path / "out"
    publish_files(out, OLD)
    (out / "figures").rename(tmp_path / "paper")
    (out / "figures").symlink_to(tmp_path / "paper")
    (tmp_path / "data.csv").write_text("user_files")
    run = json.loads((out / "run.json").read_text())
    run["files"] += ["../data.csv", str(tmp_path / "data.csv")]
    (out / "run.json").write_text(json.dumps(run))
    publish_files(out, NEW, overwrite=True)
    assert (tmp_path / "data.csv").exists()
    assert (tmp_path / "paper/old.svg").exists()


@pytest.mark.parametrize("path", ["out/a.tsv", "out/../out/a.tsv"])
def test_result_used_as_input_is_not_replaced(tmp_path, monkeypatch, path):
    monkeypatch.chdir(tmp_path)
    publish_files("out", OLD)
    with pytest.raises(InputError, match=r"a\.tsv is an input of this run"):
        publish_files("out", NEW, overwrite=True, invocation=["regress", path, "out"])
    assert read_contents(tmp_path / "out") == OLD


@pytest.mark.parametrize(
    ("earlier", "later"), [("extract", "regress"), ("demo", "classify"), ("classify", "predict")]
)
def test_data_and_models_are_not_replaced_by_their_consumers(tmp_path, earlier, later):
    publish_files(tmp_path, NEW, earlier)
    with pytest.raises(InputError, match=f"connectra {earlier}"):
        OutputDirectory(tmp_path, overwrite=True, invocation=[later]).__enter__()
    with pytest.raises(InputError, match=f"connectra {earlier}"):
        publish_files(tmp_path, OLD, later, overwrite=True)
    assert read_contents(tmp_path) == NEW
    publish_files(tmp_path, OLD, earlier, overwrite=True)
    assert read_contents(tmp_path) == OLD


def test_concurrent_run_is_rejected(tmp_path):
    with OutputDirectory(tmp_path) as directory:
        stage_files(directory, OLD)
        with pytest.raises(InputError, match="Another run is writing"):
            publish_files(tmp_path, NEW, overwrite=True)
        directory.publish({"kind": "regress"})
    assert read_contents(tmp_path) == OLD


def test_failed_run_removes_new_directory_and_file_path_is_rejected(tmp_path):
    with pytest.raises(InputError, match="typo"), OutputDirectory(tmp_path / "out"):
        raise InputError("typo")
    assert not (tmp_path / "out").exists()
    (tmp_path / "out").write_text("user_files")
    with pytest.raises(InputError, match="is a file"):
        publish_files(tmp_path / "out", NEW)


def interrupt_after_publishing(path):
    with suppress(KeyboardInterrupt), OutputDirectory(path, invocation=["regress"]) as directory:
        stage_files(directory, OLD)
        directory.publish({"kind": "regress"})
        raise KeyboardInterrupt


def test_interrupted_run_completed_by_report_requires_overwrite(tmp_path):
    interrupt_after_publishing(tmp_path)
    with OutputDirectory(tmp_path, overwrite=True) as directory:
        stage_files(directory, {"report.html": "report"})
        directory.extend()
    with pytest.raises(InputError, match="`overwrite`"):
        publish_files(tmp_path, NEW, invocation=["regress"])
    assert read_contents(tmp_path) == OLD | {"report.html": "report"}
    assert not (tmp_path / ".connectra").exists()


def test_lock_file_exists_until_the_lock_is_released(tmp_path, monkeypatch):
    existed_at_release, release = [], filelock.FileLock.release

    def record_release(lock, force=False):
        if lock.is_locked:
            existed_at_release.append(Path(lock.lock_file).exists())
        release(lock, force)

    monkeypatch.setattr(filelock.FileLock, "release", record_release)
    publish_files(tmp_path, NEW)
    assert existed_at_release == [True]
    assert not (tmp_path / ".connectra").exists()


def test_interrupted_run_resumes_only_with_same_invocation(tmp_path):
    interrupt_after_publishing(tmp_path)
    for invocation in (["regress", "--seed", "1"], []):
        with pytest.raises(InputError, match="`overwrite`"):
            publish_files(tmp_path, NEW, invocation=invocation)
    publish_files(tmp_path, NEW, invocation=["regress"])
    with pytest.raises(InputError, match="`overwrite`"):
        publish_files(tmp_path, OLD, invocation=["regress"])


def test_publication_is_atomic_under_failure_at_every_step(tmp_path, monkeypatch):
    """Fail each file operation in turn. A copy made at that moment simulates a killed process."""
    steps = [(Path, "replace"), (Path, "unlink"), (Path, "write_text"), (os, "fsync")]
    for failing_step in itertools.count():
        failed, killed = tmp_path / f"failed{failing_step}", tmp_path / f"killed{failing_step}"
        publish_files(failed, OLD)
        count = itertools.count()

        def inject_failure(
            step, failing_step=failing_step, count=count, failed=failed, killed=killed
        ):
            def run_step(*args, **kwargs):
                if next(count) == failing_step:
                    shutil.copytree(failed, killed)
                    raise OSError(errno.ENOSPC, "No space left on device")
                return step(*args, **kwargs)

            return run_step

        try:
            with (
                OutputDirectory(failed, overwrite=True) as directory,
                monkeypatch.context() as patch,
            ):
                for owner, name in steps:
                    patch.setattr(owner, name, inject_failure(getattr(owner, name)))
                stage_files(directory, NEW)
                directory.publish({"kind": "regress"})
            break
        except OSError:
            pass
        for path in (failed, killed):
            complete = (path / "run.json").exists()
            if complete:
                assert read_contents(path) in (OLD, NEW)
                assert json.loads((path / "run.json").read_text())["files"] == sorted(
                    read_contents(path)
                )
            publish_files(path, {"c.tsv": "c"}, overwrite=complete)
            assert read_contents(path) == {"c.tsv": "c"}
    assert failing_step > 15
