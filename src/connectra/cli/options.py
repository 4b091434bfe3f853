"""Options that several commands share."""

import dataclasses
import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

_data = Argument(metavar="DATA", help="A directory, a quoted glob, or one stacked file.")
Data = Annotated[str, _data]
OptionalData = Annotated[str | None, _data]
_participants = Option(
    metavar="TABLE", help="One row per participant: TSV, CSV or XLSX. Repeatable."
)
Participants = Annotated[list[Path], _participants]
OptionalParticipants = Annotated[list[Path] | None, _participants]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Output directory.")]
Adjust = Annotated[
    str | None, Option(metavar="FORMULA", help='Terms to adjust for, such as "site + motion".')
]
Groups = Annotated[
    str | None,
    Option(metavar="COLUMN", help="Groups of dependent scans (a person, a family), or none."),
]

RUNNING = "Running"  # title of the help panel
_execution = functools.partial(Option, rich_help_panel=RUNNING)
Overwrite = Annotated[bool, _execution("--overwrite", help="Replace finished results.")]
Seed = Annotated[int, _execution(metavar="N", help="Random seed.", min=0)]
Jobs = Annotated[int | None, _execution(metavar="N", help="Number of cores (default: all).")]
Scheduler = Annotated[str | None, _execution(metavar="ADDRESS", help="Run on this Dask scheduler.")]
Device = Annotated[str | None, _execution(metavar="NAME", help="cpu or cuda (default: cpu).")]


def _build_option(metavar: str, text: str) -> Any:
    return Option(metavar=metavar, help=text, rich_help_panel="Reading the data")


@dataclasses.dataclass
class LoaderOptions:
    """The keyword arguments of `load_cohort`. Each field becomes an option."""

    id: Annotated[str, _build_option("COLUMN", "The table's ID column.")] = "participant_id"
    sheet: Annotated[str | None, _build_option("NAME", "The worksheet of an XLSX table.")] = None
    where: Annotated[
        str | None, _build_option("EXPRESSION", 'Keep the matching rows, as in "age < 10".')
    ] = None
    kind: Annotated[
        str | None,
        _build_option("NAME", "series, correlation, fisher-z or covariance (default: inferred)."),
    ] = None
    regions: Annotated[
        str | None, _build_option("FILE", "A label table, a label image or an atlas name.")
    ] = None
    estimator: Annotated[
        str, _build_option("NAME", "Connectome estimator: shrinkage or pearson.")
    ] = "shrinkage"
    atlas: Annotated[str | None, _build_option("NAME", "Select an atlas.")] = None
    task: Annotated[str | None, _build_option("NAME", "Select a task; a,b joins two.")] = None
    session: Annotated[str | None, _build_option("NAME", "Select a session (default: all).")] = None
    denoising: Annotated[
        str | None, _build_option("NAME", "Select a desc-, feature- or reg- variant.")
    ] = None
    select: Annotated[
        list[str] | None, _build_option("ENTITY=VALUE", "Select by any entity: space=fsLR.")
    ] = None
    variable: Annotated[str | None, _build_option("NAME", "The array of a .mat or .npz.")] = None
    orientation: Annotated[
        str | None, _build_option("NAME", "time-by-regions or regions-by-time (default: inferred).")
    ] = None
    volumes: Annotated[str | None, _build_option("COLUMN", "Matrices' lengths, or none.")] = None
    min_volumes: Annotated[
        int | None, _build_option("N", "Exclude scans with fewer usable volumes (default: 30).")
    ] = None


def expand_option_groups(command: Callable[..., None]) -> Callable[..., None]:
    """Expose each dataclass parameter of `command` to Typer as one option per field."""
    groups: dict[str, Any] = {}
    parameters: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if isinstance(group := parameter.annotation, type) and dataclasses.is_dataclass(group):
            groups[name] = group
            parameters += inspect.signature(group).parameters.values()
        else:
            parameters.append(parameter)

    @functools.wraps(command)
    def run_command(**values: Any) -> None:
        for name, group in groups.items():
            values[name] = group(**{f.name: values.pop(f.name) for f in dataclasses.fields(group)})
        command(**values)

    keywords = [item.replace(kind=item.KEYWORD_ONLY) for item in parameters]
    run_command.__signature__ = inspect.Signature(keywords)  # type: ignore[attr-defined]
    return run_command
