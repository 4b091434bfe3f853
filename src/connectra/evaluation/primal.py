"""Penalised linear models for many scans, solved iteratively from blocks of their features.

Each iteration reads every scan once, so time is linear in the scans, and no copy of the features
is made. The weights w and the intercept b of a candidate minimise

    sum_i loss(x_i'w + b, y_i) + penalty |w|^2 / 2,

where x_i has the confounds removed and a mean squared norm of 1, as in `kernels`.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit
from sklearn.kernel_approximation import Nystroem

from connectra._utils.arrays import (
    IndexedRows,
    LazyRows,
    Rows,
    allocate_array,
    iter_row_slices,
    release_pages,
)
from connectra.connectome.confounds import add_intercept, build_confound_solver
from connectra.data.repeats import subsample_indices
from connectra.evaluation.tuning import predict_best_candidate
from connectra.targets.base import Target

MAX_EXACT_SCANS = 1500  # training scans, up to which `kernels` solves the models exactly
MAX_ITERATIONS = 100
TOLERANCE = 1e-5  # on the relative decrease of the objective in one iteration
LANDMARK_COUNT = 1000  # scans that approximate a covariance or a non-linear kernel
_PRECONDITIONER_RANK = 200
_READ_ENTRIES = 2**19
_PRODUCT_ENTRIES = 2**16  # BLAS multiplies matrices of this size without a copy, twice as fast


@dataclass(frozen=True)
class Loss:
    """`evaluate` maps outputs and responses to the loss and its derivative, entry by entry."""

    evaluate: Callable[[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]
    curvature: float  # a typical second derivative


def _evaluate_squared_hinge(outputs: np.ndarray, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    violations = np.maximum(1 - (2 * y - 1) * outputs, 0)
    return violations**2, 2 * (1 - 2 * y) * violations


SQUARED_LOSS = Loss(lambda f, y: ((f - y) ** 2 / 2, f - y), 1.0)
LOGISTIC_LOSS = Loss(lambda f, y: (np.logaddexp(0, f) - y * f, expit(f) - y), 0.2)
SQUARED_HINGE_LOSS = Loss(_evaluate_squared_hinge, 1.5)


def predict_iteratively(
    feature_sets: Sequence[Rows],
    loss: Loss,
    penalties: np.ndarray,
    target: Target,
    y: np.ndarray,
    inner: np.ndarray,
    confounds: np.ndarray | None = None,
) -> np.ndarray:
    """Tune over `feature_sets` and `penalties`, and predict the test scans.

    Each feature set is float32, of shape (n_train + n_test, n_features). The other parameters are
    those of `kernels.compute_tuned_predictions`.
    """
    feature_sets = list(map(_store_features, feature_sets))
    response, scan_count = target.build_response(y), len(feature_sets[0])
    columns = np.empty((scan_count, 0)) if confounds is None else confounds

    solutions: dict[tuple[int, float], np.ndarray] = {}  # those of tuning start the final fit

    def fit_path(index: int, path: np.ndarray, train: np.ndarray, test: np.ndarray) -> np.ndarray:
        problem = LinearProblem(feature_sets[index], train, columns)
        start = solutions[index, path[0]] if len(train) == len(y) else 0
        responses = np.tile(response[train], len(path))
        weights = problem.fit_weights(responses, loss, path.repeat(target.output_size), start)
        for penalty, part in zip(path, np.hsplit(weights, len(path)), strict=True):
            solutions[index, penalty] = part
        outputs = problem.compute_outputs(weights, test)
        return outputs.reshape(len(test), len(path), -1).swapaxes(0, 1)

    def fit_candidates(train: np.ndarray, test: np.ndarray, index: int | None) -> np.ndarray:
        if index is None:
            indices = range(len(feature_sets))
            return np.vstack([fit_path(i, penalties, train, test) for i in indices])
        set_index, penalty_index = divmod(index, len(penalties))
        return fit_path(set_index, penalties[[penalty_index]], train, test)

    return predict_best_candidate(fit_candidates, target, y, inner, scan_count)


def approximate_kernel(features: Rows, landmarks: np.ndarray, **kernel: Any) -> np.ndarray:
    """Return Nystroem's features of a scikit-learn `kernel`, from the features `landmarks`."""
    mapping = Nystroem(n_components=len(landmarks), random_state=0, **kernel).fit(landmarks)
    blocks = iter_row_slices(features.shape, 2**23)
    return np.vstack([mapping.transform(features[rows]) for rows in blocks], dtype=np.float32)


def iter_row_blocks(features: Rows, rows: np.ndarray) -> Iterator[tuple[slice, np.ndarray]]:
    """Yield slices of `rows` with their `features`, which fit in the CPU cache."""
    for part in iter_row_slices((len(rows), features.shape[1]), _READ_ENTRIES):
        yield part, features[rows[part]]


def _store_features(features: Rows) -> Rows:
    """Return a float16 copy of `features`, unless they are an array. Each is read many times."""
    if isinstance(features, np.ndarray):
        return features
    import torch  # it converts float16 several times as fast as NumPy

    values = allocate_array(features.shape, np.float16)
    for rows in iter_row_slices(features.shape, 2**20):
        torch.from_numpy(values[rows]).copy_(torch.from_numpy(features[rows]))
        release_pages(values[rows])
    stored = IndexedRows(values, np.arange(len(values)))
    return LazyRows(features.shape, lambda rows: torch.from_numpy(stored[rows]).float().numpy())


class LinearProblem:
    """The features of the rows `train`, without the `confounds` (n_scans, n_confounds)."""

    def __init__(self, features: Rows, train: np.ndarray, confounds: np.ndarray) -> None:
        self._features, self._train = features, train
        centred = confounds - confounds[train].mean(axis=0)
        self._design = add_intercept(centred, len(centred)).astype(np.float32)
        solver = build_confound_solver(centred[train], len(train)).astype(np.float32)
        blocks = iter_row_blocks(features, train)
        self._confound_coef = np.asarray(sum(solver[:, part] @ block for part, block in blocks))
        raw_sum = residual_sum = 0.0
        for part, block in iter_row_blocks(features, train):
            raw_sum += float(np.vdot(block, block))
            residuals = block - self._design[train[part]] @ self._confound_coef
            residual_sum += float(np.vdot(residuals, residuals))
        is_constant = residual_sum <= 1e-10 * raw_sum
        self._scale = 0.0 if is_constant else (len(train) / residual_sum) ** 0.5

    def fit_weights(
        self, y: np.ndarray, loss: Loss, penalties: np.ndarray, start: Any = 0
    ) -> np.ndarray:
        """Return the weights (n_features, n_columns) for `y` (n_train, n_columns).

        Column j has the penalty ``penalties[j]``. L-BFGS runs from the weights `start`, in
        coordinates in which the leading principal components have the curvature of the others
        (Ma and Belkin 2017).
        """
        axes, variances = self._estimate_components()
        curvatures = loss.curvature * variances[:, None] + penalties
        steps = (curvatures**-0.5).astype(np.float32)
        intercept_step = (loss.curvature * len(y)) ** -0.5

        def precondition(values: np.ndarray) -> np.ndarray:
            values = values.astype(np.float32)
            return steps[0] * values + axes.T @ ((steps - steps[0]) * (axes @ values))

        def compute_objective(flat: np.ndarray) -> tuple[float, np.ndarray]:
            values = flat.reshape(-1, len(penalties))
            weights = start + precondition(values[1:])
            total, gradient, by_intercept = self._evaluate_loss(
                weights, intercept_step * values[0], y, loss
            )
            total += np.sum(penalties * weights**2) / 2
            gradient = precondition(gradient + penalties * weights)
            return total, np.vstack([intercept_step * by_intercept, gradient]).ravel()

        origin = np.zeros((1 + axes.shape[1], len(penalties)))
        limits = {"maxiter": MAX_ITERATIONS, "ftol": TOLERANCE}
        fit = minimize(compute_objective, origin.ravel(), (), "L-BFGS-B", jac=True, options=limits)
        return start + precondition(fit.x.reshape(origin.shape)[1:])

    def compute_outputs(self, weights: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """Return the outputs (n_rows, n_columns), whose mean over the training rows is zero."""
        products = [block @ weights for _, block in iter_row_blocks(self._features, rows)]
        fitted = self._design[rows] @ (self._confound_coef @ weights)
        return self._scale * (np.vstack(products) - fitted).astype(float)

    def _evaluate_loss(
        self, weights: np.ndarray, intercepts: np.ndarray, y: np.ndarray, loss: Loss
    ) -> tuple[float, np.ndarray, np.ndarray]:
        """Return the summed loss, and its gradients by `weights` and by `intercepts`."""
        design, weights = self._design[self._train], np.asfortranarray(self._scale * weights)
        offsets = intercepts - design @ (self._confound_coef @ weights)
        losses, slopes = np.empty(y.shape), np.empty(y.shape, np.float32)
        gradient = np.zeros_like(weights.T, order="C")
        for part, block in iter_row_blocks(self._features, self._train):
            pieces = list(iter_row_slices(block.shape, max(_PRODUCT_ENTRIES, 6 * len(weights))))
            outputs = np.vstack([block[piece] @ weights for piece in pieces]) + offsets[part]
            losses[part], slopes[part] = loss.evaluate(outputs, y[part])
            for piece in pieces:
                gradient += slopes[part][piece].T @ block[piece]
        gradient -= slopes.T @ design @ self._confound_coef
        return losses.sum(), self._scale * gradient.T, slopes.sum(axis=0, dtype=float)

    def _estimate_components(self) -> tuple[np.ndarray, np.ndarray]:
        """Return the leading axes (rank, n_features), and their sums of squares, ascending."""
        rows = self._train[subsample_indices(len(self._train), LANDMARK_COUNT)[::2]]
        sample = self._scale * (self._features[rows] - self._design[rows] @ self._confound_coef)
        values, vectors = np.linalg.eigh((sample @ sample.T).astype(float))
        values, vectors = values[-_PRECONDITIONER_RANK:], vectors[:, -_PRECONDITIONER_RANK:]
        values = np.maximum(values, 1e-4 * values[-1] + 1e-12)
        axes = (vectors / np.sqrt(values)).T.astype(np.float32) @ sample
        return axes, values * len(self._train) / len(rows)
