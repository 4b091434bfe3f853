"""mSSL on ABIDE's 5,995 edges with planted effects: compared with the lasso, SLOPE and one block.

It also compares the two screens for dependent edges on the 200 regions of CNI.

python -m benchmarks.validity.whole_brain [DATA SETS]
"""

import sys
from time import process_time

import numpy as np
from scipy import sparse

from benchmarks.cohorts import ABIDE_ADJUST, ABIDE_TEST, SHARED, abide
from connectra import load_cohort, to_fisher
from connectra._utils.random_streams import create_replicate_rng
from connectra.connreg.model import create_solver
from connectra.connreg.problem import EdgeMatrix, ProjectedDesign
from connectra.connreg.solvers.mssl import MsslSolver, fit_mssl
from connectra.design.matrix import build_design

EFFECT_COUNT = 150
EXACT_SOLVER = MsslSolver(max_block_size=sys.maxsize)
REGION_SCREEN_SOLVER = MsslSolver(max_exhaustive_edge_count=0)
FITS = {
    "mSSL": lambda response: fit_mssl(response, MsslSolver()),
    "mSSL, screened by region": lambda response: fit_mssl(response, REGION_SCREEN_SOLVER),
    "mSSL, exact (no blocks)": lambda response: fit_mssl(response, EXACT_SOLVER),
    "SLOPE": lambda response: create_solver("slope").solve_edges(response, None),
    "lasso": lambda response: create_solver("lasso").solve_edges(response, None),
}


def iter_data_sets(count):
    """Real residuals with flipped signs, in units of their SD, plus effects of 0.1 to 0.4."""
    cohort = abide()
    design = build_design(cohort.participants, ABIDE_TEST, ABIDE_ADJUST, ids=cohort.ids)
    projection = ProjectedDesign(*np.hsplit(design.matrix, [design.n_tested]))
    noise = ProjectedDesign(design.matrix[:, :0], design.matrix).compute_residuals(
        to_fisher(cohort.networks)
    )
    noise /= noise.std(axis=0)
    for index in range(count):
        rng = create_replicate_rng(0, "whole brain", index)
        coef = np.zeros((design.n_tested, noise.shape[1]))
        sizes = rng.uniform(0.1, 0.4, EFFECT_COUNT) * rng.choice([-1, 1], EFFECT_COUNT)
        coef.flat[rng.permutation(coef.size)[:EFFECT_COUNT]] = sizes
        edges = projection.x @ coef + noise * rng.choice([-1, 1], (len(noise), 1))
        yield EdgeMatrix(projection, projection.compute_residuals(edges)), coef


def compute_jaccard(first, second):
    union_size = ((first != 0) + (second != 0)).sum()
    return ((first != 0) * (second != 0)).sum() / union_size if union_size else 1.0


def format_agreement(actual, expected):
    pairs = [sparse.tril(precision.to_sparse(), -1).tocsr() for _, precision in (actual, expected)]
    return (
        f"Jaccard of {np.count_nonzero(expected[0])} coefficients "
        f"{compute_jaccard(actual[0], expected[0]):.3f}, "
        f"of {pairs[1].count_nonzero():,} pairs {compute_jaccard(*pairs):.3f}"
    )


def compare_screens():
    """Return the agreement of the screen by region with the exhaustive one, on real effects."""
    directory = SHARED / "cni"
    cohort = load_cohort(directory / "series", directory / "participants.tsv", atlas="cc200")
    design = build_design(cohort.participants, "diagnosis + age + sex", None, ids=cohort.ids)
    projection = ProjectedDesign(*np.hsplit(design.matrix, [design.n_tested]))
    response = EdgeMatrix(projection, projection.project_edges(to_fisher(cohort.networks)))
    solvers = (REGION_SCREEN_SOLVER, MsslSolver())
    return format_agreement(*(fit_mssl(response, solver) for solver in solvers))


def main(count="3"):
    print(f"CNI, screened by region: {compare_screens()}")
    rows = {name: [] for name in FITS}
    for response, truth in iter_data_sets(int(count)):
        fits = {}
        for name, fit in FITS.items():
            start_time = process_time()
            coef, _ = fits[name] = fit(response)
            selected, has_effect = coef != 0, truth != 0
            error = ((coef - truth) ** 2).sum() / (truth**2).sum()
            seconds = process_time() - start_time
            rows[name].append(
                [error, (selected & has_effect).sum(), (selected & ~has_effect).sum(), seconds]
            )
        for name in ("mSSL", "mSSL, screened by region"):
            print(f"{name}: {format_agreement(fits[name], fits['mSSL, exact (no blocks)'])}")
    print("| fit | relative squared error | true | false | CPU seconds |\n|---|--:|--:|--:|--:|")
    for name, values in rows.items():
        error, true, false, seconds = np.mean(values, axis=0)
        print(f"| {name} | {error:.3f} | {true:.0f} | {false:.0f} | {seconds:.2f} |")


if __name__ == "__main__":
    main(*sys.argv[1:])
