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


def _record_earlier_methods(run: dict[str, Any]) -> dict[str, Any]:
    """Record the methods of version 2 that the summary and the methods paragraph describe."""
    kind, findings = run["kind"], run["findings"]
    if kind == "regress":
        findings["estimated"] = "after"
    elif kind in ("classify", "decode"):
        findings["resampling"] = "permutations"
        if findings.get("scored_site_column") or findings.get("length_bin_count", 1) > 1:
            findings["error_reference"] = "block means"
    elif (scoring := findings.get("scoring")) and (
        scoring["site_column"] or scoring["length_bin_count"] > 1
    ):
        scoring["error_reference"] = "block means"
    return run


# MIGRATIONS[v] converts the contents of run.json from format version v to v + 1.
MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {
    1: _rename_sparse_delta_r,
    2: _record_earlier_methods,
}


def migrate_run(run: dict[str, Any]) -> dict[str, Any]:
    """Convert the contents of a run.json to the current format version."""
    for version in range(run["format_version"], FORMAT_VERSION):
        run = MIGRATIONS[version](run) | {"format_version": version + 1}
    return run
