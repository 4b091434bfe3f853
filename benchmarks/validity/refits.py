"""Bootstrap stabilities from mSSL's refit solver, compared with the exact solution of each sample.

python -m benchmarks.validity.refits [BOOTSTRAPS]
"""

import sys
from time import process_time

import numpy as np

from benchmarks.cohorts import ABIDE_ADJUST, ABIDE_TEST, abide, hcp
from benchmarks.scale_cohorts import draw_participants, iter_series
from benchmarks.validity.whole_brain import EXACT_SOLVER
from connectra import to_fisher
from connectra._utils.parallel import Runner
from connectra.connreg.bootstrap import compute_stability
from connectra.connreg.model import fit_sparse
from connectra.connreg.solvers.mssl import MsslSolver
from connectra.design.matrix import build_design

REGION_COUNTS = 30, 60  # The fit has one block up to 54. Both can be solved exactly.


def iter_problems():
    yield "HCP", *hcp(), None
    cohort = abide()
    design = build_design(cohort.participants, ABIDE_TEST, ABIDE_ADJUST, ids=cohort.ids)
    tested, adjust = np.hsplit(design.matrix, [design.n_tested])
    for region_count in REGION_COUNTS:
        edges = to_fisher(cohort.networks[:, :region_count, :region_count])
        yield f"ABIDE, first {region_count} regions", tested, edges, adjust
    rng = np.random.default_rng(0)
    table = draw_participants(500, rng)
    edges = to_fisher([np.corrcoef(series.T) for series in iter_series(table, 40, rng)])
    tested = np.column_stack([table.diagnosis == "patient", table.age, table.sex == "M"])
    yield "simulated, 500 scans of 40 regions", tested, edges, None


def main(bootstraps="40"):
    print("| data | coefficients | pairs of edges | exact CPU time |\n|---|--:|--:|--:|")
    for name, tested, edges, adjust in iter_problems():
        fit, refit_data = fit_sparse(MsslSolver(), tested, edges, adjust)
        results, seconds = [], []
        for solver in (refit_data.solver, EXACT_SOLVER):
            data, start_time = refit_data._replace(solver=solver), process_time()
            results.append(compute_stability(data, fit, int(bootstraps), Runner(1)))
            seconds.append(process_time() - start_time)
        actual, expected = results
        is_relevant = np.maximum(actual.coef, expected.coef) >= 0.1
        errors = abs(actual.coef - expected.coef)[is_relevant], abs(actual.pairs - expected.pairs)
        cells = " | ".join(f"{e.mean():.3f} ({e.max():.3f})" if e.size else "none" for e in errors)
        print(f"| {name} | {cells} | {seconds[1] / seconds[0]:.1f} times |", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
