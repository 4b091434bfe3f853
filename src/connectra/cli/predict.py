"""The `connectra predict` command."""

from pathlib import Path
from typing import Annotated

from msgspec import structs
from typer import Argument, Option

from connectra.cli import options
from connectra.cli.session import open_output_directory, read_atlas_cohorts, save_and_print_result
from connectra.exceptions import InputError
from connectra.options import Device, Groups, Jobs


def predict(
    *,
    model: Annotated[
        Path, Argument(metavar="MODEL", help="The output of regress, classify or decode.")
    ],
    output: options.Output,
    data: options.OptionalData = None,
    participants: options.OptionalParticipants = None,
    target: Annotated[
        str | None, Option(metavar="COLUMN", help="The true values (default: as in training).")
    ] = None,
    groups: Groups = None,
    jobs: Jobs = None,
    device: Device = None,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Apply a saved model to new scans and score it, or predict connectomes from covariates."""
    from connectra.workflows import prediction

    saved_model = prediction.resolve_model(model)
    with open_output_directory(output, overwrite, "predictions") as directory:
        if saved_model.config["kind"] == "braingnn":
            if data is None:
                raise InputError(f"{model} predicts from scans. Pass them as DATA, after MODEL.")
            from connectra.workflows.supervised.saved_model import parse_model_config

            names = [str(atlas.name) for atlas in parse_model_config(saved_model)[0].atlases]
            if loader_options.atlas is None and len(names) > 1:
                loader_options = structs.replace(loader_options, atlas=",".join(names))
            new_data = read_atlas_cohorts(data, participants, loader_options, jobs)
        elif not participants or data is not None:
            raise InputError(
                f"{model} predicts connectomes from covariates. Pass --participants, and no DATA."
            )
        else:
            from connectra.design.expressions import evaluate_condition
            from connectra.io.table_merging import read_tables

            new_data = read_tables(participants, loader_options.id, loader_options.sheet)
            if loader_options.where is not None:
                new_data = new_data[evaluate_condition(loader_options.where, new_data)]
        save_and_print_result(
            prediction.predict(
                saved_model,
                new_data,
                target=target,
                groups=groups,
                id=loader_options.id,
                jobs=jobs,
                device=device,
            ),
            directory,
        )
