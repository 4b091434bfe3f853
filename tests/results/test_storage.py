"""Saving and loading results."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest

from connectra import Cohort, InputError, load_result
from connectra.results import migrations
from connectra.results.schema.auxiliary import InspectionOptions, NoFindings
from connectra.results.storage import SavedModel, read_model
from connectra.workflows.result import InspectionResult, build_result


@pytest.fixture
def result():
    series = np.random.default_rng(0).normal(size=(4, 40, 3))
    series[3] = series[0]
    return build_result(
        InspectionResult,
        Cohort(series, regions=["=A1", "\x1b[2J", "n/a"]),
        InspectionOptions(motion=np.str_("mean_fd")),
        {"edges": pd.DataFrame({"region_a": ["=A1", "n/a"], "t": [1 / 3, np.nan]})},
        findings=NoFindings(),
        notes=["A note."],
        timings={"fit": np.float32(0.5)},
        arrays={"details/ids": {"ids": np.array(["a", "é"], object), "x": np.eye(2)}},
        model=SavedModel({"kind": "connreg"}, {"coef": np.arange(6.0).reshape(2, 3).T}),
    )


@pytest.fixture
def directory(result, tmp_path):
    result.save(tmp_path)
    return tmp_path


def update_run_file(directory, **fields):
    path = directory / "run.json"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def test_loaded_result_equals_saved_result(result, directory):
    actual = load_result(directory)
    assert type(actual) is InspectionResult
    assert list(actual.tables) == ["edges", "exclusions", "atlas"]
    for name, table in result.tables.items():
        pd.testing.assert_frame_equal(getattr(actual, name), table, check_exact=True)
    assert actual.exclusions["name"].tolist() == ["4"]
    np.testing.assert_equal(actual.arrays, {"details/ids": {"ids": ["a", "é"], "x": np.eye(2)}})
    np.testing.assert_equal(actual.model.tensors, result.model.tensors)
    assert actual.model.config == read_model(directory / "model").config == {"kind": "connreg"}
    assert actual.run == result.run


def test_typed_attributes_match_run_file(directory):
    actual = load_result(directory)
    assert actual.options == InspectionOptions(motion="mean_fd")
    assert (actual.cohort.subjects, actual.cohort.lengths) == (3, (40, 40, 40))
    assert actual.record.timings == {"fit": 0.5}
    assert actual.record.versions["numpy"] == np.__version__
    assert actual.notes[-1] == actual.summary()[-1] == "A note."


def test_resaving_writes_identical_files(directory, tmp_path_factory):
    copy = tmp_path_factory.mktemp("copy")
    load_result(directory).save(copy)
    for name in ("run.json", "edges.tsv", "atlas.tsv", "model/model.safetensors"):
        assert (copy / name).read_bytes() == (directory / name).read_bytes()


def test_tables_are_attributes(result):
    assert "edges" in dir(result)
    assert pickle.loads(pickle.dumps(result)).edges.shape == (2, 2)
    with pytest.raises(AttributeError, match="The tables are: edges, exclusions, atlas"):
        _ = result.edgs


@pytest.mark.parametrize("fraction", [None, 0, 0.6])
@pytest.mark.parametrize(
    "name",
    ["run.json", "edges.tsv", "details/ids.npz", "model/model.json", "model/model.safetensors"],
)
def test_error_names_missing_or_truncated_file(directory, name, fraction):
    path = directory / name
    content = path.read_bytes()
    path.unlink()
    if fraction is not None:
        path.write_bytes(content[: int(fraction * len(content))])
    with pytest.raises(InputError, match=f"{path.name}|contains no model"):
        load_result(directory)


@pytest.mark.parametrize("fields", [{"options": {"motion": [1]}}, {"notes": 3}, {"kind": "other"}])
def test_run_file_that_violates_schema_is_rejected(directory, fields):
    update_run_file(directory, **fields)
    with pytest.raises(InputError, match=r"run\.json is missing, corrupt or edited"):
        load_result(directory)


def test_pickled_arrays_are_not_loaded(directory):
    np.savez(directory / "details/ids.npz", ids=np.array([{}], object))
    with pytest.raises(InputError, match=r"ids\.npz"):
        load_result(directory)


def test_newer_format_requires_upgrade(directory):
    update_run_file(directory, format_version=migrations.FORMAT_VERSION + 1)
    with pytest.raises(InputError, match="Upgrade"):
        load_result(directory)


def test_older_format_is_migrated(directory, monkeypatch):
    version = migrations.FORMAT_VERSION
    update_run_file(directory, format_version=version - 1, options={"old_name": "fd"})

    def rename_option(stored):
        stored.run["options"] = {"motion": stored.run["options"]["old_name"]}

    def clear_options(stored):  # applies only to a still older format
        stored.run["options"] = {}

    registered = [(version - 2, clear_options), (version - 1, rename_option)]
    monkeypatch.setattr(migrations, "RESULT_MIGRATIONS", registered)
    actual = load_result(directory)
    assert (actual.options.motion, actual.record.format_version) == ("fd", version)
