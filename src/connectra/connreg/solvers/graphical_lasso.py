"""Warm-started graphical lasso with one penalty per entry (Friedman et al. 2008)."""

import numpy as np

from connectra._utils.compilation import compile_helper, compile_kernel

MAX_SWEEPS = 2000
_RUN_LENGTH = 16


@compile_helper
def find_nonzeros(values: np.ndarray, indices: np.ndarray) -> int:
    """Write the indices of the nonzero `values` to `indices`, and return their number."""
    count = 0
    for start in range(0, len(values), _RUN_LENGTH):
        run, total = values[start : start + _RUN_LENGTH], 1.0
        if len(run) == _RUN_LENGTH:  # a vectorised sum skips the zeros of a sparse row
            total = 0.0
            for k in range(_RUN_LENGTH):
                total += abs(run[k])
        for k in range(len(run) if total else 0):
            indices[count] = start + k
            count += run[k] != 0
    return count


@compile_helper
def _regress_column(
    j: int,
    sample_covariance: np.ndarray,
    penalty: np.ndarray,
    covariance: np.ndarray,
    precision: np.ndarray,
    tolerance: float,
    inverse_scales: np.ndarray,
    active: np.ndarray,
    slopes: np.ndarray,
    column: np.ndarray,
) -> int:
    """Regress variable `j` on the others by an active-set lasso, and return the size of that set.

    Writes the set to `active`, its coefficients to `slopes` and their product with `covariance` to
    `column`. The nonzero entries of ``precision[j]`` mark the set.
    """
    size, diagonal, precision[j, j] = len(sample_covariance), precision[j, j], 0.0
    active_count, precision[j, j] = find_nonzeros(precision[j], active), diagonal
    for k in range(size):
        column[k] = 0.0
    for a in range(active_count):
        i = active[a]
        slopes[a] = slope = -precision[j, i] / precision[j, j]
        for k in range(size):
            column[k] += slope * covariance[i, k]
    while True:
        for _ in range(MAX_SWEEPS):
            max_change = 0.0
            for a in range(active_count):
                i = active[a]
                z = sample_covariance[j, i] - column[i] + covariance[i, i] * slopes[a]
                updated = np.copysign(max(abs(z) - penalty[j, i], 0.0), z) * inverse_scales[i] ** 2
                change, slopes[a] = updated - slopes[a], updated
                if change != 0:
                    max_change = max(max_change, abs(change) / inverse_scales[i])
                    for k in range(size):
                        column[k] += change * covariance[i, k]
            if max_change * inverse_scales[j] < tolerance:
                break
        violation_count = 0
        for k in range(size):  # branch-free, so that the usual case of no violation is vectorised
            is_violated = abs(sample_covariance[j, k] - column[k]) > penalty[j, k]
            violation_count += is_violated & (precision[j, k] == 0)
        solved_count = active_count
        for k in range(size if violation_count else 0):
            if abs(sample_covariance[j, k] - column[k]) > penalty[j, k] and precision[j, k] == 0:
                active[active_count], slopes[active_count], precision[j, k] = k, 0.0, 1.0
                active_count += 1
        if active_count == solved_count:
            column[j] = covariance[j, j]
            return active_count


@compile_kernel
def solve_graphical_lasso(
    sample_covariance: np.ndarray,
    penalty: np.ndarray,
    covariance: np.ndarray,
    precision: np.ndarray,
    tolerance: float,
) -> bool:
    """Minimise -log det Omega + tr(S Omega) + sum P |Omega| by dual block coordinate descent.

    `precision` and its inverse `covariance` contain the initial value and receive the solution.
    Returns whether a sweep changed no correlation by more than `tolerance`.
    """
    size = len(sample_covariance)
    active, work = np.empty(size, np.uint32), np.empty((3, size))
    slopes, column, inverse_scales = work[0], work[1], work[2]
    for j in range(size):
        inverse_scales[j] = 1 / np.sqrt(sample_covariance[j, j] + penalty[j, j])
        column[j] = 1 / (inverse_scales[j] * np.sqrt(covariance[j, j]))
    # The rows are padded: at a stride that is a power of two, a column does not fit in the cache.
    result, covariance = covariance, np.empty((size, size // 16 * 16 + 24))
    for j in range(size):  # a congruence sets the diagonal and keeps the matrix definite
        factor = column[j]
        for k in range(size):
            covariance[j, k] = result[j, k] * factor * column[k]

    is_converged = False
    for _ in range(MAX_SWEEPS):
        changed_count, is_definite = 0, True
        for j in range(size):
            active_count = _regress_column(
                j,
                sample_covariance,
                penalty,
                covariance,
                precision,
                tolerance,
                inverse_scales,
                active,
                slopes,
                column,
            )
            conditional_variance = covariance[j, j]
            for a in range(active_count):
                conditional_variance -= slopes[a] * column[active[a]]
            is_definite = conditional_variance > 0.5 * penalty[j, j]
            if not is_definite:
                break
            max_change = tolerance / inverse_scales[j]
            for k in range(size):
                changed_count += abs(column[k] - covariance[j, k]) * inverse_scales[k] >= max_change
                covariance[j, k] = column[k]
            for k in range(size):
                covariance[k, j] = column[k]
            for a in range(active_count):
                precision[j, active[a]] = -slopes[a] / conditional_variance
            precision[j, j] = 1 / conditional_variance

        if not is_definite:  # infeasible warm start; S plus the diagonal penalty is feasible
            for j in range(size):
                for k in range(size):
                    covariance[j, k], precision[j, k] = sample_covariance[j, k], 0.0
                covariance[j, j] += penalty[j, j]
                precision[j, j] = 1.0
        elif changed_count == 0:
            _symmetrize_precision(precision, active)
            is_converged = True
            break
    for j in range(size):
        for k in range(size):
            result[j, k] = covariance[j, k]
    return is_converged


@compile_helper
def _symmetrize_precision(precision: np.ndarray, indices: np.ndarray) -> None:
    """Average each pair of entries in place; the pair is zero if either of them is."""
    for j in range(len(precision)):
        for k in indices[: find_nonzeros(precision[j], indices)]:
            mean = (precision[j, k] + precision[k, j]) / 2
            precision[j, k] = precision[k, j] = mean if precision[k, j] != 0 else 0.0
