"""Binary graphs as bit sets, and the kernels that count their triangles and shortest paths.

A graph is a uint64 array of shape (n_regions, n_words), in which bit j of row i is the edge (i, j).
Every public function takes or returns a stack of graphs.
"""

from typing import Any

import numpy as np
from numba import types
from numba.extending import intrinsic

from connectra._utils.compilation import compile_helper, compile_kernel

_ONE, _WORD_BITS = np.uint64(1), np.uint64(64)


def pack_bits(mask: np.ndarray) -> np.ndarray:
    """Convert the last axis of the Boolean `mask` to uint64 words."""
    packed = np.packbits(mask, axis=-1, bitorder="little")
    padding = [(0, 0)] * (mask.ndim - 1) + [(0, -packed.shape[-1] % 8)]
    return np.pad(packed, padding).view("<u8")


@intrinsic
def count_bits(_: Any, word: Any) -> Any:
    """Return the population count of a uint64 `word`. Numba has no `np.bitwise_count`."""
    return types.uint64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


@compile_helper
def find_first_node(word: np.uint64, word_index: int) -> np.uint64:
    """Return the node of the lowest set bit of `word`."""
    return np.uint64(word_index) * _WORD_BITS + count_bits(~word & (word - _ONE))


@compile_kernel
def compute_clustering(graphs: np.ndarray) -> np.ndarray:
    """Return the fraction of each node's pairs of neighbours that are adjacent."""
    result = np.zeros(graphs.shape[:2])
    for index, graph in enumerate(graphs):
        for node in range(len(graph)):
            degree, shared_count = 0, np.uint64(0)
            for word_index in range(graph.shape[1]):
                word = graph[node, word_index]
                while word:
                    neighbor = find_first_node(word, word_index)
                    word &= word - _ONE
                    degree += 1
                    for k in range(graph.shape[1]):
                        shared_count += count_bits(graph[node, k] & graph[neighbor, k])
            result[index, node] = shared_count / max(degree * (degree - 1), 1)
    return result


@compile_kernel
def compute_efficiency(graphs: np.ndarray, subsets: np.ndarray) -> np.ndarray:
    """Return the mean of 1 / distance in the subgraph of each of a graph's node `subsets`.

    `subsets` has shape (n_graphs, n_subsets, n_words). A pair without a path contributes 0.
    """
    result, (node_count, word_count) = np.zeros(subsets.shape[:2]), graphs.shape[1:]
    frontier, reached = np.zeros(word_count, np.uint64), np.zeros(word_count, np.uint64)
    unvisited = np.zeros(node_count + 1, np.uint64)
    for index, graph in enumerate(graphs):
        for subset_index, subset in enumerate(subsets[index]):
            size, total = 0, 0.0
            for word_index in range(word_count):
                word = subset[word_index]
                while word:
                    source = find_first_node(word, word_index)
                    word &= word - _ONE
                    size += 1
                    total += _sum_inverse_distances(
                        graph, subset, source, frontier, reached, unvisited
                    )
            result[index, subset_index] = total / max(size * (size - 1), 1)
    return result


@compile_helper
def _sum_inverse_distances(
    graph: np.ndarray,
    subset: np.ndarray,
    source: np.uint64,
    frontier: np.ndarray,
    reached: np.ndarray,
    unvisited: np.ndarray,
) -> float:
    """Search `subset` from `source`. The last three arguments are buffers.

    The search is bottom-up: each unvisited node is intersected with the frontier.
    """
    total, unvisited_count, distance = 0.0, 0, 1
    for word_index in range(len(subset)):
        frontier[word_index] = subset[word_index] & graph[source, word_index]
        total += count_bits(frontier[word_index])
        word = subset[word_index] & ~frontier[word_index]
        while word:
            unvisited[unvisited_count] = node = find_first_node(word, word_index)
            unvisited_count += node != source
            word &= word - _ONE
    while unvisited_count:
        distance, remaining_count = distance + 1, 0
        for k in range(len(subset)):
            reached[k] = 0
        for position in range(unvisited_count):
            node, overlap = unvisited[position], np.uint64(0)
            for k in range(len(subset)):
                overlap |= graph[node, k] & frontier[k]
            reached[node // _WORD_BITS] |= np.uint64(overlap != 0) << (node % _WORD_BITS)
            unvisited[np.uint64(remaining_count)] = node
            remaining_count += overlap == 0
        if remaining_count == unvisited_count:
            break
        total += (unvisited_count - remaining_count) / distance
        unvisited_count = remaining_count
        for k in range(len(subset)):
            frontier[k] = reached[k]
    return total


@compile_kernel
def compute_betweenness(graphs: np.ndarray) -> np.ndarray:
    """Return the mean over pairs of other nodes of the fraction of shortest paths through a node.

    This is the algorithm of Brandes (2001). A pair without a path contributes 0.
    """
    result, (node_count, word_count) = np.zeros(graphs.shape[:2]), graphs.shape[1:]
    bit_sets = np.zeros((3, word_count), np.uint64)
    arcs = np.empty((node_count * node_count // 2 + 1, 2), np.uint32)
    path_counts, sums = np.zeros(node_count), np.zeros(node_count)
    reciprocals = np.zeros(node_count)
    for index, graph in enumerate(graphs):
        for source in range(node_count):
            arc_count = _count_paths(graph, source, bit_sets, arcs, path_counts)
            for node in range(node_count):
                sums[node], reciprocals[node] = 0, 1 / max(path_counts[node], 1)
            for position in range(arc_count - 1, -1, -1):
                parent, child = arcs[np.uint64(position), 0], arcs[np.uint64(position), 1]
                sums[parent] += reciprocals[child] + sums[child]
            for node in range(node_count):
                dependency = path_counts[node] * sums[node]
                result[index, node] += dependency / max((node_count - 1) * (node_count - 2), 1)
    return result


@compile_helper
def _count_paths(
    graph: np.ndarray, source: int, bit_sets: np.ndarray, arcs: np.ndarray, path_counts: np.ndarray
) -> int:
    """Fill `path_counts` with the numbers of shortest paths from `source`; return the arc count.

    `arcs` receives the (parent, child) edges of those paths by distance, except those of `source`.
    """
    frontier, reached, visited = bit_sets[0], bit_sets[1], bit_sets[2]
    for node in range(len(graph)):
        path_counts[node] = (graph[source, node >> 6] >> np.uint64(node & 63)) & _ONE
    for k in range(len(frontier)):
        frontier[k] = visited[k] = graph[source, k]
    visited[source >> 6] |= _ONE << np.uint64(source & 63)
    arc_count, level_start = np.uint64(0), -1
    while level_start < np.int64(arc_count):
        level_start = np.int64(arc_count)
        for child_word in range(len(frontier)):
            children = np.uint64(0)
            for parent_word in range(len(frontier)):
                parents = frontier[parent_word]
                while parents:
                    parent = find_first_node(parents, parent_word)
                    parents &= parents - _ONE
                    found = graph[parent, child_word] & ~visited[child_word]
                    children |= found
                    path_count = path_counts[parent]
                    while found:
                        child = find_first_node(found, child_word)
                        found &= found - _ONE
                        path_counts[child] += path_count
                        arcs[arc_count, 0], arcs[arc_count, 1] = parent, child
                        arc_count += _ONE
            reached[child_word] = children
        for k in range(len(frontier)):
            frontier[k] = reached[k]
            visited[k] |= reached[k]
    return np.int64(arc_count)
