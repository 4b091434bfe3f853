"""Expansion of directories, globs and file lists into scan files."""

import glob
import os
import re
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import pandas as pd

from connectra.data.limits import check_scans
from connectra.exceptions import InputError
from connectra.io.discovery.file_names import ScanEntry, expand_hdf5_file, parse_file_path
from connectra.io.discovery.sidecars import list_result_files
from connectra.io.readers.formats import describe_supported_formats, get_format_suffix
from connectra.io.readers.r_objects import R_SUFFIXES

_IGNORED_DIRECTORY = re.compile(r"\..*|__MACOSX|sourcedata|code|logs?|figures|atlases|.*_\d+_INDIV")
_IGNORED_FILE = re.compile(
    r"[.~].*|_list_.*|ROI_(OrderKey|CenterOfMass)_.*|.*_(dseg|sessions|scans|outliers|motion)\.tsv|"
    r"(readme|licen[cs]e|changes|notes|participants|phenotyp|demographics|covariates).*|"
    r"(atlas|labels|regions|names|(region|roi)_(names|labels)|subject_?ids|subjects)\.\w+",
    re.IGNORECASE,
)

DataPaths = str | os.PathLike | Iterable[str | os.PathLike]


def find_scan_files(data: DataPaths, table_paths: Sequence[Path]) -> tuple[list[ScanEntry], Path]:
    """Return the scan files in `data`, except `table_paths`, and their common directory."""
    items = [data] if isinstance(data, str | os.PathLike | pd.DataFrame) else list(data)
    if not items or not all(isinstance(item, str | os.PathLike) for item in items):
        raise InputError(
            "load_cohort takes a directory, a glob or paths. Pass series or square matrices to "
            "Cohort, and save vectors of edges to a file."
        )
    all_paths = list(dict.fromkeys(path for item in items for path in _expand_path(item)))
    check_scans(len(all_paths), items[0])
    # A file that is named explicitly is kept, so that its reader reports the unsupported format.
    explicit_path = Path(items[0])
    paths = {path for path in all_paths if get_format_suffix(path.name) or path == explicit_path}
    # An R workspace may contain both the scans and the table.
    for table in () if paths == {explicit_path} and _is_r_file(explicit_path) else table_paths:
        paths -= {path for path in paths if path.name == table.name and path.samefile(table)}
    if not paths:
        hint = describe_supported_formats([path.name for path in all_paths])
        raise InputError(f"There are no series or matrices in {items[0]}. {hint}")
    parents = {path.parent for path in paths}
    root = Path(os.path.commonpath([parent.absolute() for parent in parents]))
    parts = {parent: parent.absolute().relative_to(root).parts for parent in parents}
    entries = [
        parse_file_path(path, parts[path.parent]) for path in sorted(paths, key=_get_sort_key)
    ]
    entries = [scan for entry in entries for scan in expand_hdf5_file(entry)]
    dpabi_entries = [entry for entry in entries if entry.pipeline == "dpabi"]
    if any("ses" in entry.entities for entry in dpabi_entries):
        for entry in dpabi_entries:  # Results, S2_Results, ...: the first session has no prefix
            entry.entities.setdefault("ses", "1")
    return entries, root


def _is_r_file(path: Path) -> bool:
    return path.suffix.lower() in R_SUFFIXES


def _expand_path(item: str | os.PathLike) -> Iterator[Path]:
    path = Path(item).expanduser()
    if os.path.lexists(path):
        yield from _walk_directory(path) if path.is_dir() else [path]
        return
    matches = [Path(match) for match in glob.glob(str(path), recursive=True)]  # noqa: PTH207
    if not matches:
        problem = "matches no file" if glob.has_magic(str(path)) else "does not exist"
        raise InputError(f"{item} {problem}. Check the path.")
    for match in matches:
        if match.is_dir():
            yield from _walk_directory(match)
        elif not _IGNORED_FILE.fullmatch(match.name):
            yield match


def _walk_directory(root: Path) -> Iterator[Path]:
    def raise_listing_error(error: OSError) -> None:
        raise InputError(f"Cannot list the directory {error.filename}: {error.strerror}.")

    visited = set()
    for parent, directories, files in os.walk(root, onerror=raise_listing_error, followlinks=True):
        if (real_path := os.path.realpath(parent)) in visited:
            directories.clear()
            continue
        visited.add(real_path)
        results = list_result_files(Path(parent)) if "run.json" in files else set()
        directories[:] = sorted(
            name for name in set(directories) - results if not _IGNORED_DIRECTORY.fullmatch(name)
        )
        yield from (Path(parent, n) for n in set(files) - results if not _IGNORED_FILE.fullmatch(n))


def _get_sort_key(path: Path) -> tuple[str, str]:
    """Return a natural sort key, by which run-2 precedes run-10."""
    return re.sub(r"\d+", lambda number: number[0].zfill(20), str(path)), str(path)
