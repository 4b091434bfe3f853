"""Checks that reject a regression before any long computation."""

import numpy as np

from connectra._utils.arrays import MIN_MAPPED_BYTES, is_large, release_pages
from connectra._utils.memory import require_memory
from connectra._utils.parallel import THREAD_BUDGET
from connectra._utils.validation import check_choice
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.shrinkage import MIN_EIGENVALUE, find_smallest_eigenvalue
from connectra.connreg.solvers.base import Solver
from connectra.data.cohort import Cohort
from connectra.exceptions import InputError
from connectra.inference.clusters import CLUSTER_STATISTICS
from connectra.options import RegressionOptions
from connectra.workflows.regression.edge_names import get_edge_regions
from connectra.workflows.regression.families import Family
from connectra.workflows.regression.sample import Sample
from connectra.workflows.regression.seeds import select_tested_edges

MIN_RESAMPLES = 19  # the smallest p-value is 1 / (resamples + 1)
_CLUSTER_THRESHOLD_RANGE = (0.5, 20)
# Rounding to three decimals changes the eigenvalues of a few hundred regions by this much.
_MIN_STABLE_EIGENVALUE = 0.01


def check_p_resolution(name: str, count: int) -> None:
    """Raise `InputError` if `count` resamples of the parameter `name` cannot give p = 0.05."""
    if 0 < count < MIN_RESAMPLES:
        raise InputError(
            f"`{name}` is {count}, so no p-value can be below {1 / (count + 1):.2g}. "
            f"Specify {MIN_RESAMPLES} or more, or 0 to skip that test.",
            name,
        )


def resolve_cluster_threshold(cluster: str | None, threshold: float | None) -> float | None:
    """Return `threshold` or the default of `cluster`. Raise `InputError` if either is invalid."""
    if cluster is None:
        if threshold is not None:
            message = "`cluster_threshold` has no effect without `cluster`. Set it to nbs or tfce."
            raise InputError(message, "cluster_threshold", "cluster")
        return None
    if cluster not in CLUSTER_STATISTICS:
        raise InputError(f"`cluster` must be nbs or tfce, not {cluster!r}.", "cluster")
    if threshold is None:
        return CLUSTER_STATISTICS[cluster].default_threshold
    low, high = _CLUSTER_THRESHOLD_RANGE
    if not low <= threshold <= high:
        raise InputError(
            f"`cluster_threshold` is {threshold:g}, but must be a t statistic from {low} to "
            f"{high}, not a p-value.",
            "cluster_threshold",
        )
    return float(threshold)


def check_memory(
    sample: Sample,
    families: list[Family],
    solver: Solver,
    options: RegressionOptions,
    worker_count: int,
) -> None:
    """Raise `InputError` if the memory is too small for the tested columns and concurrent fits."""
    scan_count, region_count = len(sample.cohort), len(sample.cohort.regions)
    edge_set = select_tested_edges(sample.cohort, options.seed_regions)
    edge_count = len(edge_set)
    column_count = sum(len(family.columns) for family in families)
    # Two working copies of the edges and the tables; then the flips' statistics. The other copies
    # are in memory only if they are too small to be mapped.
    shape = scan_count, edge_set.total_count
    copy_bytes = (4 if is_large(shape) else 8) * scan_count * edge_set.total_count
    copy_count = 2 if copy_bytes >= MIN_MAPPED_BYTES else 5 + (options.measure == "partial")
    data_bytes = copy_count * copy_bytes + 400 * edge_count * column_count
    flip_bytes = (
        8 * options.flips * ((6 + region_count) * column_count + 20 * len(sample.design.terms))
    )
    worker_bytes = solver.estimate_memory(scan_count, edge_count)
    if options.cluster:  # the float32 scores of a batch of up to 1,024 flips
        worker_bytes = max(worker_bytes, 4 * min(options.flips, 1024) * edge_count)
    alternative = "use `method=slope`, " if solver.is_joint else ""
    require_memory(
        data_bytes + flip_bytes + worker_count * worker_bytes,
        f"A regression on {scan_count:,} scans of {region_count:,} regions",
        f"Lower `jobs` or `flips`, {alternative}or use a coarser atlas.",
        *("jobs", "flips", "method"),
    )


def check_measure(cohort: Cohort, measure: str) -> list[str]:
    """Raise `InputError` if `cohort` cannot give `measure`. Return a note if it is unstable."""
    check_choice("measure", measure, ("correlation", "partial"))
    if measure == "correlation":
        return []
    intensity = cohort.shrinkage
    bound = (_MIN_STABLE_EIGENVALUE - intensity) / (1 - intensity)
    unshrunk, index = find_smallest_eigenvalue(cohort.matrices, bound, jobs=THREAD_BUDGET.get())
    if index is None:
        return []
    smallest = intensity + (1 - intensity) * unshrunk
    message = (
        f"The connectome of {cohort.ids[index]} is nearly singular: its smallest eigenvalue is "
        f"{smallest:.2g} at a shrinkage of {intensity:.3g}, so its partial correlations are"
    )
    if smallest < MIN_EIGENVALUE / 2:
        raise InputError(
            f"{message} undefined. Set a larger `shrinkage`, such as 0.1.", "shrinkage"
        )
    return [
        f"{message} sensitive to noise and rounding. Time series with the default estimator, or "
        "Cohort(shrinkage=0.1) in Python, give more stable ones."
    ]


def check_edges_vary(edges: np.ndarray, regions: list[str], edge_set: EdgeSet) -> None:
    """Raise `InputError` if a column of `edges`, those of `edge_set`, is constant."""
    first, second = get_edge_regions(regions, edge_set.indices[np.ptp(edges, axis=0) < 1e-12])
    release_pages(edges)
    if len(first):
        raise InputError(
            f"The edge between {first[0]} and {second[0]} is constant across scans. "
            "Check that the matrices were not masked."
        )
