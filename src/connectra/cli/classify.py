"""The `connectra classify` command."""

from msgspec import structs

from connectra.cli import options
from connectra.cli.session import (
    SUPERVISED_TABLES,
    open_output_directory,
    read_atlas_cohorts,
    save_and_print_result,
)
from connectra.options import ClassificationOptions, Execution, Jobs, Scheduler


def classify(
    *,
    data: options.Data,
    participants: options.Participants,
    output: options.Output,
    settings: ClassificationOptions,
    jobs: Jobs = None,
    scheduler: Scheduler = None,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Classify scans by their connectomes, and test which regions differ."""
    with open_output_directory(output, overwrite, *SUPERVISED_TABLES) as directory:
        cohorts = read_atlas_cohorts(data, participants, loader_options, jobs)
        from connectra.workflows.supervised import classification

        execution = Execution(
            jobs=jobs, scheduler=scheduler, checkpoints=directory.checkpoints, progress=True
        )
        result = classification.classify(
            cohorts, **structs.asdict(settings), **structs.asdict(execution)
        )
        save_and_print_result(result, directory)
