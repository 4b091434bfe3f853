"""The `connectra regress` command."""

from functools import partial
from typing import Annotated

from typer import Option

from connectra.cli import options
from connectra.cli.session import open_output_directory, read_cohort, save_and_print_result
from connectra.exceptions import InputError

_inference = partial(Option, rich_help_panel="Inference")
_TABLE_NAMES = (
    *("covariates", "mean_connectivity", "network_pairs", "regions"),
    *("edges", "edge_pairs", "demographics"),
)


def regress(
    *,
    data: options.Data,
    participants: options.Participants,
    test: Annotated[
        str, Option(metavar="FORMULA", help='What to test, such as "age + diagnosis".')
    ],
    output: options.Output,
    adjust: options.Adjust = None,
    groups: options.Groups = None,
    reference: Annotated[
        list[str] | None,
        Option(metavar="COLUMN=LEVEL", help="A factor's reference level (default: its first)."),
    ] = None,
    harmonize: Annotated[
        str | None,
        Option(metavar="COLUMN", help="Equalise this column's sites by ComBat, and adjust for it."),
    ] = None,
    pairwise: Annotated[
        str | None, _inference(metavar="COLUMN", help="Compare all levels of this tested factor.")
    ] = None,
    cluster: Annotated[
        str | None, _inference(metavar="NAME", help="Also test clusters of edges: nbs or tfce.")
    ] = None,
    cluster_threshold: Annotated[
        float | None,
        _inference(metavar="T", help="The t that forms clusters (default: nbs 3.1, tfce 1.65)."),
    ] = None,
    method: Annotated[
        str, _inference(metavar="NAME", help="The sparse model: mssl, slope or lasso.")
    ] = "mssl",
    refit: Annotated[bool, _inference("--refit", help="Refit slope or lasso unpenalised.")] = False,
    flips: Annotated[int, _inference(metavar="N", help="Sign flips for the p-values.")] = 9999,
    permutations: Annotated[
        int, _inference(metavar="N", help="Refits for p_paper; 0 skips them.")
    ] = 250,
    bootstraps: Annotated[
        int, _inference(metavar="N", help="Refits for stability; 0 skips them.")
    ] = 200,
    fdr: Annotated[
        float, _inference(metavar="RATE", help="False discovery rate of the stable edges.")
    ] = 0.05,
    seed: options.Seed = 0,
    jobs: options.Jobs = None,
    scheduler: options.Scheduler = None,
    overwrite: options.Overwrite = False,
    loader_options: options.LoaderOptions,
) -> None:
    """Test which traits are associated with the connectome, and on which edges."""
    levels = dict(map(_parse_reference, reference or []))
    table_names = [*_TABLE_NAMES, "clusters"] if cluster else _TABLE_NAMES
    with open_output_directory(output, overwrite, *table_names) as directory:
        from connectra.workflows.regression import checks, workflow

        checks.check_resample_counts(flips, permutations, bootstraps)  # before the slow read
        checks.resolve_cluster_threshold(cluster, cluster_threshold)
        result = workflow.regress(
            read_cohort(data, participants, loader_options, jobs),
            test,
            adjust,
            groups=groups,
            reference=levels,
            pairwise=pairwise,
            cluster=cluster,
            cluster_threshold=cluster_threshold,
            harmonize=harmonize,
            method=method,
            refit=refit,
            permutations=permutations,
            bootstraps=bootstraps,
            flips=flips,
            fdr=fdr,
            seed=seed,
            jobs=jobs,
            scheduler=scheduler,
            checkpoints=directory.checkpoints,
            progress=True,
        )
        save_and_print_result(result, directory)


def _parse_reference(text: str) -> tuple[str, str]:
    column, _, level = (part.strip() for part in text.partition("="))
    if not column or not level:
        raise InputError(f"--reference is '{text}'. Write COLUMN=LEVEL, as in diagnosis=control.")
    return column, level
