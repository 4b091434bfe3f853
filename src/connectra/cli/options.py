"""Options that several commands share."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from msgspec import Struct
from typer import Argument, Option

from connectra._utils.option_structs import OptionSpec, expand_structs, get_option_spec
from connectra.cli.verbosity import Quiet, log_to_terminal
from connectra.options import RUNNING

_data = Argument(metavar="DATA", help="A directory, a quoted glob, or one stacked file.")
Data = Annotated[str, _data]
OptionalData = Annotated[str | None, _data]
_participants = Option(
    metavar="TABLE",
    help="One row per participant: text, XLSX, Parquet, R, SPSS or Stata. Repeatable.",
)
Participants = Annotated[list[Path], _participants]
OptionalParticipants = Annotated[list[Path] | None, _participants]
Output = Annotated[Path, Option("--output", "-o", metavar="DIR", help="Output directory.")]
Overwrite = Annotated[bool, OptionSpec("", "Replace finished results.", RUNNING)]
_build_option = functools.partial(OptionSpec, panel="Reading the data")
_QUIET = inspect.Parameter("quiet", inspect.Parameter.KEYWORD_ONLY, default=False, annotation=Quiet)
_HIDDEN_FIELDS = ("checkpoints", "progress")  # of `Execution`; every command sets them itself


class LoaderOptions(Struct, frozen=True, kw_only=True):
    """The keyword arguments of `load_cohort`. Each field becomes an option."""

    id: Annotated[str, _build_option("COLUMN", "The table's ID column.")] = "participant_id"
    sheet: Annotated[str | None, _build_option("NAME", "The worksheet of an XLSX table.")] = None
    where: Annotated[
        str | None, _build_option("EXPRESSION", 'Keep the matching rows, as in "age < 10".')
    ] = None
    keep_regions: Annotated[
        str | None,
        _build_option("EXPRESSION", "Keep the matching regions, as in \"network == 'Default'\"."),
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
    variable: Annotated[str | None, _build_option("NAME", "One of a file's arrays.")] = None
    orientation: Annotated[
        str | None, _build_option("NAME", "time-by-regions or regions-by-time (default: inferred).")
    ] = None
    edge_order: Annotated[
        str | None, _build_option("NAME", "lower-by-row or upper-by-row (default: inferred).")
    ] = None
    volumes: Annotated[str | None, _build_option("COLUMN", "Matrices' lengths, or none.")] = None
    min_volumes: Annotated[
        int | None, _build_option("N", "Exclude scans with fewer usable volumes (default: 30).")
    ] = None


def expand_options(command: Callable[..., None]) -> Callable[..., None]:
    """Expose the options of `command`, each field of its structs and --quiet to Typer."""
    expanded = expand_structs(command)

    @functools.wraps(command)
    def run_command(quiet: bool, **values: Any) -> None:
        with log_to_terminal(quiet):
            expanded(**values)

    run_command.__annotations__ = {}  # Typer would prefer them to those of the signature
    declared = [*inspect.signature(expanded).parameters.values(), _QUIET]
    parameters = [_convert_parameter(p) for p in declared if p.name not in _HIDDEN_FIELDS]
    run_command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    return run_command


def _convert_parameter(parameter: inspect.Parameter) -> inspect.Parameter:
    if (spec := get_option_spec(parameter)) is None:
        return parameter
    flag = parameter.name.replace("_", "-")
    option = Option(
        f"--{flag}/--no-{flag}" if parameter.default is True else f"--{flag}",
        metavar=spec.metavar or None,
        help=spec.help,
        rich_help_panel=spec.panel,
    )
    return parameter.replace(annotation=Annotated[parameter.annotation.__origin__, option])
