"""The `regress` analysis: which traits are associated with the connectome, and on which edges."""

from collections.abc import Mapping
from pathlib import Path

import msgspec

from connectra._utils.parallel import Runner
from connectra.connreg.bootstrap import check_bootstrap_size
from connectra.connreg.model import create_solver
from connectra.connreg.problem import check_sample_size
from connectra.data.cohort import Cohort
from connectra.data.structure import SampleStructure
from connectra.exceptions import InputError
from connectra.results.schema.regression import RegressionOptions
from connectra.workflows.regression import checks
from connectra.workflows.regression.analysis import RegressionRun
from connectra.workflows.regression.families import build_pairwise_family, build_term_family
from connectra.workflows.regression.harmonization import select_harmonized_sample
from connectra.workflows.regression.sample import Sample, select_sample
from connectra.workflows.regression.structure import resolve_sample_structure, screen_unused_columns
from connectra.workflows.result import RegressionResult


def regress(
    cohort: Cohort,
    test: str,
    adjust: str | None = None,
    *,
    groups: str | None = None,
    reference: Mapping[str, object] | None = None,
    pairwise: str | None = None,
    cluster: str | None = None,
    cluster_threshold: float | None = None,
    harmonize: str | None = None,
    method: str = "mssl",
    refit: bool = False,
    permutations: int = 250,
    bootstraps: int = 200,
    flips: int = 9999,
    fdr: float = 0.05,
    seed: int = 0,
    jobs: int | None = None,
    scheduler: str | None = None,
    checkpoints: Path | str | None = None,
    progress: bool = False,
) -> RegressionResult:
    """Run Connectivity Regression of the cohort's connectomes on covariates.

    Parameters
    ----------
    cohort : Cohort
        The scans and their participants table.
    test : str
        Formula of the tested terms, such as ``"age + diagnosis"``.
    adjust : str, optional
        Formula of the terms that are adjusted for and not tested.
    groups : str, optional
        The column that labels dependent scans (default: the person). "none" disables grouping.
    reference : mapping, optional
        The reference level of each factor (default: the first in sorted order).
    pairwise : str, optional
        A tested factor whose levels are all compared with each other, as one further family.
    cluster : {"nbs", "tfce"}, optional
        Also test connected sets of edges, by the network-based statistic or by threshold-free
        cluster enhancement.
    cluster_threshold : float, optional
        The t that an edge must exceed to join a cluster (default: 3.1 for "nbs", and 1.65 for
        "tfce", where it is the lower limit of the integral).
    harmonize : str, optional
        The column of sites whose means and variances ComBat equalises. It is also adjusted for.
    method : {"mssl", "slope", "lasso"}
        The sparse model.
    refit : bool
        Whether SLOPE and the lasso replace the selected coefficients by least-squares estimates.
    permutations : int
        Permutation refits for `p_paper`; 0 skips them.
    bootstraps : int
        Bootstrap refits for `stability` and `stable`; 0 skips them.
    flips : int
        Sign flips for every p-value but `p_paper`, from 19 to 10,000,000; 0 skips them.
    fdr : float
        The false discovery rate of `stable`.
    seed : int
        Determines all resamples.
    jobs : int, optional
        Number of threads (default: one per core).
    scheduler : str, optional
        Address of a Dask scheduler that runs the resamples.
    checkpoints : path, optional
        Directory of finished resamples, from which an interrupted run resumes.
    progress : bool
        Whether to show progress bars.

    Returns
    -------
    RegressionResult
        With the tables `covariates` (one row per term), `mean_connectivity`, `network_pairs`,
        `regions`, `clusters` (with `cluster`), `edges` (one row per tested column and edge),
        `edge_pairs` (one row per pair of dependent edges) and `demographics`.
    """
    if not isinstance(cohort, Cohort):
        raise InputError(f"Expected a Cohort, got {type(cohort).__name__}. Use load_cohort.")
    if not isinstance(test, str) or not test.strip():
        raise InputError('`test` must be a formula, such as "age + diagnosis".', "test")
    if not 0 < fdr < 1:
        raise InputError(f"`fdr` must be between 0 and 1, got {fdr}.", "fdr")
    checks.check_resample_counts(flips, permutations, bootstraps)
    options = RegressionOptions(
        test=test,
        adjust=adjust,
        groups=groups,
        method=method,
        refit=refit,
        reference={name: str(level) for name, level in (reference or {}).items()},
        permutations=permutations,
        bootstraps=bootstraps,
        flips=flips,
        fdr=fdr,
        seed=seed,
        pairwise=pairwise,
        cluster=cluster,
        cluster_threshold=checks.resolve_cluster_threshold(cluster, cluster_threshold),
        harmonize=harmonize,
    )
    if harmonize is None:
        sample = select_sample(cohort, test, adjust, reference)
    else:
        sample = select_harmonized_sample(cohort, test, adjust, reference, harmonize)
    structure = resolve_sample_structure(sample, options)
    imbalances = screen_unused_columns(sample, structure, options)
    with Runner(jobs, scheduler, checkpoints, progress) as runner:
        run = _prepare_run(sample, structure, options, runner, 1 if scheduler else runner.workers)
        result = run.compute_result(jobs)
    result.run["findings"].setdefault("imbalances", []).extend(msgspec.to_builtins(imbalances))
    return result


def _prepare_run(
    sample: Sample,
    structure: SampleStructure,
    options: RegressionOptions,
    runner: Runner,
    local_fit_count: int,
) -> RegressionRun:
    """Resolve the comparisons, and reject an analysis that cannot finish."""
    cohort, design, matrix, _ = sample
    solver = create_solver(options.method, refit=options.refit, seed=options.seed)
    families = [build_term_family(design, cohort.participants)]
    if options.pairwise is not None:
        families.append(build_pairwise_family(design, options.pairwise))
    groups = structure.groups
    check_sample_size(*matrix.shape)
    if options.bootstraps:
        check_bootstrap_size(len(matrix), matrix.shape[1], groups)
    column_count = sum(len(family.columns) for family in families)
    checks.check_memory(sample, column_count, solver, options, local_fit_count)
    return RegressionRun(
        sample, families, groups, options, solver, runner, notes=[*structure.notes]
    )
