"""The Fisher transforms, mSSL with its resampling, and prediction from a saved regression."""

from functools import partial

import numpy as np
import pandas as pd
from scipy.linalg import expm, logm
from threadpoolctl import threadpool_limits

from benchmarks.cohorts import SHARED, hcp
from benchmarks.harness import Case
from connectra import Cohort, ConnReg, from_fisher, load_cohort, predict, regress, to_fisher
from connectra._utils.parallel import Runner
from connectra.connectome.fisher import build_symmetric_matrix, extract_lower_triangle
from connectra.connreg.bootstrap import compute_stability
from connectra.connreg.model import create_solver, fit_sparse
from connectra.connreg.permutation import count_permuted_selections

SIZES = ((300, 20), (400, 100))  # subjects, regions
# Seconds of the R package mSSL 1.0 on HCP, on Zen 3: one core per fit, and two for all 451 fits.
REFERENCE_FIT, REFERENCE_PERMUTATION, REFERENCE_BOOTSTRAP = 9.1, 8.5, 8.9
REFERENCE_ANALYSIS = 1950.0
TRAITS = "ReadEng + PicVocab + Precuneus + Postcentral + Cuneus + Posteriorcingulate + Temporalpole"
SAMPLE_SIZE = 8  # matrices that a slow peer is timed on


def iter_cases(work_directory):
    for subjects, regions in SIZES:
        yield from _iter_simulated_cases(work_directory, subjects, regions)
    if SHARED.is_dir():
        yield from _iter_hcp_cases()


def draw_study(subjects, regions, seed=0):
    """Draw four traits and Fisher edges with dependent neighbours; trait `a` affects ten edges."""
    rng = np.random.default_rng(seed)
    traits = pd.DataFrame(rng.standard_normal((subjects, 4)), columns=list("abcd"))
    noise = rng.standard_normal((subjects, regions * (regions - 1) // 2))
    noise[:, 1::2] += noise[:, :-1:2]
    noise[:, :10] += 0.7 * traits[["a"]].to_numpy()
    return traits, (noise + 0.5) * 0.25 / regions**0.5


def _iter_simulated_cases(work_directory, subjects, regions):
    size = f"{subjects} x {regions} regions"
    traits, edges = draw_study(subjects, regions)
    networks, x = from_fisher(edges), traits.to_numpy()
    peer_scale_factor = subjects / SAMPLE_SIZE
    yield Case(
        "`to_fisher`",
        size,
        lambda: to_fisher(networks),
        "SciPy `logm`",
        lambda: [logm(connectome) for connectome in networks[:SAMPLE_SIZE]],
        peer_scale=peer_scale_factor,
    )
    iteration_name = "the published iteration on SciPy `expm`"
    yield Case(
        "`from_fisher`",
        size,
        lambda: from_fisher(edges),
        iteration_name,
        lambda: [_invert_by_iteration(row) for row in edges[:SAMPLE_SIZE]],
        peer_scale=peer_scale_factor,
    )

    traits.rename_axis("participant_id").to_csv(work_directory / "traits.csv")
    cohort = Cohort(networks=networks, participants=traits)
    fitted = regress(cohort, "a + b + c + d", permutations=0, bootstraps=0, flips=0)
    fitted.model.write(model := work_directory / f"model{regions}")
    yield Case(
        "`predict` connectomes",
        size,
        lambda: predict(model, traits),
        f"{iteration_name}, and pandas",
        partial(_predict_by_iteration, fitted.model, x[:SAMPLE_SIZE]),
        ["predict", model, "--participants", work_directory / "traits.csv", "-o", "{out}"],
        peer_scale=peer_scale_factor,
    )


def _iter_hcp_cases():
    data, table = SHARED / "hcp" / "networks.npy", SHARED / "hcp" / "participants.tsv"
    reference = "R mSSL 1.0, stated"
    yield Case("mSSL fit, one core", "HCP", _fit_on_one_core, reference, REFERENCE_FIT, repeats=10)
    (fit, refit_data), runner = fit_sparse(create_solver("mssl"), *hcp()), Runner(1)
    permute = partial(count_permuted_selections, refit_data, 50, runner)
    yield Case("50 permutations, one core", "HCP", permute, reference, 50 * REFERENCE_PERMUTATION)
    resample = partial(compute_stability, refit_data, fit, 20, runner)
    yield Case("20 bootstraps, one core", "HCP", resample, reference, 20 * REFERENCE_BOOTSTRAP)
    yield Case(
        "whole default `regress`",
        "HCP",
        partial(regress, load_cohort(data, table), TRAITS),
        reference,
        REFERENCE_ANALYSIS,
        ["regress", data, "--participants", table, "--test", TRAITS, "-o", "{out}"],
    )


def _fit_on_one_core():
    with threadpool_limits(1):
        ConnReg().fit(*hcp())


def _predict_by_iteration(model, x):
    """Return what `predict` does: the matrices, and a table with one row per subject and edge."""
    edges = model.tensors["intercept"] + x @ model.tensors["coef"]
    matrices = np.array([_invert_by_iteration(row) for row in edges])
    regions = np.array(model.config["regions"], dtype=object)
    region_a, region_b = np.tile(regions[np.array(np.tril_indices(len(regions), -1))], len(x))
    table = {
        "participant_id": np.arange(len(x)).astype(str).astype(object).repeat(edges.shape[1]),
        "region_a": region_a,
        "region_b": region_b,
        "fisher": edges.ravel(),
        "correlation": extract_lower_triangle(matrices).ravel(),
    }
    return matrices, pd.DataFrame(table)


def _invert_by_iteration(edges):
    logarithm = build_symmetric_matrix(edges)
    while True:
        connectome = expm(logarithm)
        step = np.log(connectome.diagonal())
        if np.abs(step).max() < 1e-10:
            return connectome
        logarithm -= np.diag(step)
