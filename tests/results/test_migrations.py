"""What loading adds to results and models of earlier formats."""

import shutil
from pathlib import Path

import pandas as pd
import pytest

from connectra import InputError, load_result
from connectra.results.migrations import StoredResult, migrate_result
from connectra.results.storage import read_model

STORED = Path(__file__).parents[1] / "stored"


@pytest.mark.parametrize("version", [1, 2, 3])  # a later release may have saved it again
@pytest.mark.parametrize(
    ("texts", "expected"),
    [
        (["at 9 minus at 1"] * 2, [("x", "x[1]", "curve")]),
        (["b minus a", "c minus a"], [("x[1]", "x[1]", "slope"), ("x[2]", "x[2]", "slope")]),
    ],
)
def test_columns_that_share_a_contrast_are_one_curve(version, texts, expected):
    columns = ["x[1]", "x[2]"]
    findings = {"terms": {"x": columns}, "contrasts": dict(zip(columns, texts, strict=True))}
    run = {"format_version": version, "kind": "regress", "findings": findings, "notes": []}
    run["options"] = {}
    migrate_result(StoredResult(run, {"edges": pd.DataFrame()}))
    actual = [(e["name"], e["column"], e["contrast"]["kind"]) for e in findings["effects"]]
    assert actual == expected


def test_exclusions_without_codes_are_counted_without_a_cause():
    result = load_result(STORED / "1" / "regress")
    result.tables["exclusions"] = pd.DataFrame(
        {"kind": "subject", "name": ["a", "b"], "reason": "age is missing"}
    )
    migrate_result(StoredResult(result.run, result.tables))
    assert result.exclusions["code"].tolist() == ["unspecified"] * 2
    assert result.summary()[-1].endswith("excluded 2 subjects.")
    assert sum("An earlier version" in note for note in result.notes) == 1


def test_earlier_model_takes_its_shrinkage_from_the_run_file(tmp_path):
    directory = STORED / "2" / "regress"
    assert read_model(directory).config["shrinkage"] == load_result(directory).cohort.shrinkage
    with pytest.raises(InputError, match="whole output directory"):
        read_model(shutil.copytree(directory / "model", tmp_path / "model"))


def test_product_of_factors_in_format_2_is_described_in_words():
    product = "arm[T.placebo]:visit[T.late]"
    specs = {
        "arm[T.placebo]": ("levels", "arm", "drug", "placebo"),
        "visit[T.late]": ("levels", "visit", "early", "late"),
        product: ("slope", product, 0.0, 1.0),
    }
    keys = ("kind", "variable", "low", "high")
    effects = [{"column": c, "contrast": dict(zip(keys, v, strict=True))} for c, v in specs.items()]
    findings = {"effects": effects, "contrasts": {}}
    run = {"format_version": 2, "kind": "regress", "findings": findings, "options": {}}
    migrate_result(StoredResult(run, {}))
    assert findings["contrasts"] == {product: "difference from drug to placebo: late minus early"}
