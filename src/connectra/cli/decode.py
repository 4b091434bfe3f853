"""The `connectra decode` command."""

from msgspec import structs

from connectra.cli import options
from connectra.cli.session import (
    SUPERVISED_TABLES,
    open_output_directory,
    read_atlas_cohorts,
    save_and_print_result,
)
from connectra.options import Execution, Jobs, Scheduler, SupervisedOptions


def decode(
    *,
    data: options.Data,
    participants: options.Participants,
    output: options.Output,
    settings: SupervisedOptions,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Predict a continuous trait from connectomes, and test which regions vary with it."""
    with open_output_directory(output, overwrite, *SUPERVISED_TABLES) as directory:
        cohorts = read_atlas_cohorts(data, participants, loader_options, jobs)
        from connectra.workflows.supervised import decoding

        execution = Execution(
            jobs=jobs, scheduler=scheduler, checkpoints=directory.checkpoints, progress=True
        )
        result = decoding.decode(cohorts, **structs.asdict(settings), **structs.asdict(execution))
        save_and_print_result(result, directory)
