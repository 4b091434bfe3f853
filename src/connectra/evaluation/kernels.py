"""Linear models and the SVM on a Gram matrix, tuned and calibrated on the training scans.

With far more edges than scans, the inner products of the scans determine a linear model, so no
cost here depends on the number of regions.
"""

from collections.abc import Callable
from functools import partial
from itertools import product

import numpy as np
from scipy.linalg import lapack
from scipy.special import expit, logit
from sklearn import config_context
from sklearn.svm import SVC

from connectra.connectome.confounds import fit_confounds, remove_confounds
from connectra.evaluation.tuning import predict_best_candidate
from connectra.exceptions import ConvergenceError
from connectra.targets.base import Target

# scikit-learn's C, for features scaled so that the training scans' mean squared norm is 1.
LOGISTIC_COSTS = np.logspace(-1, 3, 7)
SVM_COSTS = np.logspace(-0.5, 1.5, 5)
RIDGE_PENALTIES = np.logspace(-2, 2, 9)  # scikit-learn's alpha, at the same scale

# Maps a Gram matrix (n_scans, n_scans), the training rows, one column of their response and a slice
# of the hyperparameter candidates to their decision values (n_candidates, n_scans), up to offsets.
Learner = Callable[[np.ndarray, np.ndarray, np.ndarray, slice], np.ndarray]
_ALL = slice(None)
# Maps r (m,) and b (m, 2) to the solution x of (I + diag(r) G diag(r)) x = b.
_Solver = Callable[[np.ndarray, np.ndarray], np.ndarray]


def compute_tuned_predictions(
    learner: Learner,
    target: Target,
    gram: np.ndarray,
    y: np.ndarray,
    inner: np.ndarray,
    confounds: np.ndarray | None = None,
) -> np.ndarray:
    """Tune, calibrate and fit a model on the training scans, and predict the test scans.

    Parameters
    ----------
    learner : callable
        Fits every hyperparameter candidate. See `Learner`.
    target : Target
        The type of `y`.
    gram : ndarray of shape (n_train + n_test, n_train + n_test)
        Inner products of the features, with the training scans first.
    y, inner : ndarray of shape (n_train,)
        The encoded target and the tuning split index of each training scan.
    confounds : ndarray of shape (n_train + n_test, n_confounds), optional
        Columns to regress out of the features.

    Returns
    -------
    ndarray
        The predictions, with one row per test scan.
    """
    response = target.build_response(y)

    def fit_candidates(train: np.ndarray, test: np.ndarray, index: int | None) -> np.ndarray:
        rows = slice(len(y) if index is None else None)  # tuning reads no test scan
        columns = None if confounds is None else confounds[rows]
        part = _ALL if index is None else slice(index, index + 1)
        return _compute_outputs(learner, response, gram[rows, rows], train, columns, part)[:, test]

    return predict_best_candidate(fit_candidates, target, y, inner, len(gram))


def fit_logistic_path(
    gram: np.ndarray, train: np.ndarray, y: np.ndarray, candidates: slice = _ALL
) -> np.ndarray:
    """Fit L2-penalised logistic regression at each of `LOGISTIC_COSTS`. See `Learner`."""
    train_gram = gram[np.ix_(train, train)]
    solver = _build_solver(train_gram)
    dual, logits, duals = np.zeros(len(y)), np.full(len(y), logit(y.mean())), []
    for cost in LOGISTIC_COSTS[candidates]:
        dual, logits = _solve_logistic(train_gram, solver, cost, y, dual, logits)
        duals.append(dual)
    return np.array(duals) @ gram[train]


def fit_ridge_path(
    gram: np.ndarray,
    train: np.ndarray,
    y: np.ndarray,
    candidates: slice = _ALL,
    penalties: np.ndarray = RIDGE_PENALTIES,
) -> np.ndarray:
    """Fit ridge regression at each of `penalties` to centred features. See `Learner`."""
    train_gram, centred = gram[np.ix_(train, train)], (y - y.mean())[:, None]
    duals = [_solve_shifted(train_gram.copy(), shift, centred) for shift in penalties[candidates]]
    return np.hstack(duals).T @ gram[train]


def fit_svm_path(
    gram: np.ndarray,
    train: np.ndarray,
    y: np.ndarray,
    candidates: slice = _ALL,
    is_linear: bool = False,
) -> np.ndarray:
    """Fit the linear SVM at each of `SVM_COSTS`, then the Gaussian SVM unless `is_linear`."""
    kernels, squared_norms, outputs = [gram], np.diagonal(gram), []
    if not is_linear:
        kernels.append(np.exp(2 * gram - squared_norms[:, None] - squared_norms))
    pairs = [(kernel[np.ix_(train, train)], kernel) for kernel in kernels]
    with config_context(assume_finite=True, skip_parameter_validation=True):
        for (train_kernel, kernel), cost in list(product(pairs, SVM_COSTS))[candidates]:
            svm = SVC(C=cost, kernel="precomputed", random_state=0).fit(train_kernel, y.astype(int))
            outputs.append(svm.dual_coef_[0] @ kernel[train[svm.support_]])
    return np.array(outputs)


def _compute_outputs(
    learner: Learner,
    response: np.ndarray,
    gram: np.ndarray,
    train: np.ndarray,
    confounds: np.ndarray | None,
    candidates: slice = _ALL,
) -> np.ndarray:
    """Return the outputs (n_candidates, n_scans, output_size) of models fitted to `train`."""
    train_confounds = None if confounds is None else confounds[train]
    raw_scale = np.diagonal(gram)[train].mean()
    # Regressing confounds out of both sides of the Gram matrix regresses them out of the features.
    # Each tuning split repeats it: residuals sum to zero in a site, which leaks held-out labels.
    for _ in range(2):
        gram = remove_confounds(gram, confounds, fit_confounds(gram[train], train_confounds)).T
    scale = np.diagonal(gram)[train].mean()
    gram = gram / scale if scale > 1e-12 * raw_scale else np.zeros_like(gram)
    outputs = np.stack([learner(gram, train, y, candidates) for y in response[train].T], axis=-1)
    return outputs - outputs[:, train].mean(axis=1, keepdims=True)


def _build_solver(gram: np.ndarray) -> _Solver:
    """Return a `_Solver`. For a low-rank `gram`, Woodbury's identity makes it linear in scans."""
    triangle, pivots, rank, _ = lapack.dpstrf(gram, tol=1e-10, lower=True)
    if rank > len(gram) / 2:
        return partial(_solve_full_rank, gram)
    features = np.tril(triangle[:, : max(rank, 1)])[np.argsort(pivots)]

    def solve_low_rank(scales: np.ndarray, rhs: np.ndarray) -> np.ndarray:
        weighted = scales[:, None] * features
        return rhs - weighted @ _solve_shifted(weighted.T @ weighted, 1, weighted.T @ rhs)

    return solve_low_rank


def _solve_full_rank(gram: np.ndarray, scales: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    return _solve_shifted(gram.copy(), scales**-2, rhs / scales[:, None]) / scales[:, None]


def _solve_shifted(matrix: np.ndarray, shifts: np.ndarray | float, rhs: np.ndarray) -> np.ndarray:
    """Add `shifts` to the diagonal of the symmetric `matrix`, in place, and solve for `rhs`."""
    import torch  # reports import this module and do not need PyTorch

    matrix.flat[:: len(matrix) + 1] += shifts
    # Unlike SciPy, PyTorch releases the GIL here, and unlike NumPy it need not transpose `matrix`.
    factor = torch.linalg.cholesky(torch.from_numpy(matrix).mT)
    half = torch.linalg.solve_triangular(factor, torch.from_numpy(rhs), upper=False)
    return torch.linalg.solve_triangular(factor.mT, half, upper=True).numpy()


def _solve_logistic(
    gram: np.ndarray,
    solver: _Solver,
    cost: float,
    y: np.ndarray,
    dual: np.ndarray,
    logits: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Return `dual` and `logits = gram @ dual + intercept` by Newton's method; `dual` sums to 0."""

    def compute_loss(dual: np.ndarray, logits: np.ndarray) -> float:
        return cost * np.sum(np.logaddexp(0, logits) - y * logits) + dual @ logits / 2

    for _ in range(100):
        probabilities = expit(logits)
        weights = np.maximum(probabilities * (1 - probabilities), 1e-10)
        scales = np.sqrt(cost * weights)
        rhs = np.column_stack([scales * (logits + (y - probabilities) / weights), scales])
        response_dual, intercept_dual = scales * solver(scales, rhs).T
        intercept = response_dual.sum() / intercept_dual.sum()
        new_dual = response_dual - intercept * intercept_dual
        new_logits, loss = gram @ new_dual + intercept, compute_loss(dual, logits)
        # Convergence is quadratic, so the remaining error is about the square of the last step.
        while np.abs(new_logits - logits).max() >= 0.03:
            if compute_loss(new_dual, new_logits) < loss:
                break
            # A full step can overshoot if the classes are nearly separable.
            new_dual, new_logits = (dual + new_dual) / 2, (logits + new_logits) / 2
        else:
            return new_dual, new_logits
        dual, logits = new_dual, new_logits
    raise ConvergenceError(f"A baseline's logistic regression did not converge at C={cost:g}.")
