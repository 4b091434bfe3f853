"""How well each level of inference locates an effect: python -m benchmarks.validity.location."""

import argparse
from functools import cache

import numpy as np

from benchmarks.cohorts import SHARED, load_hcp_matrices
from benchmarks.validity.calibration.datasets import Rng
from benchmarks.validity.calibration.regress import CLUSTER_THRESHOLDS
from benchmarks.validity.calibration.table import LEVEL, SEED
from connectra import Cohort, load_cohort, regress
from connectra._utils.parallel import Runner
from connectra._utils.random_streams import create_replicate_rng
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import (
    build_symmetric_matrix,
    compute_arctanh_edges,
    compute_shrunk_fisher_edges,
    count_regions,
    extract_lower_triangle,
)
from connectra.connectome.networks import encode_network_pairs
from connectra.connectome.shrinkage import Shrinkage
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.partial_test import run_partial_test
from connectra.inference.response_tests import (
    ResponseTests,
    run_response_tests,
)
from connectra.workflows.regression.responses.correlation import find_cohort_communities
from connectra.workflows.regression.sample import select_sample

FLIP_COUNT = 199
PLANTED_SIZE = 0.5  # standard deviations of each edge
PATTERNS = ("module", "module, mixed signs", "hub", "hub, mixed signs", "scattered")


def build_label(count: int, row_count: int) -> np.ndarray:
    return np.arange(row_count) < count


@cache
def load_cobre() -> Cohort:
    directory = SHARED / "cobre_series"
    where = "diagnosis in ['Control', 'Schizophrenia']"
    return load_cohort(directory / "series", directory / "participants.tsv", where=where)


def run_label_tests(
    z: np.ndarray, label: np.ndarray, **options
) -> tuple[ResponseTests, np.ndarray]:
    """Return the tests of `label`, and each edge's pair of communities."""
    codes = encode_network_pairs(find_cohort_communities(z, None))[1]
    contrasts = {Hypothesis((0,)): np.ones(1)}
    families = {"edges": None, "network_pairs": codes, "mean_connectivity": 0 * codes}
    options |= {"invert_link": np.tanh, "edge_set": EdgeSet(count_regions(z.shape[1]))}
    return run_response_tests(z, label[:, None], contrasts, families, **options), codes


def measure_single_pair(seed: int, index: int) -> dict[str, np.ndarray]:
    """Raise one correlation by 0.15 in 100 of 200 HCP subjects; return what each test flags."""
    rng = create_replicate_rng(seed, "single pair", index)
    matrices, label = rng.choice(load_hcp_matrices(), 200, False), build_label(100, 200) * 1.0
    edge = rng.choice(np.flatnonzero(extract_lower_triangle(matrices).max(axis=0) < 0.8))
    is_planted = np.arange(105) == edge
    matrices += 0.15 * label[:, None, None] * build_symmetric_matrix(is_planted)
    options = {"flips": FLIP_COUNT, "seed": index, "runner": Runner(1)}
    correlations = extract_lower_triangle(matrices)
    edges = compute_shrunk_fisher_edges(correlations, Shrinkage.fit(matrices).intensity, 1)
    p_values = {
        "r_p_fwer": run_label_tests(compute_arctanh_edges(correlations), label, **options)[0]
        .families["edges"]
        .p_fwer,
        "p_fwer": run_partial_test(edges, label[:, None], {"label": [0]}, **options).p_fwer,
    }
    return {
        f"{name}, {pair} pair": (p[0, mask] <= LEVEL).any()
        for name, p in p_values.items()
        for pair, mask in (("that", is_planted), ("another", ~is_planted))
    }


def draw_pattern(rng: Rng, pattern: str, communities: np.ndarray) -> np.ndarray:
    """Return the signs, (M,), of 45 edges: in a module of 10 regions, at a hub or anywhere."""
    rows, columns = np.tril_indices(len(communities), -1)
    is_candidate = np.ones(len(rows), bool)
    if pattern.startswith("module"):
        community = rng.choice(np.flatnonzero(np.bincount(communities) >= 10))
        members = rng.choice(np.flatnonzero(communities == community), 10, False)
        is_candidate = np.isin(rows, members) & np.isin(columns, members)
    elif pattern.startswith("hub"):
        hub = rng.integers(len(communities))
        is_candidate = (rows == hub) | (columns == hub)
    signs = np.zeros(len(rows))
    edges = rng.choice(np.flatnonzero(is_candidate), 45, False)
    signs[edges] = rng.choice([-1, 1], 45) if "mixed" in pattern else 1
    return signs


def measure_power(study: tuple[str, int], index: int) -> dict[str, np.ndarray]:
    """Plant a pattern in a random half of COBRE; return which levels flag a part of it."""
    pattern, seed = study
    rng, z = (
        create_replicate_rng(seed, pattern, index),
        compute_arctanh_edges(load_cobre().matrices.edges),
    )
    label = rng.permutation(build_label(len(z) // 2, len(z))) * 1.0
    signs = draw_pattern(rng, pattern, find_cohort_communities(z, None))
    z += np.outer(label, PLANTED_SIZE * z.std(axis=0) * signs)
    options = {"flips": FLIP_COUNT, "seed": index, "runner": Runner(1)}
    tests, codes = run_label_tests(z, label, cluster_thresholds=CLUSTER_THRESHOLDS, **options)
    is_planted = signs != 0
    p_values = {
        "edges": tests.families["edges"].p_fwer[0, is_planted],
        "regions": tests.regions.p_fwer[0, build_symmetric_matrix(is_planted).any(axis=1)],
        "network pairs": tests.families["network_pairs"].p_fwer[0, codes[is_planted]],
        "mean": tests.families["mean_connectivity"].p_fwer,
        **{name: clusters.p[0, is_planted] for name, clusters in tests.clusters.items()},
    }
    return {name: (p <= LEVEL).any() for name, p in p_values.items()}


def measure_schizophrenia() -> dict[str, float]:
    """Count the significant pairs on COBRE, and compare `delta_r` with plain least squares."""
    cohort = load_cobre()
    result = regress(cohort, "diagnosis", "age + sex", method="slope", permutations=0, bootstraps=0)
    matrix = select_sample(cohort, "diagnosis", "age + sex").matrix
    design = np.column_stack([matrix, np.ones(len(matrix))])
    expected = np.linalg.lstsq(design, extract_lower_triangle(cohort.correlations))[0][0]
    weighted = run_partial_test(compute_arctanh_edges(cohort.matrices.edges), matrix, {"term": [0]})
    return {
        "r_p_fwer": (result.edges["r_p_fwer"] <= LEVEL).sum(),
        "the same with variance weights": (weighted.p_fwer <= LEVEL).sum(),
        "p_fwer": (result.edges["p_fwer"] <= LEVEL).sum(),
        "correlation of delta_r with least squares": np.corrcoef(result.edges["delta_r"], expected)[
            0, 1
        ],
    }


def print_means(label: str, results: list[dict]) -> None:
    means = (f"{name} {np.mean([result[name] for result in results]):.4g}" for name in results[0])
    print(f"{label}: {'; '.join(means)}", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--pair-sets", type=int, default=1000)
    parser.add_argument("--power-sets", type=int, default=100)
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--jobs", type=int)
    options = parser.parse_args()
    runner = Runner(options.jobs)
    print_means("schizophrenia", [measure_schizophrenia()])
    sets = range(options.pair_sets)
    print_means("single pair", runner.map(measure_single_pair, options.seed, sets, label="pair"))
    for pattern in PATTERNS:
        study, sets = (pattern, options.seed), range(options.power_sets)
        print_means(pattern, runner.map(measure_power, study, sets, label=pattern))


if __name__ == "__main__":
    main()
