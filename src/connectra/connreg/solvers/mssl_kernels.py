"""Compiled inner loops of mSSL, which use sufficient statistics only.

They are written as explicit loops over contiguous arrays, which Numba compiles quickly.
"""

import numpy as np

from connectra._utils.compilation import compile_helper, compile_kernel
from connectra.connreg.solvers.graphical_lasso import (
    MAX_SWEEPS,
    find_nonzeros,
    solve_graphical_lasso,
)

MIN_SLAB_WEIGHT = 1e-3  # otherwise the weight collapses at the first spike rate
MIN_SCREENED_COEF_COUNT = 2**13
_SKIP_TOLERANCE = 0.1  # relative to the solver's tolerance


@compile_helper
def _compute_density_ratio(value: float, slab: float, spike: float) -> float:
    """Return the ratio of the spike's Laplace density to the slab's at `value`."""
    return spike / slab * np.exp(np.float32(-min((spike - slab) * abs(value), 80.0)))


@compile_helper
def _compute_slab_probability(value: float, weight: float, slab: float, spike: float) -> float:
    """Return the posterior probability that an entry equal to `value` is drawn from the slab."""
    return weight / (weight + (1 - weight) * _compute_density_ratio(value, slab, spike))


@compile_helper
def _optimize_slab_weight(coef: np.ndarray, coef_count: int, spike: float) -> float:
    """Return the slab weight theta that maximises the log posterior, by Newton's method.

    Of the model's `coef_count` coefficients, those that `coef` omits are zero.
    """
    # The spike-to-slab density ratios of the non-zero coefficients do not depend on theta.
    ratios, nonzero_count = np.empty(coef.size + 1), 0
    for j in range(coef.shape[0]):
        for k in range(coef.shape[1]):
            ratios[nonzero_count] = coef[j, k]
            nonzero_count += coef[j, k] != 0
    for index in range(nonzero_count):
        ratios[index] = _compute_density_ratio(ratios[index], 1.0, spike)
    weight, zero_count = MIN_SLAB_WEIGHT, coef_count - nonzero_count
    for _ in range(50):
        # Times theta (1 - theta), the slope is (sum of slab probabilities) - theta (2 pM - 1).
        probability = weight / (weight + (1 - weight) * spike)
        total, squares = zero_count * probability, zero_count * (probability - weight) ** 2
        for index in range(nonzero_count):
            probability = weight / (weight + (1 - weight) * ratios[index])
            total += probability
            squares += (probability - weight) ** 2
        slope = total - weight * (2 * coef_count - 1)
        curvature = squares + weight**2 * (coef_count - 1) + 1e-300
        step = weight * (1 - weight) * slope / curvature
        previous, weight = weight, min(max(weight + step, MIN_SLAB_WEIGHT), 0.999)
        if abs(weight - previous) < 1e-5 * weight:
            break
    return weight


@compile_helper
def _fill_cutoffs(
    cutoffs: np.ndarray, diagonal: np.ndarray, weight: float, sample_size: float, spike: float
) -> None:
    """Write each edge's threshold on the score, below which a coefficient is zero."""
    zero_probability = _compute_slab_probability(0.0, weight, 1.0, spike)
    rate_at_zero = spike - (spike - 1) * zero_probability
    log_penalty = -2 * sample_size * np.log(zero_probability)
    for k in range(len(cutoffs)):
        w = diagonal[k]
        is_refined = (rate_at_zero - 1) ** 2 > log_penalty * w
        is_refined &= 4 * w * (spike - 1) ** 2 > sample_size
        cutoffs[k] = np.sqrt(log_penalty * w) + 1 if is_refined else rate_at_zero


@compile_kernel
def find_active_edges(
    coef: np.ndarray,
    weight: float,
    cross: np.ndarray,
    diagonal: np.ndarray,
    starts: np.ndarray,
    sample_size: float,
    spike: float,
) -> np.ndarray:
    """Return a mask of the edges whose coefficients `ascend_coefficients` can change at `weight`.

    The others have no neighbour in Omega, no selected coefficient and no score above the cutoff.
    """
    cutoffs, is_active = np.empty(len(diagonal)), np.empty(len(diagonal), np.bool_)
    _fill_cutoffs(cutoffs, diagonal, weight, sample_size, spike)
    for k in range(len(diagonal)):
        is_active[k] = starts[k + 1] - starts[k] > 1
    for j in range(len(coef)):
        for k in range(len(diagonal)):
            is_active[k] |= (coef[j, k] != 0) | (abs(diagonal[k] * cross[j, k]) > cutoffs[k])
    return is_active


@compile_kernel
def ascend_coefficients(
    coef: np.ndarray,
    weight: float,
    gram: np.ndarray,
    cross: np.ndarray,
    diagonal: np.ndarray,
    starts: np.ndarray,
    neighbours: np.ndarray,
    entries: np.ndarray,
    sample_size: float,
    spike: float,
    tolerance: float,
    coef_count: int,
    sweep_count: int,
) -> tuple[float, bool, int]:
    """Alternate coordinate ascent on `coef`, (p, M), in place, with updates of its slab weight.

    `gram` is X'X and `cross` is X'Y. Omega is given as its `diagonal` and in CSR form (`starts`,
    `neighbours`, `entries`). The slab rate is 1. Returns the new weight, whether the ascent
    converged (no coefficient changed by both 0.1% and `tolerance` standard errors), and the updated
    `sweep_count`. `coef_count` is the size of the whole model. From `MIN_SCREENED_COEF_COUNT`, it
    stops after one update of the weight, which changes the active edges.
    """
    column_count, edge_count = coef.shape
    # X'R Omega is target - gram @ coupled, so a coefficient that stays at zero costs no product.
    target, coupled = np.empty((column_count, edge_count)), np.empty((column_count, edge_count))
    for j in range(column_count):
        for k in range(edge_count):
            from_cross = from_coef = 0.0
            for index in range(starts[k], starts[k + 1]):
                from_cross += entries[index] * cross[j, neighbours[index]]
                from_coef += entries[index] * coef[j, neighbours[index]]
            target[j, k], coupled[j, k] = from_cross, from_coef
    scores, cutoffs = np.empty(edge_count), np.empty(edge_count)
    while sweep_count < MAX_SWEEPS:
        _fill_cutoffs(cutoffs, diagonal, weight, sample_size, spike)
        first_sweep, is_changing = sweep_count, True
        while is_changing and sweep_count < MAX_SWEEPS:
            sweep_count += 1
            is_changing = False
            for j in range(column_count):
                for k in range(edge_count):
                    scores[k] = target[j, k]
                for i in range(column_count):
                    off_diagonal = gram[j, i] if i != j else 0.0
                    for k in range(edge_count):
                        scores[k] -= off_diagonal * coupled[i, k]
                coupled_row, gram_diagonal = coupled[j], gram[j, j]
                for k in range(edge_count):
                    old, new, curvature = coef[j, k], 0.0, sample_size * diagonal[k]
                    z = scores[k] - gram_diagonal * coupled_row[k] + curvature * old
                    if abs(z) > cutoffs[k]:
                        probability = _compute_slab_probability(old, weight, 1.0, spike)
                        rate = spike - (spike - 1) * probability
                        new = np.copysign(max(abs(z) - rate, 0.0), z) * (1 / curvature)
                    if new != old:
                        coef[j, k] = new
                        for index in range(starts[k], starts[k + 1]):
                            coupled_row[neighbours[index]] += entries[index] * (new - old)
                        change = abs(new - old)
                        standardized_change = change * np.sqrt(curvature)
                        is_changing |= change > 1e-3 * abs(old) and standardized_change > tolerance
        weight = _optimize_slab_weight(coef, coef_count, spike)
        if sweep_count == first_sweep + 1 and not is_changing:
            return weight, True, sweep_count
        if coef_count >= MIN_SCREENED_COEF_COUNT:
            break
    return weight, False, sweep_count


@compile_kernel
def update_precision(
    precisions: np.ndarray,
    covariances: np.ndarray,
    states: np.ndarray,
    solved_coef: np.ndarray,
    weight: float,
    products: np.ndarray,
    bounds: np.ndarray,
    coef: np.ndarray,
    cross_term: np.ndarray,
    sample_size: float,
    slab: float,
    spike: float,
    tolerance: float,
) -> tuple[float, float, bool]:
    """Run one E-step and one graphical lasso on each block of Omega, in place.

    `precisions`, `covariances` and `products` are the concatenated, flattened blocks of Omega, its
    inverse and Y'Y; block b covers edges ``bounds[b]:bounds[b + 1]``. `cross_term` is
    X'Y - X'X coef / 2. Returns the new slab weight, the largest change in Omega on the partial
    correlation scale, and whether every block converged.

    A higher `spike` does not move a converged block whose entries are all in the slab, so it is
    skipped until `coef` differs from `solved_coef`, that of its last update. A row of `states`,
    (blocks, 3), has that update's squared error, initially 1, and the sums from `_fill_penalty`.
    """
    edge_count = coef.shape[1]
    pair_count = edge_count * (edge_count - 1) / 2
    zero_probability = _compute_slab_probability(0.0, weight, slab, spike)
    slab_count, change, converged, offset = pair_count * zero_probability, 0.0, True, 0
    for block in range(len(bounds) - 1):
        first, size = bounds[block], bounds[block + 1] - bounds[block]
        if size == 1:  # most blocks of a whole-brain atlas; the solution has a closed form
            squares = products[offset]
            for j in range(len(coef)):
                squares -= 2 * coef[j, first] * cross_term[j, first]
            variance = (squares + slab) / sample_size
            change = max(change, (1 - precisions[offset] * variance) ** 2)
            precisions[offset], covariances[offset] = 1 / variance, variance
            offset += 1
            continue
        end = offset + size * size
        precision = precisions[offset:end].reshape(size, size)
        drift, state = 0.0, states[block]
        for j in range(len(coef)):
            for k in range(size):
                step = coef[j, first + k] - solved_coef[j, first + k]
                drift = max(drift, step**2 * precision[k, k])
        if max(state[0], drift) > (_SKIP_TOLERANCE * tolerance) ** 2:
            sample, penalty = np.empty((size, size)), np.empty((size, size))
            previous = precision.copy()
            _fill_sample_covariance(
                sample, products[offset:end], coef, cross_term, first, sample_size
            )
            state[1], state[2], excess = _fill_penalty(
                penalty, precision, weight, slab, spike, sample_size
            )
            covariance = covariances[offset:end].reshape(size, size)
            is_solved = solve_graphical_lasso(sample, penalty, covariance, precision, tolerance)
            step = _compute_max_squared_change(precision, previous)
            converged, change = converged and is_solved, max(change, step)
            state[0] = max(step, excess**2) if is_solved else 1.0
            for j in range(len(coef)):
                for k in range(first, first + size):
                    solved_coef[j, k] = coef[j, k]
        slab_count += state[1] - state[2] * zero_probability
        offset = end
    return max(slab_count / max(edge_count - 1 + pair_count, 1), 1e-12), np.sqrt(change), converged


@compile_helper
def _fill_sample_covariance(
    sample: np.ndarray,
    products: np.ndarray,
    coef: np.ndarray,
    cross_term: np.ndarray,
    first: int,
    sample_size: float,
) -> None:
    """Write R'R / n of the block at edge `first`. R'R = Y'Y - coef' C - C' coef, C = cross_term."""
    size = len(sample)
    for k in range(size):  # by rows only, because the columns of a large block miss the cache
        row, target = products[k * size :], sample[k]
        for m in range(size):
            target[m] = row[m] / sample_size
        for j in range(len(coef)):
            slopes, row = coef[j, first:], cross_term[j, first:]
            slope, term = slopes[k] / sample_size, row[k] / sample_size
            for m in range(size):
                target[m] -= slope * row[m] + term * slopes[m]


@compile_helper
def _fill_penalty(
    penalty: np.ndarray,
    precision: np.ndarray,
    weight: float,
    slab: float,
    spike: float,
    sample_size: float,
) -> tuple[float, float, float]:
    """Write the E-step's penalties of one block.

    Returns its nonzero pairs' total slab probability, their number, and the largest excess of
    their penalties over the slab's.
    """
    zero_rate = spike - (spike - slab) * _compute_slab_probability(0.0, weight, slab, spike)
    indices, total, count, excess = np.empty(len(penalty), np.uint32), 0.0, 0.0, 0.0
    for k in range(len(penalty)):
        for m in range(len(penalty)):
            penalty[k, m] = zero_rate / sample_size
        for m in indices[: find_nonzeros(precision[k, :k], indices)]:
            probability = _compute_slab_probability(precision[k, m], weight, slab, spike)
            penalty[k, m] = penalty[m, k] = (spike - (spike - slab) * probability) / sample_size
            total, count = total + probability, count + 1
            excess = max(excess, penalty[k, m] - slab / sample_size)
        penalty[k, k] = slab / sample_size
    return total, count, excess


@compile_helper
def _compute_max_squared_change(precision: np.ndarray, previous: np.ndarray) -> float:
    """Return the largest squared change of an entry, on the partial correlation scale."""
    change, steps = 0.0, np.empty(len(precision))
    indices = np.empty(len(precision), np.uint32)
    for k in range(len(precision)):
        for m in range(k + 1):
            steps[m] = precision[k, m] - previous[k, m]
        for m in indices[: find_nonzeros(steps[: k + 1], indices)]:
            change = max(change, steps[m] ** 2 / (precision[k, k] * precision[m, m]))
    return change


@compile_kernel
def compress_precision(
    precisions: np.ndarray, bounds: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return the diagonal and the CSR arrays of Omega, from its flattened blocks."""
    count = 0
    for index in range(len(precisions)):
        count += precisions[index] != 0
    diagonal, starts = np.empty(bounds[-1]), np.empty(bounds[-1] + 1, np.uint32)
    neighbours, entries = np.empty(count, np.uint32), np.empty(count)
    indices = np.empty(bounds[-1], np.uint32)
    count = offset = starts[0] = 0
    for block in range(len(bounds) - 1):
        first, size = bounds[block], bounds[block + 1] - bounds[block]
        for k in range(size):
            row = precisions[offset : offset + size]
            for m in indices[: find_nonzeros(row, indices)]:
                neighbours[count], entries[count] = first + m, row[m]
                count += 1
            diagonal[first + k], starts[first + k + 1], offset = row[k], count, offset + size
    return diagonal, starts, neighbours, entries
