"""Atomic replacement of the files in an output directory.

run.json is moved last and lists the other files, which distinguishes them from the user's own.
During the replacement, a journal lists both the old and the new files.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any

from connectra.exceptions import InputError
from connectra.results.json_files import FORMAT_VERSION, RUN_FILE, read_versioned, write_json

WORK_DIRECTORY = Path(".connectra")
STAGING_DIRECTORY = WORK_DIRECTORY / "staging"
JOURNAL_FILE = WORK_DIRECTORY / "journal.json"


def list_result_files(directory: Path) -> set[str]:
    """Return the relative paths of the files that an earlier run wrote inside `directory`."""
    manifests = filter(Path.exists, (directory / RUN_FILE, directory / JOURNAL_FILE))
    names = {name for manifest in manifests for name in read_versioned(manifest).get("files", [])}
    root = directory.resolve()
    return {name for name in names if (root / name).parent.resolve().is_relative_to(root)}


def check_path_conflicts(directory: Path, names: Iterable[str]) -> None:
    """Raise `InputError` if writing `names` in `directory` would replace a user's file."""
    for name in sorted(set(names) - list_result_files(directory)):
        parents = [directory / parent for parent in Path(name).parents]
        for path in (directory / name, *filter(Path.is_file, parents)):
            if os.path.lexists(path):
                raise InputError(
                    f"{path} was not written by connectra, and the results would replace it. "
                    "Move it, or choose another output directory."
                )


def publish_staged_files(directory: Path, run: dict[str, Any], retained: set[str]) -> None:
    """Replace the earlier results, except `retained`, with the staged files and write run.json."""
    staging = directory / STAGING_DIRECTORY
    staged_files = [file for file in staging.rglob("*") if file.is_file()]
    new_names = {file.relative_to(staging).as_posix() for file in staged_files}
    check_path_conflicts(directory, new_names)
    old_names = list_result_files(directory)
    version_header = {"format_version": FORMAT_VERSION}
    staged_journal = staging / JOURNAL_FILE.name
    write_json(version_header | run | {"files": sorted(new_names | retained)}, staging / RUN_FILE)
    write_json(version_header | {"files": sorted(old_names | new_names)}, staged_journal)
    # Some file systems report a full disk only on fsync, so sync while the old results are intact.
    for file in (*staged_files, staging / RUN_FILE, staged_journal):
        with file.open("ab") as stream:
            os.fsync(stream.fileno())
    staged_journal.replace(directory / JOURNAL_FILE)
    if not retained:
        (directory / RUN_FILE).unlink(missing_ok=True)
    for name in old_names - retained:
        _remove_file_and_empty_parents(directory, name)
    for name in (*new_names, RUN_FILE):
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (staging / name).replace(directory / name)
    (directory / JOURNAL_FILE).unlink()


def _remove_file_and_empty_parents(directory: Path, name: str) -> None:
    (directory / name).unlink(missing_ok=True)
    for parent in Path(name).parents[:-1]:
        with suppress(OSError):  # The directory is not empty.
            (directory / parent).rmdir()
