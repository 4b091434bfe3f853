"""The `connectra decode` command."""

import dataclasses
from typing import Annotated

from typer import Option

from connectra.cli import options, supervised_options
from connectra.cli.session import open_output_directory, read_atlas_cohorts, save_and_print_result


def decode(
    *,
    data: options.Data,
    participants: options.Participants,
    target: Annotated[str, Option(metavar="COLUMN", help="The numeric column to predict.")],
    output: options.Output,
    settings: supervised_options.SharedOptions,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Predict a continuous trait from connectomes, and test which regions vary with it."""
    with open_output_directory(output, overwrite, *supervised_options.TABLES) as directory:
        cohorts = read_atlas_cohorts(data, participants, loader_options, settings.jobs)
        from connectra.workflows.supervised import decoding

        result = decoding.decode(
            cohorts,
            target,
            **dataclasses.asdict(settings),
            checkpoints=directory.checkpoints,
            progress=True,
        )
        save_and_print_result(result, directory)
