"""The `connectra simulate` command."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option

from connectra.cli import options
from connectra.cli.session import (
    log_lines,
    open_output_directory,
    read_cohort,
    save_and_print_result,
)
from connectra.exceptions import InputError
from connectra.options import Jobs, Scheduler, Seed

if TYPE_CHECKING:
    import pandas as pd

_design = partial(Option, rich_help_panel="Design (commas list several values)")
_study = partial(Option, rich_help_panel="Study")


def simulate(
    *,
    output: options.Output,
    subjects: Annotated[str, _design(metavar="N,...", help="Participants per data set.")] = "250",
    rho: Annotated[
        str | None,
        _design(metavar="R,...", help="Correlation of neighbouring edges (default: 0.5)."),
    ] = None,
    dependence: Annotated[
        str | None,
        _design(metavar="DATA", help="A cohort whose correlations between edges replace --rho."),
    ] = None,
    sparsity: Annotated[
        str,
        _design(
            metavar="FRACTION,...", help="Fraction of edges affected, and of covariates per edge."
        ),
    ] = "0.3",
    signal: Annotated[
        str, _design(metavar="FACTOR,...", help="Multiplies the paper's effects.")
    ] = "1",
    draws: Annotated[int, _design(metavar="N", help="Samples per connectome.")] = 1000,
    method: Annotated[
        str, _study(metavar="NAME,...", help="The methods to compare.")
    ] = "mssl,slope,lasso",
    replicates: Annotated[int, _study(metavar="N", help="Data sets per setting.")] = 20,
    permutations: Annotated[
        int, _study(metavar="N", help="Refits for power and error; 0 skips them.")
    ] = 250,
    bootstraps: Annotated[
        int, _study(metavar="N", help="Refits for stability; 0 skips them.")
    ] = 200,
    flips: Annotated[
        int, _study(metavar="N", help="Sign flips of the partial test; 0 skips it.")
    ] = 999,
    seed: Seed = 0,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Compare mSSL, SLOPE and the lasso on the paper's simulated connectomes."""
    settings = {
        "subjects": _parse_values("subjects", subjects, int, "150,250"),
        "rho": None if rho is None else _parse_values("rho", rho, float, "0.2,0.9"),
        "sparsity": _parse_values("sparsity", sparsity, float, "0.1,0.3"),
        "signal": _parse_values("signal", signal, float, "0.5,1"),
        "method": _parse_values("method", method, str.strip, "mssl,slope"),
    }
    with open_output_directory(output, overwrite, "measures", "replicates") as directory:
        cohort = None if dependence is None else read_cohort(dependence, None, loader_options, jobs)
        from connectra.workflows import simulation

        result = simulation.simulation_study(
            **settings,
            dependence=cohort,
            draws=draws,
            replicates=replicates,
            permutations=permutations,
            bootstraps=bootstraps,
            flips=flips,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            checkpoints=directory.checkpoints,
            progress=True,
        )
        log_lines(_format_overview(result.measures))
        save_and_print_result(result, directory)


def _parse_values(name: str, text: str, parse: Callable[[str], Any], example: str) -> Any:
    try:
        return [parse(part) for part in text.split(",")]
    except ValueError:
        raise InputError(
            f"--{name} is '{text}'. Specify comma-separated values, as in {example}."
        ) from None


def _format_overview(measures: "pd.DataFrame") -> str:
    means = measures.filter(regex="(?<!_se)$").dropna(axis=1, how="all")
    return means.to_string(index=False, na_rep="n/a", float_format="{:.3g}".format)
