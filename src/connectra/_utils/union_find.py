"""The root search of a union-find forest, for compiled kernels."""

import numpy as np

from connectra._utils.compilation import compile_helper


@compile_helper
def find_root(parents: np.ndarray, node: int) -> int:
    """Return the root of `node`, and halve its path in `parents`."""
    while parents[node] != node:
        parents[node] = parents[parents[node]]
        node = parents[node]
    return node
