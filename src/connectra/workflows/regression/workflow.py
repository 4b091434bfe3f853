"""The `regress` analysis: which traits are associated with the connectome, and on which edges."""

import msgspec
from msgspec.structs import asdict, replace

from connectra._utils.option_structs import expose_options
from connectra._utils.parallel import Runner, allow_threads
from connectra.connreg.bootstrap import check_bootstrap_size
from connectra.connreg.model import create_solver
from connectra.connreg.problem import check_sample_size
from connectra.data.cohort import Cohort
from connectra.data.structure import resolve_levels
from connectra.exceptions import InputError
from connectra.graphs.measures import count_retained_edges
from connectra.graphs.settings import resolve_graph_options
from connectra.options import Execution, RegressionOptions
from connectra.workflows.regression import checks
from connectra.workflows.regression.analysis import RegressionRun
from connectra.workflows.regression.families import build_term_family
from connectra.workflows.regression.harmonization import select_harmonized_sample
from connectra.workflows.regression.pairwise import build_pairwise_family
from connectra.workflows.regression.sample import select_sample
from connectra.workflows.regression.structure import (
    find_persons,
    resolve_sample_structure,
    screen_unused_columns,
)
from connectra.workflows.result import RegressionResult


@expose_options("test", "adjust")
def regress(
    cohort: Cohort, *, options: RegressionOptions, execution: Execution
) -> RegressionResult:
    """Run Connectivity Regression of the cohort's connectomes on covariates.

    Parameters
    ----------
    cohort : Cohort
        The scans and their participants table.

    Returns
    -------
    RegressionResult
        With the tables `covariates` (one row per term), `mean_connectivity`, `network_pairs`,
        `regions`, `clusters` (with `cluster`), `edges` (one row per tested column and edge),
        `edge_pairs` (one row per pair of dependent edges) and `demographics`. With
        `graph_measures`, also `graph_measures` (the tests) and `scan_measures` (the values).
    """
    if not isinstance(cohort, Cohort):
        raise InputError(f"Expected a Cohort, got {type(cohort).__name__}. Use load_cohort.")
    if not isinstance(options.test, str) or not options.test.strip():
        raise InputError('`test` must be a formula, such as "age + diagnosis".', "test")
    if not 0 < options.fdr < 1:
        raise InputError(f"`fdr` must be between 0 and 1, got {options.fdr}.", "fdr")
    checks.check_p_resolution("flips", options.flips)
    arguments = cohort, options.test, options.adjust, options.reference
    options = replace(
        options,
        reference={name: str(level) for name, level in (options.reference or {}).items()},
        cluster_threshold=checks.resolve_cluster_threshold(
            options.cluster, options.cluster_threshold
        ),
        **resolve_graph_options(options.graph_measures, options.densities),
    )
    count_retained_edges(cohort.matrices.edges.shape[1], options.density_values)  # validates
    if options.harmonize is None:
        sample = select_sample(*arguments, options.groups)
    else:
        sample = select_harmonized_sample(*arguments, options.harmonize, options.groups)
    structure = resolve_sample_structure(sample, options)
    imbalances = screen_unused_columns(sample, structure, options)
    solver = create_solver(options.method, refit=options.refit, seed=options.seed)
    table, persons = sample.cohort.participants, find_persons(sample, options)
    families = [build_term_family(sample.design, table, persons)]
    if options.pairwise is not None:
        families.append(build_pairwise_family(sample.design, options.pairwise, table, persons))
    groups, notes = structure.groups, list(structure.notes)
    levels = resolve_levels(sample.cohort, options.groups, groups)
    check_sample_size(*sample.matrix.shape)
    if options.bootstraps:
        check_bootstrap_size(len(sample.matrix), sample.matrix.shape[1], groups)
    with Runner(**asdict(execution)) as runner, allow_threads(execution.jobs):
        local_fit_count = 1 if execution.scheduler else runner.workers
        checks.check_memory(sample, families, solver, options, local_fit_count)
        notes += checks.check_measure(sample.cohort, options.measure)
        run = RegressionRun(
            sample, families, groups, options, solver, runner, levels, persons, notes=notes
        )
        result = run.compute_result(execution.jobs)
    result.run["findings"]["imbalances"] += msgspec.to_builtins(imbalances)
    return result
