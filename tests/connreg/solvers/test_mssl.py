from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from connectra import ConnReg, ConvergenceError
from connectra.connreg.model import fit_sparse
from connectra.connreg.problem import EdgeMatrix, ProjectedDesign
from connectra.connreg.solvers import mssl
from connectra.connreg.solvers.blocks import partition_edges, screen_edge_pairs


def compute_jaccard(actual, expected):
    return np.sum((actual != 0) & (expected != 0)) / np.sum((actual != 0) | (expected != 0))


def fit_unstandardized(covariates, edges):
    return ConnReg(standardize=False).fit(covariates, edges)


@pytest.fixture(scope="module")
def hcp(shared_data):
    table = pd.read_csv(shared_data / "hcp" / "participants.tsv", sep="\t")
    return table.iloc[:, 1:].to_numpy(), dict(np.load(shared_data / "hcp" / "reference.npz"))


def test_mssl_matches_r_solver_on_hcp(hcp):
    covariates, reference = hcp
    model = fit_unstandardized(covariates, reference["edges_standardised"])
    np.testing.assert_allclose(model.coef_.T, reference["coef"], rtol=0.03)
    assert (
        compute_jaccard(
            np.tril(model.precision_.toarray(), -1), np.tril(reference["precision"], -1)
        )
        >= 0.95
    )


def test_mssl_matches_r_solver_on_hcp_bootstraps(hcp):
    covariates, reference = hcp
    agreement = [
        compute_jaccard(
            fit_unstandardized(covariates[rows], reference["edges_standardised"][rows]).coef_.T,
            coef,
        )
        for rows, coef in zip(reference["bootstrap_rows"], reference["bootstrap_coef"], strict=True)
    ]
    assert np.mean(agreement) >= 0.92


def test_mssl_matches_r_solver_on_all_simulations(shared_data):
    cases = [np.load(path) for path in sorted((shared_data / "simulated").glob("*.npz"))]
    agreement = [
        compute_jaccard(fit_unstandardized(c["covariates"], c["edges"]).coef_.T, c["coef"])
        for c in cases
    ]
    assert min(agreement) >= 0.97


def test_mssl_matches_r_solver_on_stored_simulation():
    """The file holds synthetic data, with the output of `mSSL_dpe` in the R package mSSL 1.0."""
    with np.load(Path(__file__).with_name("r_mssl_n150_rho5.npz")) as case:
        model = fit_unstandardized(case["covariates"], case["edges"])
        coef, precision = case["coef"], case["precision"]
    assert compute_jaccard(model.coef_.T, coef) >= 0.97
    assert np.linalg.norm(model.coef_.T - coef) < 0.05 * np.linalg.norm(coef)
    error = np.linalg.norm(model.precision_.toarray() - precision)
    assert error < 0.1 * np.linalg.norm(precision)


def draw_chain_dependence(subjects=300, edges=45, rho=0.7, seed=0):
    """Three effects, under noise whose precision links each edge to the next and to no other."""
    rng = np.random.default_rng(seed)
    covariates, coef = rng.standard_normal((subjects, 4)), np.zeros((4, edges))
    coef[[0, 0, 2], [3, 20, 11]] = 0.5, -0.4, 0.6
    covariance = rho ** np.abs(np.subtract.outer(np.arange(edges), np.arange(edges)))
    noise = rng.standard_normal((subjects, edges)) @ np.linalg.cholesky(covariance).T
    return covariates, covariates @ coef + noise, coef


def test_mssl_recovers_planted_effects_and_dependence():
    covariates, edges, coef = draw_chain_dependence()
    model = ConnReg().fit(covariates, edges)
    assert compute_jaccard(model.coef_.T, coef) == 1
    np.testing.assert_allclose(model.coef_.T, coef, atol=0.12)
    precision = model.precision_.toarray()
    assert compute_jaccard(np.tril(precision, -1), np.eye(45, k=-1)) > 0.9
    assert np.linalg.eigvalsh(precision)[0] > 0


def test_mssl_is_equivariant_to_units():
    covariates, edges, _ = draw_chain_dependence()
    x_units, y_units = np.array([1e-3, 1, 50, 1e4]), np.geomspace(1e-3, 10, 45)
    plain, scaled = ConnReg().fit(covariates, edges), ConnReg()
    scaled.fit(covariates * x_units + 7, edges * y_units - 2)
    np.testing.assert_allclose(scaled.coef_ * x_units / y_units[:, None], plain.coef_, atol=1e-6)
    restored = scaled.precision_.toarray() * np.outer(y_units, y_units)
    np.testing.assert_allclose(restored, plain.precision_.toarray(), atol=1e-5)


@pytest.mark.parametrize(
    ("subjects", "columns", "edges"), [(40, 30, 45), (60, 3, 780), (20, 2, 190)]
)
def test_mssl_rarely_selects_noise(subjects, columns, edges):
    rng = np.random.default_rng(0)
    noise = rng.standard_normal((subjects, edges))
    model = ConnReg().fit(rng.standard_normal((subjects, columns)), noise)
    assert np.mean(model.coef_ != 0) < 0.005


def test_blocks_are_exact_when_no_dependence_crosses_them():
    parts = [draw_chain_dependence(2000, 21, seed=seed) for seed in range(3)]
    design = ProjectedDesign(parts[0][0])
    edges = np.hstack([parts[0][1], *(y - x @ coef for x, y, coef in parts[1:])])
    y = EdgeMatrix(
        design, design.compute_residuals(np.random.default_rng(0).permutation(edges, axis=1))
    )
    whole, split = (mssl.fit_mssl(y, mssl.MsslSolver(max_block_size=size)) for size in (63, 21))
    np.testing.assert_allclose(split[0], whole[0], atol=1e-3)
    np.testing.assert_allclose(
        split[1].to_sparse().toarray(), whole[1].to_sparse().toarray(), atol=1e-2
    )


def test_partition_respects_max_block_size():
    _, edges, _ = draw_chain_dependence(edges=100)
    order, bounds = partition_edges(screen_edge_pairs(edges.T / 300**0.5, 0.2), 100, 16)
    assert sorted(order) == list(range(100))
    assert 8 < np.diff(bounds).max() <= 16


def test_screen_finds_exactly_the_pairs_above_the_threshold():
    residuals = np.random.default_rng(0).standard_normal((2100, 50)) / 50**0.5  # two bands
    covariance = np.abs(np.tril(residuals @ residuals.T, -1))
    rows, columns = screen_edge_pairs(residuals, 0.55).T
    np.testing.assert_allclose(covariance[rows, columns], -np.sort(-covariance[covariance > 0.55]))


def test_region_screen_finds_the_pairs_that_share_a_region():
    residuals = np.random.default_rng(0).standard_normal((66, 50)) / 50**0.5
    ends = np.transpose(np.tril_indices(12, -1))
    all_pairs = screen_edge_pairs(residuals, 0.25).tolist()
    expected = [[a, b] for a, b in all_pairs if set(ends[a]) & set(ends[b])]
    assert 0 < len(expected) < len(all_pairs)
    assert screen_edge_pairs(residuals, 0.25, is_exhaustive=False).tolist() == expected


def test_screen_is_exhaustive_if_the_responses_are_not_a_connectome():
    residuals = np.random.default_rng(0).standard_normal((65, 50)) / 50**0.5
    actual = screen_edge_pairs(residuals, 0.25, is_exhaustive=False)
    np.testing.assert_array_equal(actual, screen_edge_pairs(residuals, 0.25))


def test_isolated_edges_match_the_graphical_lasso_on_one_block():
    covariates, edges, _ = draw_chain_dependence(2000, 21, rho=0)
    isolated, joint = (
        fit_sparse(mssl.MsslSolver(max_block_size=size), covariates, edges)[0] for size in (1, 21)
    )
    np.testing.assert_allclose(isolated.coef, joint.coef, atol=1e-9)
    np.testing.assert_allclose(isolated.precision.toarray(), joint.precision.toarray(), atol=1e-9)


def test_refit_solver_matches_exact_refit_without_screening(monkeypatch):
    covariates, edges, _ = draw_chain_dependence(edges=50)
    edges = np.hstack([edges, np.random.default_rng(1).standard_normal((300, 150))])
    solver = fit_sparse(mssl.MsslSolver(max_block_size=60), covariates, edges)[1].solver
    monkeypatch.delattr(mssl, "screen_edge_pairs")
    rows = np.sort(np.random.default_rng(2).integers(300, size=300))
    design = ProjectedDesign(covariates[rows])
    actual = solver.solve_edges(EdgeMatrix(design, edges - edges.mean(axis=0), rows), None)
    expected = ConnReg().fit(covariates[rows], edges[rows])
    assert compute_jaccard(actual.coef, expected.coef_.T) >= 0.8
    chains = [
        matrix.diagonal(-1)[:49] for matrix in (actual.precision.to_sparse(), expected.precision_)
    ]
    np.testing.assert_allclose(*chains, rtol=0.25)


def test_refits_of_a_single_block_use_the_components_of_the_screen():
    covariates, edges, _ = draw_chain_dependence(edges=50)
    edges = np.hstack([edges, np.random.default_rng(1).standard_normal((300, 210))])
    order, bounds = fit_sparse(mssl.MsslSolver(), covariates, edges)[1].solver.partition
    assert len(bounds) > 200
    assert set(order[bounds[-2] :]) >= set(range(50))


def test_skipping_converged_blocks_preserves_the_fit(monkeypatch):
    covariates, edges, _ = draw_chain_dependence(2000, 40)
    solver = mssl.MsslSolver(max_block_size=10)
    update_precision, skipped = mssl.update_precision, []

    def update_and_record(precisions, covariances, *arguments):
        previous = covariances.copy()
        result = update_precision(precisions, covariances, *arguments)
        skipped.append(np.mean(previous == covariances))
        return result

    def update_all_blocks(precisions, covariances, states, *arguments):
        return update_precision(precisions, covariances, np.ones_like(states), *arguments)

    monkeypatch.setattr(mssl, "update_precision", update_and_record)
    actual = fit_sparse(solver, covariates, edges)[0]
    monkeypatch.setattr(mssl, "update_precision", update_all_blocks)
    expected = fit_sparse(solver, covariates, edges)[0]
    assert max(skipped) > 0.5
    np.testing.assert_allclose(actual.coef, expected.coef, atol=1e-4)
    np.testing.assert_allclose(actual.precision.toarray(), expected.precision.toarray(), atol=1e-3)


def test_refit_solver_matches_r_solver_on_hcp_bootstraps(hcp):
    covariates, reference = hcp
    solver = mssl.MsslSolver(standardize=False).build_refit_solver(None)
    agreement = [
        compute_jaccard(
            fit_sparse(solver, covariates[rows], reference["edges_standardised"][rows])[0].coef,
            coef,
        )
        for rows, coef in zip(reference["bootstrap_rows"], reference["bootstrap_coef"], strict=True)
    ]
    assert np.mean(agreement) >= 0.9


def test_unconverged_fit_raises_convergence_error():
    with pytest.raises(ConvergenceError):
        fit_sparse(mssl.MsslSolver(tolerance=0.0), *draw_chain_dependence(edges=21)[:2])
