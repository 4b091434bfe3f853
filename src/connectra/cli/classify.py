"""The `connectra classify` command."""

import dataclasses
from typing import Annotated

from typer import Option

from connectra.cli import options, supervised_options
from connectra.cli.session import open_output_directory, read_atlas_cohorts, save_and_print_result


def classify(
    *,
    data: options.Data,
    participants: options.Participants,
    target: Annotated[str, Option(metavar="COLUMN", help="The column that holds the classes.")],
    output: options.Output,
    positive: Annotated[
        str | None, Option(metavar="VALUE", help="The positive one of two classes.")
    ] = None,
    negative: Annotated[
        str | None, Option(metavar="VALUE", help="The other class, if the column has more.")
    ] = None,
    settings: supervised_options.SharedOptions,
    train_per_class: Annotated[
        int | None,
        supervised_options.validation_option(
            metavar="N", help="Training scans per class in each fold."
        ),
    ] = None,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Classify scans by their connectomes, and test which regions differ."""
    with open_output_directory(output, overwrite, *supervised_options.TABLES) as directory:
        cohorts = read_atlas_cohorts(data, participants, loader_options, settings.jobs)
        from connectra.workflows.supervised import classification

        result = classification.classify(
            cohorts,
            target,
            positive,
            negative,
            train_per_class=train_per_class,
            **dataclasses.asdict(settings),
            checkpoints=directory.checkpoints,
            progress=True,
        )
        save_and_print_result(result, directory)
