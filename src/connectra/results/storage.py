"""The contents of a result (run record, tables, arrays and model) and their files."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from hashlib import sha256
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar
from zipfile import BadZipFile

import msgspec
import numpy as np
import pandas as pd
import safetensors.numpy

from connectra.exceptions import InputError
from connectra.results.json_files import FORMAT_VERSION, RUN_FILE, read_versioned, write_json
from connectra.results.migrations import StoredModel, StoredResult, migrate_model, migrate_result
from connectra.results.output_directory import OutputDirectory
from connectra.results.schema.record import CohortSummary, RunRecord
from connectra.results.tsv import read_table, write_table

OptionsT = TypeVar("OptionsT")
FindingsT = TypeVar("FindingsT")
ResultT = TypeVar("ResultT", bound="Result[Any, Any]")


@dataclass
class SavedModel:
    """A fitted model as plain data: `config` is JSON and `tensors` are numeric arrays."""

    config: dict[str, Any]
    tensors: dict[str, np.ndarray]

    def write(self, directory: Path) -> None:
        """Create `directory` and write model.json and model.safetensors into it."""
        directory.mkdir()
        tensors = {name: np.asarray(array, order="C") for name, array in self.tensors.items()}
        data = safetensors.numpy.save(tensors)
        (directory / "model.safetensors").write_bytes(data)
        header = {"format_version": FORMAT_VERSION, "sha256": sha256(data).hexdigest()}
        write_json(header | self.config, directory / "model.json")


@dataclass(repr=False, eq=False)
class Result(Generic[OptionsT, FindingsT]):
    """The stored contents of an analysis. Each kind of analysis has a subclass.

    Attributes
    ----------
    run : dict
        The contents of run.json. `record`, `options`, `findings`, `cohort` and `notes` are typed,
        read-only views of it.
    tables : dict of str to DataFrame
        Each is saved as NAME.tsv, and is also the attribute NAME.
    arrays : dict of str to dict of str to ndarray
        Each group is saved as NAME.npz.
    model : SavedModel or None
        The fitted model, which `predict` applies.
    """

    kind: ClassVar[str]
    options_type: ClassVar[type]
    findings_type: ClassVar[type]

    run: dict[str, Any]
    tables: dict[str, pd.DataFrame] = field(default_factory=dict)
    arrays: dict[str, dict[str, np.ndarray]] = field(default_factory=dict)
    model: SavedModel | None = None

    @property
    def record(self) -> RunRecord:
        """The versions, checksums, timings and command line of the run."""
        return msgspec.convert(self.run, RunRecord)

    @property
    def options(self) -> OptionsT:
        """The arguments that determined the result."""
        return msgspec.convert(self.run["options"], self.options_type, strict=False)

    @property
    def findings(self) -> FindingsT:
        """What the analysis determined, apart from its tables."""
        return msgspec.convert(self.run["findings"], self.findings_type)

    @property
    def cohort(self) -> CohortSummary:
        """The cohort that was analysed. Raises AttributeError if the analysis read none."""
        if (cohort := self.record.cohort) is None:
            raise AttributeError("cohort")
        return cohort

    @property
    def notes(self) -> list[str]:
        """Sentences on how the inputs were read and analysed."""
        return self.record.notes

    if TYPE_CHECKING:  # A type checker accepts only the tables that are declared.
        atlas: pd.DataFrame = field(init=False)
        exclusions: pd.DataFrame = field(init=False)
    else:

        def __getattr__(self, name: str) -> pd.DataFrame:
            tables = self.__dict__.get("tables", {})
            if name not in tables:
                raise AttributeError(f"No attribute '{name}'. The tables are: {', '.join(tables)}.")
            return tables[name]

    def __dir__(self) -> list[str]:
        return [*super().__dir__(), *filter(str.isidentifier, self.tables)]

    def __repr__(self) -> str:
        return f"<{self.kind} result with tables {', '.join(self.tables)}>"

    def validate(self) -> None:
        """Raise msgspec.ValidationError if `run` does not match the schema of this kind."""
        _ = self.record, self.options, self.findings

    def write(self, directory: OutputDirectory) -> None:
        """Atomically replace the results in `directory` with this one, without a report."""

        def prepare_path(name: str) -> Path:
            (directory.staging / name).parent.mkdir(parents=True, exist_ok=True)
            return directory.staging / name

        schemas = {
            name: write_table(table, prepare_path(f"{name}.tsv"))
            for name, table in self.tables.items()
        }
        for name, arrays in self.arrays.items():
            save = np.savez_compressed if name.startswith("details/") else np.savez
            storable = {key: _convert_objects_to_strings(array) for key, array in arrays.items()}
            save(prepare_path(f"{name}.npz"), allow_pickle=False, **storable)
        if self.model:
            self.model.write(directory.staging / "model")
        contents = {"tables": schemas, "arrays": list(self.arrays), "model": bool(self.model)}
        directory.publish(self.run | {"contents": contents})


def read_result(directory: Path, classes: Mapping[str, type[ResultT]]) -> ResultT:
    """Read the result in `directory` as an instance of `classes[kind]`."""
    if not (directory / RUN_FILE).is_file():
        raise InputError(
            f"{directory} contains no finished results: it has no {RUN_FILE}. Specify the output "
            "directory of an analysis, and if that was interrupted, run it again first."
        )
    run = read_versioned(directory / RUN_FILE)
    if "contents" not in run:
        raise InputError(f"{directory} contains no analysis. Specify the output directory of one.")
    with _report_corruption(directory / RUN_FILE):
        contents = run.pop("contents")
        del run["files"]
        result = classes[run["kind"]](run)
        for name, schema in contents["tables"].items():
            with _report_corruption(directory / f"{name}.tsv") as path:
                result.tables[name] = read_table(path, schema)
        for name in contents["arrays"]:
            with _report_corruption(directory / f"{name}.npz") as path, path.open("rb") as stream:
                result.arrays[name] = dict(np.load(stream, allow_pickle=False))
        migrate_result(StoredResult(run, result.tables))
        result.validate()
        result.model = read_model(directory) if contents["model"] else None
    return result


def read_model(path: Path | str) -> SavedModel:
    """Read a saved model, given an output directory or its `model` subdirectory."""
    path = Path(path)
    directory = path if (path / "model.json").is_file() else path / "model"
    if not (directory / "model.json").is_file():
        raise InputError(
            f"{path} contains no model. Specify the output directory of regress, classify or "
            "decode."
        )
    config = read_versioned(directory / "model.json")
    with _report_corruption(directory / "model.json"):
        migrate_model(StoredModel(config, directory))
    with _report_corruption(directory / "model.safetensors") as weights_path:
        data = weights_path.read_bytes()
        if sha256(data).hexdigest() != config.pop("sha256"):
            raise ValueError("The SHA-256 checksum does not match model.json.")
        return SavedModel(config, safetensors.numpy.load(data))


def _convert_objects_to_strings(values: np.ndarray) -> np.ndarray:
    """Convert an object array, such as names from pandas, which only pickle could store."""
    array = np.asarray(values)
    return array.astype(str) if array.dtype == object else array


@contextmanager
def _report_corruption(path: Path) -> Iterator[Path]:
    """Convert the errors of parsing `path` to an InputError that names it."""
    parse_errors = (ValueError, LookupError, TypeError, AttributeError, EOFError, BadZipFile)
    library_errors = (msgspec.ValidationError, safetensors.SafetensorError)
    try:
        yield path
    except InputError:
        raise
    except (*parse_errors, *library_errors, FileNotFoundError) as error:
        raise InputError(
            f"{path} is missing, corrupt or edited. Restore it, or run the analysis again."
        ) from error
