"""The `connectra extract` command."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from connectra.cli import options
from connectra.cli.session import open_output_directory, save_and_print_result
from connectra.extraction.settings import ExtractionSettings as Defaults
from connectra.options import Jobs, Scheduler

CLEANING_PANEL = "Cleaning (0 disables a step)"
EXCLUSION_PANEL = "Excluding scans (0 disables a limit)"


def _create_cleaning_option(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text, rich_help_panel=CLEANING_PANEL)


def _create_limit_option(metavar: str, help_text: str) -> Any:
    return Option(metavar=metavar, help=help_text, rich_help_panel=EXCLUSION_PANEL)


def extract(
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
    tr: Annotated[
        float | None,
        Option(metavar="SECONDS", help="Repetition time (default: the sidecar's or header's)."),
    ] = None,
    dummy_scans: Annotated[
        int | None,
        _create_cleaning_option("N", "First volumes to drop (default: those that fMRIPrep marks)."),
    ] = None,
    smoothing: Annotated[
        float, _create_cleaning_option("MM", "Full width at half maximum.")
    ] = Defaults.smoothing,
    high_pass: Annotated[
        float, _create_cleaning_option("HZ", "Lower edge of the band.")
    ] = Defaults.high_pass,
    low_pass: Annotated[
        float, _create_cleaning_option("HZ", "Upper edge of the band.")
    ] = Defaults.low_pass,
    confounds: Annotated[
        str,
        _create_cleaning_option("NAMES", "Columns to regress out, or none for denoised images."),
    ] = Defaults.confounds,
    censor: Annotated[
        float, _create_cleaning_option("MM", "Censor volumes beyond this framewise displacement.")
    ] = Defaults.censor,
    zscore: Annotated[
        bool, Option(help="Z-score each voxel before averaging.", rich_help_panel=CLEANING_PANEL)
    ] = Defaults.zscore,
    max_translation: Annotated[
        float, _create_limit_option("MM", "Along any axis.")
    ] = Defaults.max_translation,
    max_rotation: Annotated[
        float, _create_limit_option("DEGREES", "About any axis.")
    ] = Defaults.max_rotation,
    min_coverage: Annotated[
        float, _create_limit_option("FRACTION", "Of the atlas that must have a signal.")
    ] = Defaults.min_coverage,
    min_region_coverage: Annotated[
        float,
        _create_limit_option("FRACTION", "Of a region that must have a signal, or it is n/a."),
    ] = Defaults.min_region_coverage,
    assume_aligned: Annotated[
        bool,
        Option(
            "--assume-aligned",
            help="Accept images whose name or header gives another space than the atlas's.",
            rich_help_panel=EXCLUSION_PANEL,
        ),
    ] = False,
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
            tr=tr,
            dummy_scans=dummy_scans,
            smoothing=smoothing,
            high_pass=high_pass,
            low_pass=low_pass,
            confounds=confounds,
            censor=censor,
            zscore=zscore,
            max_translation=max_translation,
            max_rotation=max_rotation,
            min_coverage=min_coverage,
            min_region_coverage=min_region_coverage,
            assume_aligned=assume_aligned,
            jobs=jobs,
            scheduler=scheduler,
            progress=True,
        )
        save_and_print_result(result, directory)
