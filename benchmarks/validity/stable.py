"""The false discovery and true positive rates of `stable`, where the truth is known.

python -m benchmarks.validity.stable [DATA SETS] [METHOD]
"""

import sys
from functools import partial

import numpy as np

from benchmarks.cohorts import hcp
from connectra._utils.parallel import Runner
from connectra._utils.random_streams import create_replicate_rng
from connectra.connreg.bootstrap import compute_stability
from connectra.connreg.model import create_solver, fit_sparse
from connectra.simulate.paper import PaperDesign

FDR, BOOTSTRAPS = 0.05, 200


def draw_paper_design(rng, **settings):
    data = PaperDesign(**settings).draw(rng)
    return data.covariates, data.edges, data.true_coef


def draw_with_hcp_dependence(rng):
    return draw_paper_design(rng, dependence=np.corrcoef(hcp()[1].T))


def draw_hcp_effects(rng, effects):
    """HCP's own edges, shuffled against its covariates, with effects of 0.05 to 0.15 SD."""
    covariates, edges = hcp()
    coef = np.zeros((covariates.shape[1], edges.shape[1]))
    sizes = rng.uniform(0.05, 0.15, effects) * rng.choice([-1, 1], effects)
    coef.flat[rng.permutation(coef.size)[:effects]] = sizes
    return covariates, rng.permutation(edges) + covariates @ coef * edges.std(axis=0), coef


SCENARIOS = {
    "paper's design, n = 250, rho = 0.5": partial(draw_paper_design, subjects=250, rho=0.5),
    "paper's design, n = 150, rho = 0.9": partial(draw_paper_design, subjects=150, rho=0.9),
    "paper's design, n = 250, HCP's dependence": draw_with_hcp_dependence,
    "HCP's edges, 40 weak effects": partial(draw_hcp_effects, effects=40),
    "HCP's edges, no effect": partial(draw_hcp_effects, effects=0),
}


def measure_selection_rates(name, method, index):
    covariates, edges, coef = SCENARIOS[name](create_replicate_rng(0, name, index))
    fit, data = fit_sparse(create_solver(method, seed=index), covariates, edges, seed=index)
    stable, has_effect = compute_stability(data, fit, BOOTSTRAPS, Runner(), FDR).stable, coef != 0
    false_rate = (stable & ~has_effect).sum() / max(stable.sum(), 1)
    return false_rate, (stable & has_effect).sum() / max(has_effect.sum(), 1)


def main(count="30", method="mssl"):
    print("| data | false discovery rate (s.e.) | true positive rate |\n|---|--:|--:|")
    for name in SCENARIOS:
        false_rates, true_rates = np.transpose(
            [measure_selection_rates(name, method, index) for index in range(int(count))]
        )
        error = false_rates.std(ddof=1) / len(false_rates) ** 0.5
        print(
            f"| {name} | {false_rates.mean():.3f} ({error:.3f}) | {true_rates.mean():.2f} |",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
