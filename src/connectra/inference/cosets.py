"""Sign flips whose scores come from a Walsh-Hadamard transform instead of a matrix product.

Each group gets a random 10-bit key. Flip f gives it the sign (-1)^(number of bits in f & key), so
the 1,024 flips form a subgroup H of all flips. A batch is a coset: H times random signs, or H
itself in the first batch. Multiplying all batches by any one of their flips leaves their
distribution unchanged, so the test is exact. Any two flips are independent,
so a p-value has the same variance as with independent flips.
"""

from typing import NamedTuple

import numpy as np

from connectra._utils.compilation import compile_helper, compile_kernel
from connectra._utils.random_streams import create_replicate_rng

COSET_SIZE = 4**5


class Coset(NamedTuple):
    """The flips with the indices `members` in one coset. `signs` and `keys` have shape (n,)."""

    signs: np.ndarray
    keys: np.ndarray
    members: np.ndarray

    def build_signs(self) -> np.ndarray:
        """Return each flip's sign of each row, shape (members, n)."""
        parities = np.bitwise_count(self.members[:, None] & self.keys).view(np.int8) & 1
        return (1 - 2 * parities) * self.signs

    def compute_products(
        self, columns: np.ndarray, values: np.ndarray, span: slice, scales: np.ndarray
    ) -> np.ndarray:
        """Return ``scales * (signs * columns) @ values[:, span]`` of each flip, (members, c, span).

        `columns` has shape (c, n), and `scales` (members,).
        """
        products = np.empty((len(self.members), len(columns), span.stop - span.start), np.float32)
        weights = columns * self.signs
        _transform_rows(weights, self.keys, self.members, values, span.start, scales, products)
        return products


def draw_coset(group_codes: np.ndarray, flips: int, index: int, seed: int) -> Coset:
    """Return the batch `index` of the data and `flips` flips. Flip 0 of batch 0 is the data."""
    group_count, coset_count = group_codes.max() + 1, flips // COSET_SIZE + 1
    rng = create_replicate_rng(seed, "flip subgroup")
    keys = rng.integers(COSET_SIZE, size=group_count, dtype=np.uint16)
    # Omitting the last flips instead of random ones would make the cosets non-exchangeable.
    available_count = coset_count * COSET_SIZE - 1
    omitted = 1 + rng.choice(available_count, available_count - flips, replace=False)
    members = np.setdiff1d(np.arange(COSET_SIZE), omitted - index * COSET_SIZE).astype(np.uint16)
    signs = np.ones(group_count, np.float32)
    if index:
        signs -= 2 * create_replicate_rng(seed, "flip coset", index).integers(2, size=group_count)
    return Coset(signs[group_codes], keys[group_codes], members)


@compile_kernel
def _transform_rows(
    weights: np.ndarray,
    keys: np.ndarray,
    members: np.ndarray,
    values: np.ndarray,
    start: int,
    scales: np.ndarray,
    products: np.ndarray,
) -> None:
    """Sum the weighted rows of `values` by key, and write the sums' transform to `products`."""
    width = products.shape[2]
    sums = np.empty((COSET_SIZE, width), np.float32)
    for column in range(len(weights)):
        sums[:] = 0
        for row in range(len(values)):
            source, target, weight = values[row, start:], sums[keys[row]], weights[column, row]
            for k in range(width):
                target[k] += weight * source[k]
        _transform_inplace(sums.ravel(), width)
        for flip in range(len(members)):
            source, target, scale = sums[members[flip]], products[flip, column], scales[flip]
            for k in range(width):
                target[k] = scale * source[k]


@compile_helper
def _transform_inplace(entries: np.ndarray, stride: int) -> None:
    """Apply the radix-4 Walsh-Hadamard transform to the rows, of `stride` consecutive `entries`."""
    while stride < len(entries):
        for start in range(0, len(entries), 4 * stride):
            a, b = entries[start:], entries[start + stride :]
            c, d = entries[start + 2 * stride :], entries[start + 3 * stride :]
            for k in range(stride):
                sum_ab, difference_ab = a[k] + b[k], a[k] - b[k]
                sum_cd, difference_cd = c[k] + d[k], c[k] - d[k]
                a[k], b[k] = sum_ab + sum_cd, difference_ab + difference_cd
                c[k], d[k] = sum_ab - sum_cd, difference_ab - difference_cd
        stride *= 4
