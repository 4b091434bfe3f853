"""The `connectra regress` command."""

from typing import Annotated

from typer import Option

from connectra.cli import options, session
from connectra.exceptions import InputError
from connectra.graphs.settings import resolve_graph_options
from connectra.options import Execution, RegressionOptions

_TABLE_NAMES = (
    *("covariates", "mean_connectivity", "network_pairs", "regions"),
    *("edges", "edge_pairs", "demographics"),
)


def regress(
    *,
    data: options.Data,
    participants: options.Participants,
    output: options.Output,
    settings: RegressionOptions,
    reference: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LEVEL", help="A factor's reference level (default: its first)."),
    ] = None,
    execution: Execution,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Test which traits are associated with the connectome, and on which edges."""
    levels = dict(map(_parse_reference, reference or []))
    table_names = [*_TABLE_NAMES, "clusters"] if settings.cluster else _TABLE_NAMES
    if resolve_graph_options(settings.graph_measures, settings.densities)["graph_measures"]:
        table_names = [*table_names, "graph_measures", "scan_measures"]
    with session.open_output_directory(output, overwrite, *table_names) as directory:
        from connectra.workflows.regression import checks, workflow

        checks.check_p_resolution("flips", settings.flips)  # before the slow read
        checks.resolve_cluster_threshold(settings.cluster, settings.cluster_threshold)
        cohort = session.read_cohort(data, participants, loader_options, execution.jobs)
        keywords = session.build_keywords(settings, execution, directory) | {"reference": levels}
        session.save_and_print_result(workflow.regress(cohort, **keywords), directory)


def _parse_reference(text: str) -> tuple[str, str]:
    column, _, level = (part.strip() for part in text.partition("="))
    if not column or not level:
        raise InputError(f"--reference is '{text}'. Write COLUMN=LEVEL, as in diagnosis=control.")
    return column, level
