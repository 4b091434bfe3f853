"""Power on HCP, compared with nilearn's permuted_ols: python -m benchmarks.validity.power."""

import argparse
from pathlib import Path
from time import process_time

import numpy as np
from nilearn.mass_univariate import permuted_ols

from benchmarks import cohorts
from benchmarks.validity.calibration.table import LEVEL, SEED
from connectra._utils.parallel import Runner
from connectra._utils.random_streams import create_replicate_rng
from connectra.inference.partial_test import run_partial_test

EFFECTS = {"20 edges by 0.05 SD": (20, 0.05), "one edge by 0.12 SD": (1, 0.12)}
TEMPORAL_POLE = 6  # among HCP's covariates


def draw_hcp_effect(rng, affected_count: int, size: float) -> tuple[np.ndarray, np.ndarray]:
    """Return HCP's permuted edges and its covariates, of which the first shifts some edges."""
    covariates, edges = cohorts.hcp()
    effect = size * edges.std(axis=0) * (rng.permutation(edges.shape[1]) < affected_count)
    design = np.roll(covariates, -TEMPORAL_POLE, axis=1)
    return edges[rng.permutation(len(edges))] + np.outer(design[:, 0], effect), design


def compute_partial_test_p(edges, design, resamples, seed=0, jobs=1):
    """Each column's p-value, adjusted across the columns."""
    terms = {str(column): [column] for column in range(design.shape[1])}
    return run_partial_test(edges, design, terms, flips=resamples, seed=seed, runner=Runner(jobs)).p


def compute_nilearn_p(edges, design, resamples, seed=0, jobs=1):
    """Max-t over the edges for each column given the others, then Bonferroni across columns.

    Columns that one call tests together are not adjusted for one another, so each has its own.
    """
    max_log_p = [
        permuted_ols(
            design[:, [column]],
            edges,
            np.delete(design, column, axis=1),
            n_perm=resamples,
            random_state=seed,
            n_jobs=jobs,
            verbose=0,
        )["logp_max_t"].max()
        for column in range(design.shape[1])
    ]
    return np.minimum(10.0 ** -np.array(max_log_p) * design.shape[1], 1)


TESTS = {"partial": compute_partial_test_p, "permuted_ols": compute_nilearn_p}


def measure_detection(study: tuple[str, str, int, int], index: int) -> dict[str, np.ndarray]:
    """Return whether Temporalpole is significant, whether another term is, and the CPU time."""
    test, effect, resamples, seed = study
    rng = create_replicate_rng(seed, effect, index)
    edges, design = draw_hcp_effect(rng, *EFFECTS[effect])
    started = process_time()
    is_significant = TESTS[test](edges, design, resamples, int(rng.integers(2**31))) <= LEVEL
    return {
        "measures": np.array(
            [is_significant[0], is_significant[1:].any(), process_time() - started]
        )
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", metavar="TEST", help=", ".join(TESTS))
    parser.add_argument("--sets", type=int, default=200)
    parser.add_argument("--resamples", type=int, default=699)  # so that 0.05 / 7 is a p-value
    parser.add_argument("--seed", type=int, default=SEED)
    parser.add_argument("--checkpoints", type=Path, help="a directory from which to resume")
    options = parser.parse_args()
    runner = Runner(1, checkpoints=options.checkpoints)  # one at a time, as they are timed
    print("| effect | test | power | error | CPU time |\n|---|---|--:|--:|--:|")
    for effect in EFFECTS:
        for test in options.only or TESTS:
            study = (test, effect, options.resamples, options.seed)
            results = runner.map(measure_detection, study, range(options.sets), label=test)
            power, error, seconds = np.mean([result["measures"] for result in results], axis=0)
            print(
                f"| {effect} | {test} | {power:.3f} | {error:.3f} | {seconds:.3f} s |", flush=True
            )


if __name__ == "__main__":
    main()
