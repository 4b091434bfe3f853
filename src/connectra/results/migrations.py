"""Upgrades of run.json from earlier format versions."""

from collections.abc import Callable
from typing import Any

from connectra.results.json_files import FORMAT_VERSION


def _rename_sparse_delta_r(run: dict[str, Any]) -> dict[str, Any]:
    """Rename `delta_r` of a version 1 regression, which is the sparse model's prediction."""
    if run["kind"] == "regress":
        for column in run["contents"]["tables"]["edges"]["columns"]:
            if column["name"] == "delta_r":
                column["name"] = "delta_r_sparse"
    return run


# MIGRATIONS[v] converts the contents of run.json from format version v to v + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _rename_sparse_delta_r}


def migrate_run(run: dict[str, Any]) -> dict[str, Any]:
    """Convert the contents of a run.json to the current format version."""
    for version in range(run["format_version"], FORMAT_VERSION):
        run = MIGRATIONS[version](run) | {"format_version": version + 1}
    return run
