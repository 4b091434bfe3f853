"""The partial test, the cluster statistics, ComBat, the lasso and SLOPE."""

from functools import partial
from importlib.util import find_spec

import numpy as np
import pandas as pd
from nilearn.mass_univariate import permuted_ols
from scipy.special import ndtri
from skglm.datafits import Quadratic
from skglm.penalties import SLOPE
from skglm.solvers import FISTA
from sklearn.linear_model import LassoCV

from benchmarks.cohorts import SHARED, hcp
from benchmarks.harness import Case
from benchmarks.speed.regression import SIZES, TRAITS, draw_study
from benchmarks.validity import nested
from connectra import ConnReg, from_fisher
from connectra._utils.parallel import Runner
from connectra.connectome.combat import ComBat
from connectra.connectome.edge_set import EdgeSet
from connectra.connectome.fisher import build_symmetric_matrix
from connectra.connectome.networks import encode_network_pairs
from connectra.connreg.solvers.lasso import FOLD_COUNT
from connectra.connreg.solvers.slope import FDR
from connectra.inference.clusters import CLUSTER_STATISTICS
from connectra.inference.hypotheses import Hypothesis
from connectra.inference.partial_test import run_partial_test
from connectra.inference.response_tests import run_response_tests

SAMPLE_SIZE = 20  # edges that a peer is timed on
CLUSTER_SIZES = ((116, 9999, 199), (400, 1999, 19))  # regions, flips, permutations of the peer
FIT_ONLY = ["--permutations", 0, "--bootstraps", 0, "-o", "{out}"]


def iter_cases(work_directory):
    for (subjects, regions), flips in zip(SIZES, (9999, 999), strict=True):
        traits, edges = draw_study(subjects, regions)
        np.save(data := work_directory / "networks.npy", from_fisher(edges))
        traits.rename_axis("participant_id").to_csv(table := work_directory / "traits.csv")
        command = ["regress", data, "--participants", table, "--test", " + ".join(traits)]
        size, x = f"{subjects} x {regions} regions", traits.to_numpy()
        yield _build_sign_flip_case(size, x, edges, flips, command)
        sample = edges[:, :: edges.shape[1] // SAMPLE_SIZE].T.copy()
        for method, feature, peer_name, peer in (
            ("lasso", "lasso", "scikit-learn `LassoCV`, one edge at a time", _fit_sklearn_lasso),
            ("slope", "SLOPE", "skglm, one edge at a time", _fit_skglm_slope),
        ):
            yield Case(
                f"{feature} fit",
                size,
                partial(ConnReg(method).fit, x, edges),
                peer_name,
                partial(peer, x, sample),
                [*command, "--method", method, "--flips", 0, *FIT_ONLY],
                peer_scale=edges.shape[1] / len(sample),
            )
    if SHARED.is_dir():
        data, table = SHARED / "hcp" / "networks.npy", SHARED / "hcp" / "participants.tsv"
        command = ["regress", data, "--participants", table, "--test", TRAITS]
        yield _build_sign_flip_case("HCP", *hcp(), 9999, command)
    if find_spec("tfnbs"):
        for size in CLUSTER_SIZES:
            yield from iter_cluster_cases(work_directory, *size)
    if find_spec("combatlearn"):
        yield _build_combat_case()
    if find_spec("statsmodels"):
        yield _build_nested_case()


def _build_nested_case(regions=116):
    table, edges = nested.draw_study(np.random.default_rng(0), regions * (regions - 1) // 2)
    return Case(
        "nested groups, 9,999 flips",
        f"{len(table)} x {regions} regions",
        partial(nested.run_nested_tests, table, edges, flips=9999),
        "statsmodels `MixedLM`, one edge at a time",
        partial(nested.fit_mixed_models, table, edges[:, :SAMPLE_SIZE]),
        peer_scale=edges.shape[1] / SAMPLE_SIZE,
    )


def iter_cluster_cases(work_directory, regions, flips, permutations):
    """Both use one core. Connectra adjusts for three covariates and tests all its other levels."""
    from tfnbs.pairwise_stats import compute_p_val

    traits, edges = draw_study(152, regions)
    traits["a"] = is_patient = traits["a"].to_numpy() > 0
    z = 0.05 * edges / edges.std()
    matrices = build_symmetric_matrix(z)
    np.save(data := work_directory / "clusters.npy", np.tanh(matrices / 2) + np.eye(regions))
    traits.rename_axis("participant_id").to_csv(table := work_directory / "clusters.csv")
    command = ["regress", data, "--participants", table, "--test", "a", "--adjust", "b + c + d"]
    command += ["--method", "slope", "--flips", flips, "--jobs", 1, *FIT_ONLY]
    codes = encode_network_pairs(np.arange(regions) % 7)[1]
    arguments = (
        z.astype(np.float32),
        traits.to_numpy(float),
        {Hypothesis((0,)): np.eye(4)[0]},
        {"edges": None, "network_pairs": codes, "mean_connectivity": 0 * codes},
    )
    peer = partial(
        compute_p_val, matrices[is_patient], matrices[~is_patient], permutations, "two-sample"
    )
    for name, method in (("nbs", "nbs"), ("tfce", "tfnbs")):
        threshold = CLUSTER_STATISTICS[name].default_threshold
        options = {"cluster_thresholds": {name: threshold}, "flips": flips, "runner": Runner(1)}
        options |= {"invert_link": np.tanh, "edge_set": EdgeSet(regions)}
        yield Case(
            f"{name.upper()}, {flips:,} resamples",
            f"152 x {regions} regions",
            partial(run_response_tests, *arguments, **options),
            "`tfnbs`, without covariates",
            partial(peer, method, use_mp=False, threshold=threshold),
            [*command, "--cluster", name],
            peer_scale=(flips + 1) / (permutations + 1),
            repeats=1,
        )


def _build_combat_case():
    import combatlearn

    edges, sites = draw_study(400, 100)[1], np.arange(400) % 10
    return Case(
        "ComBat",
        "400 x 100 regions, 10 sites",
        lambda: ComBat.fit(edges, sites).transform(edges, sites),
        "`combatlearn`",
        lambda: combatlearn.ComBat(batch=pd.Series(sites)).fit_transform(pd.DataFrame(edges)),
    )


def _build_sign_flip_case(size, x, edges, flips, command):
    """Nilearn needs a call for each term to adjust it for the others, so one call is timed."""
    terms = {str(column): [column] for column in range(x.shape[1])}
    cores = Runner().workers
    return Case(
        f"partial test, {len(terms)} terms, {flips:,} flips",
        size,
        partial(run_partial_test, edges, x, terms, flips=flips),
        "nilearn `permuted_ols`",
        partial(permuted_ols, x[:, :1], edges, x[:, 1:], n_perm=flips, n_jobs=cores, verbose=0),
        [*command, "--method", "slope", "--flips", flips, *FIT_ONLY],
        peer_scale=len(terms),
        repeats=2,
    )


def _fit_sklearn_lasso(x, sample):
    for edge in sample:
        LassoCV(cv=FOLD_COUNT, precompute=True).fit(x, edge)


def _fit_skglm_slope(x, sample):
    """Solve once per edge; connectra also iterates on the noise level."""
    rows, columns = x.shape
    x = np.asfortranarray((x - x.mean(axis=0)) / x.std(axis=0))
    penalty = SLOPE(ndtri(1 - FDR * np.arange(1, columns + 1) / (2 * columns)) / rows**0.5)
    solver, loss = FISTA(opt_strategy="fixpoint"), Quadratic()
    for edge in sample:
        solver.solve(x, (edge - edge.mean()) / edge.std(), loss, penalty)
