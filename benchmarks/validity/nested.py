"""Nested groups against statsmodels' mixed model: python -m benchmarks.validity.nested.

All edges share their variance components. Times are CPU seconds on one thread.
"""

import warnings
from time import process_time

import numpy as np
import pandas as pd
from scipy.stats import norm
from threadpoolctl import threadpool_limits

from connectra._utils.parallel import Runner
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import count_regions
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.partial_test import run_partial_test
from connectra.inference.response_tests import run_response_tests

COLUMNS = ["trait", "score", "time"]  # of the person; of the scan and the person; of the scan
EFFECTS = np.array([0.35, 0.16, 0.18])  # each is found about half of the time
PERSON_SD = 1.2  # the families and the scans have an SD of 1
SET_COUNT, EDGE_COUNT, PEER_EDGE_COUNT = 6, 990, 10


def draw_study(rng, edge_count, family_count=60):
    """Return the scans of twins with up to three visits, and their edges."""
    families = np.repeat(np.arange(family_count), 1 + (rng.random(family_count) > 1 / 6))
    person = np.repeat(np.arange(len(families)), rng.choice([1, 2, 3, 3], len(families)))
    table = pd.DataFrame({"family": families[person], "person": person})
    trait, score = rng.normal(size=(2, len(families)))[:, person]
    table["trait"], table["score"] = trait, score + rng.normal(size=len(person))
    table["time"] = table.groupby("person").cumcount()
    noise = rng.normal(size=(3, len(table), edge_count))
    edges = noise[0, table["family"]] + PERSON_SD * noise[1, person] + noise[2]
    return table, edges + (table[COLUMNS].to_numpy() @ EFFECTS)[:, None]


def fit_mixed_models(table, edges):
    """Return statsmodels' REML estimates and standard errors, (2, columns, M)."""
    from statsmodels.formula.api import mixedlm

    formula, components, fits = "y ~ " + " + ".join(COLUMNS), {"person": "0 + C(person)"}, []
    for y in edges.T:
        model = mixedlm(formula, table.assign(y=y), "1", groups="family", vc_formula=components)
        with warnings.catch_warnings(action="ignore"):
            fit = model.fit()
        fits.append([fit.params[COLUMNS], fit.bse[COLUMNS]])
    return np.moveaxis(fits, 0, -1)


def fit_known_covariance(table, edges):
    """Return the generalised least-squares estimates, (columns, M), under the true covariance."""
    family, person = (np.equal.outer(*[table[n].to_numpy()] * 2) for n in ("family", "person"))
    design = table[COLUMNS].assign(intercept=1).to_numpy(float)
    weighted = np.linalg.solve(np.eye(len(table)) + family + PERSON_SD**2 * person, design)
    return np.linalg.solve(weighted.T @ design, weighted.T @ edges)[:-1]


def run_nested_tests(table, edges, levels=("family", "person"), flips=0):
    """Return the tests of each edge, as `regress` runs them on the correlations."""
    contrasts = {Hypothesis((index,)): row for index, row in enumerate(np.eye(len(COLUMNS)))}
    arguments = table[COLUMNS].to_numpy(), contrasts, {"edges": None}, table[[*levels]].to_numpy()
    with Runner(jobs=1) as runner:
        edge_set = EdgeSet(count_regions(edges.shape[1]))
        tests = run_response_tests(edges, *arguments, edge_set=edge_set, flips=flips, runner=runner)
    return tests.families["edges"]


def measure_agreement(seed):
    """Return one row per column and edge that statsmodels fits."""
    table, edges = draw_study(np.random.default_rng(seed), EDGE_COUNT)
    estimate, error = fit_mixed_models(table, edges[:, :PEER_EDGE_COUNT])
    rows = {"column": np.broadcast_to(np.c_[COLUMNS], error.shape), "peer_t": estimate / error}
    ideal = fit_known_covariance(table, edges[:, :PEER_EDGE_COUNT])
    rows["ideal_distance"] = abs(ideal - estimate) / error
    for name, levels in (("nested", ("family", "person")), ("family", ("family",))):
        tests = run_nested_tests(table, edges, levels)
        rows[f"{name}_distance"] = abs(tests.estimate[:, :PEER_EDGE_COUNT] - estimate) / error
        rows[f"{name}_from_ideal"] = abs(tests.estimate[:, :PEER_EDGE_COUNT] - ideal) / error
        rows[f"{name}_t"] = tests.t[:, :PEER_EDGE_COUNT]
    return pd.DataFrame({name: values.ravel() for name, values in rows.items()})


def measure_speed(flips=9999, edge_count=116 * 115 // 2):
    """Return the CPU seconds of both sign-flip tests, and of statsmodels scaled to all edges."""
    table, edges = draw_study(np.random.default_rng(0), edge_count)
    terms = {name: [index] for index, name in enumerate(COLUMNS)}
    design, groups = table[COLUMNS].to_numpy(), table[["family", "person"]].to_numpy()
    for count in (19, flips):  # the first pass compiles
        start = process_time()
        run_nested_tests(table, edges, flips=count)
        with Runner(jobs=1) as runner:
            run_partial_test(edges, design, terms, groups, flips=count, runner=runner)
    seconds, start = process_time() - start, process_time()
    fit_mixed_models(table, edges[:, :PEER_EDGE_COUNT])
    return seconds, (process_time() - start) * edge_count / PEER_EDGE_COUNT


@threadpool_limits.wrap(1)
def main():
    rows = pd.concat(map(measure_agreement, range(SET_COUNT))).set_index("column")
    distances = rows.filter(regex="distance|from_ideal")
    print("Distance from statsmodels, or from the ideal estimate, in standard errors")
    print(distances.groupby("column").agg(["mean", "max"]).round(3).T)
    print("Fraction within a tenth", (distances < 0.1).mean().round(3).to_dict())
    t = rows.filter(like="_t")
    print("Power at 0.05", (t > norm.isf(0.025)).mean().round(3).to_dict())
    print("Mean t", t.mean().round(3).to_dict())
    seconds, peer_seconds = measure_speed()
    print(f"{seconds:.1f} s against {peer_seconds:,.0f} s: {peer_seconds / seconds:,.0f} times")


if __name__ == "__main__":
    main()
