"""Every difference between the stored formats. Loading applies them, so readers know one format.

A migration edits its argument in place. It is registered under the newest format that may need it.
A result that an earlier release loaded and saved again has that release's format number, but not
what that format added. A migration that adds something therefore tests for its absence.
"""

from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import pandas as pd

from connectra.exceptions import InputError
from connectra.results.json_files import FORMAT_VERSION, RUN_FILE, read_versioned
from connectra.results.schema.contrasts import ContrastSpec
from connectra.results.schema.families import list_correlation_families

_FORMAT_1_REGIONAL_MODEL = (
    "The weights of each region were solved by ridge regression on the tangent map, matrix "
    "logarithm and correlations of each scan and, for time series, its lag-1 covariances. The "
    "graph was the softmax of those features scaled by the size of their weights; only the layers "
    "above it were trained by gradient descent."
)


class StoredResult(NamedTuple):
    """The contents of run.json, and the tables by name."""

    run: dict[str, Any]
    tables: dict[str, pd.DataFrame]


class StoredModel(NamedTuple):
    """The contents of model.json, and the directory that contains it."""

    config: dict[str, Any]
    directory: Path


def _rename_sparse_delta_r(result: StoredResult) -> None:
    """Rename `delta_r` of a format 1 regression, which is the sparse model's prediction."""
    if result.run["kind"] == "regress":
        edges = result.tables["edges"]
        result.tables["edges"] = edges.rename(columns={"delta_r": "delta_r_sparse"})


def _record_earlier_methods(result: StoredResult) -> None:
    """Record the methods of format 2 that the summary and the methods paragraph describe."""
    kind, findings = result.run["kind"], result.run["findings"]
    if kind == "regress":
        findings["estimated"] = "after"
    elif kind in ("classify", "decode"):
        findings |= _describe_earlier_prediction(result.run["options"], findings)
        if findings.get("scored_site_column") or findings.get("length_bin_count", 1) > 1:
            findings["error_reference"] = "block means"
    elif (scoring := findings.get("scoring")) and (
        scoring["site_column"] or scoring["length_bin_count"] > 1
    ):
        scoring["error_reference"] = "block means"


def _describe_earlier_prediction(
    options: dict[str, Any], findings: dict[str, Any]
) -> dict[str, Any]:
    """Return the sentences on the tests of formats 1 and 2, and on the model of format 1."""
    level = "with the family-wise error rate held at 0.05"
    if findings.get("views"):
        scans = "the training scans" if options.get("holdout") else "all scans"
        return {
            "earlier_tests": f"Regions and connections were tested in the views of {scans}, not in "
            "the trained weights: a region by the covariance of the target with its prediction "
            "from the other scans, and a connection by its partial correlation with the target. "
            f"The target was permuted among comparable scans, {level} over views and regions, or "
            "views and connections (Westfall and Young, 1993)."
        }
    model = [_FORMAT_1_REGIONAL_MODEL] if options["architecture"] == "regional" else []
    if count := options["max_epochs"]:
        model.append(f"Training ran for at most {count:,} epoch{'s' * (count > 1)}.")
    return {
        "earlier_model": model,
        "earlier_tests": "Held-out learned graphs, as log weights relative to each region's "
        "median, were compared between the classes by permuting labels within folds, given any "
        f"confounds and scan length, {level} (Westfall and Young, 1993).",
    }


def _add_atlases_and_target(model: StoredModel) -> None:
    """Nest the two classes and the one atlas that a format 1 classifier has at the top level."""
    config = model.config
    if config.get("kind") == "braingnn" and "atlases" not in config:
        config["atlases"] = [{key: config.get(key) for key in ("regions", "atlas")}]
        classes = [config.get("negative"), config.get("positive")]
        config["target"] = {"kind": "binary", "classes": classes}


def _add_exclusion_codes(result: StoredResult) -> None:
    """Add the column `code`, which the exclusions of format 1 lack."""
    table = result.tables.get("exclusions")
    if table is not None and "code" not in table:
        table.insert(2, "code", pd.Series("unspecified", table.index, dtype=str))


def _add_effects(result: StoredResult) -> None:
    """Describe a format 1 regression, which tested no response and stored contrasts as text."""
    findings = result.run["findings"]
    if result.run["kind"] != "regress" or findings.get("effects"):
        return
    findings["effects"] = list(_infer_effects(findings["terms"], findings["contrasts"]))
    findings |= {
        "families": [],
        "is_motion_checked": False,
        "refits_keep_blocks": False,
    }
    result.run["notes"].append(
        "An earlier version saved this result, without tests of mean connectivity, functional "
        "networks, regions or single correlations. Run regress again to see where an effect lies."
    )


def _infer_effects(terms: dict[str, list[str]], texts: dict[str, str]) -> Iterator[dict[str, Any]]:
    for term, columns in terms.items():
        # Only the columns of a curve share the text of their contrast.
        is_curve = len({texts[column] for column in columns}) < len(columns)
        contrast = {"kind": "curve" if is_curve else "slope", "variable": "", "low": "", "high": ""}
        for column in columns[:1] if is_curve else columns:
            name = term if is_curve else column
            yield {"name": name, "term": term, "column": column, "contrast": contrast}


def _describe_interactions(result: StoredResult) -> None:
    """Describe a product of factors, which format 2 stored as a slope of its design column."""
    findings = result.run["findings"]
    if result.run["kind"] != "regress":
        return
    contrasts = {effect["column"]: effect["contrast"] for effect in findings["effects"]}
    for effect in findings["effects"]:
        first, *others = parts = [contrasts.get(name, {}) for name in effect["column"].split(":")]
        is_product = others and all(part.get("kind") == "levels" for part in parts)
        if is_product and effect["contrast"]["kind"] == "slope":
            spec = msgspec.convert(first | {"by": others}, ContrastSpec)
            effect["contrast"] = msgspec.to_builtins(spec)
            findings["contrasts"][effect["column"]] = spec.format_text()


def _add_families(result: StoredResult) -> None:
    """Describe the tables of a regression whose only response was the correlations."""
    if result.run["kind"] == "regress":
        families = list_correlation_families(result.run["options"].get("cluster"))
        result.run["findings"].setdefault("families", msgspec.to_builtins(families))


def _add_shrinkage(model: StoredModel) -> None:
    """Copy the shrinkage of a regression's model from run.json, its only location in format 2."""
    if model.config.get("kind") != "connreg" or "shrinkage" in model.config:
        return
    run_path = model.directory.resolve().parent / RUN_FILE
    if not run_path.is_file():
        raise InputError(
            "The model does not record its `shrinkage`, which earlier versions stored only in "
            "run.json. Specify the whole output directory of regress, or fit the model again."
        )
    model.config["shrinkage"] = read_versioned(run_path)["cohort"]["shrinkage"]


RESULT_MIGRATIONS: list[tuple[int, Callable[[StoredResult], None]]] = [
    (1, _rename_sparse_delta_r),
    (2, _record_earlier_methods),
    (3, _add_exclusion_codes),
    (3, _add_effects),
    (3, _describe_interactions),
    (3, _add_families),
]
MODEL_MIGRATIONS: list[tuple[int, Callable[[StoredModel], None]]] = [
    (2, _add_shrinkage),
    (3, _add_atlases_and_target),
]


def migrate_result(result: StoredResult) -> None:
    """Convert `result` to the current format."""
    for newest_version, migrate in RESULT_MIGRATIONS:
        if result.run["format_version"] <= newest_version:
            migrate(result)
    result.run["format_version"] = FORMAT_VERSION


def migrate_model(model: StoredModel) -> None:
    """Convert `model` to the current format, and remove its format version."""
    version = model.config.pop("format_version")
    for newest_version, migrate in MODEL_MIGRATIONS:
        if version <= newest_version:
            migrate(model)
