"""The `connectra extract` command."""

from pathlib import Path
from typing import Annotated

from msgspec import structs
from typer import Argument, Option

from connectra.cli import options
from connectra.cli.session import open_output_directory, save_and_print_result
from connectra.options import ExtractionSettings, Jobs, Scheduler


def extract(
    *,
    bold: Annotated[
        list[str], Argument(metavar="BOLD...", help="4-D images, globs or an fMRIPrep directory.")
    ],
    atlas: Annotated[
        Path, Option(metavar="IMAGE", help="3-D labels, 4-D probabilities or an atlas name.")
    ],
    output: options.Output,
    regions: Annotated[
        str | None, Option(metavar="FILE", help="The regions' names: a file, or aal.")
    ] = None,
    settings: ExtractionSettings,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Extract region time series from normalised 4-D images."""
    with open_output_directory(output, overwrite, "quality") as directory:
        from connectra.workflows.extraction import stage_series

        result = stage_series(
            bold,
            atlas,
            directory,
            regions=regions,
            **structs.asdict(settings),
            jobs=jobs,
            scheduler=scheduler,
            progress=True,
        )
        save_and_print_result(result, directory)
