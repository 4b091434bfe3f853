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


def _define_population_count(_: Any, word: Any) -> Any:
    return types.uint64(types.uint64), lambda _, builder, __, words: builder.ctpop(words[0])


count_bits: Any = intrinsic(_define_population_count)  # Numba has no `np.bitwise_count`


@compile_helper
def find_first_node(word: np.uint64, word_index: int) -> np.uint64:
    """Return the node of the lowest set bit of `word`."""
    return np.uint64(word_index) * _WORD_BITS + count_bits(~word & (word - _ONE))


@compile_helper
def _count_members(bit_sets: np.ndarray, row: int) -> np.int64:
    count = np.int64(0)
    for k in range(bit_sets.shape[1]):
        count += np.int64(count_bits(bit_sets[row, k]))
    return count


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
def compute_global_efficiency(graphs: np.ndarray) -> np.ndarray:
    """Return the mean of 1 / distance over the pairs of nodes; 0 for a pair without a path.

    All searches advance together: a node's ball of radius d + 1 joins its neighbours' of radius d.
    """
    result, (node_count, word_count) = np.zeros(len(graphs)), graphs.shape[1:]
    balls = np.zeros((2, node_count, word_count), np.uint64)
    sizes, is_growing = np.zeros(node_count, np.int64), np.zeros(node_count, np.bool_)
    for index, graph in enumerate(graphs):
        max_size = 0  # the number of nodes that have an edge
        for node in range(node_count):
            sizes[node], is_growing[node] = 1, True
            max_size += _count_members(graph, node) > 0
            for k in range(word_count):
                balls[0, node, k] = np.uint64(k == node >> 6) << np.uint64(node & 63)
        distance, found_count = 0, 1
        while found_count:
            inner, outer = balls[distance & 1], balls[~distance & 1]
            distance, found_count = distance + 1, 0
            for node in range(node_count):
                for k in range(word_count):
                    outer[node, k] = inner[node, k] | graph[node, k]
                for word_index in range(word_count if distance > 1 and is_growing[node] else 0):
                    word = graph[node, word_index]
                    while word:
                        neighbor = find_first_node(word, word_index)
                        word &= word - _ONE
                        for k in range(word_count):
                            outer[node, k] |= inner[neighbor, k]
                    if _count_members(outer, node) == max_size:
                        break
                size = _count_members(outer, node)
                found_count += size - sizes[node]
                sizes[node], is_growing[node] = size, sizes[node] < size < max_size
            result[index] += found_count / distance / (node_count * (node_count - 1))
    return result


@compile_kernel
def compute_local_efficiency(graphs: np.ndarray) -> np.ndarray:
    """Return the efficiency of the subgraph of each node's neighbours."""
    result, buffers = np.zeros(graphs.shape[:2]), np.zeros((3, graphs.shape[2]), np.uint64)
    for index, graph in enumerate(graphs):
        for node in range(len(graph)):
            result[index, node] = _search_subgraph(graph, graph[node], buffers)
    return result


@compile_helper
def _search_subgraph(graph: np.ndarray, subset: np.ndarray, buffers: np.ndarray) -> float:
    """Return the efficiency of the nodes in `subset`, by a breadth-first search from each."""
    frontier, unvisited, missed = buffers[0], buffers[1], buffers[2]
    size, total, word_count = 0, 0.0, len(subset)
    for source_word in range(word_count):
        sources = subset[source_word]
        while sources:
            source, found_count = find_first_node(sources, source_word), np.uint64(0)
            sources &= sources - _ONE
            size, distance, is_incomplete = size + 1, 1, True
            for k in range(word_count):
                frontier[k] = subset[k] & graph[source, k]
                missed[k] = unvisited[k] = subset[k] & ~frontier[k]
                found_count += count_bits(frontier[k])
            missed[source_word] = unvisited[source_word] & ~(_ONE << source % _WORD_BITS)
            unvisited[source_word] = missed[source_word]
            total += found_count
            while found_count and is_incomplete:
                # One node of each word of the frontier reaches most of a dense subgraph.
                for word_index in range(word_count):
                    if frontier[word_index]:
                        node = find_first_node(frontier[word_index], word_index)
                        for k in range(word_count):
                            missed[k] &= ~graph[node, k]
                for word_index in range(word_count):  # The others look for a parent.
                    word = remaining = missed[word_index]
                    while word:
                        node, overlap = find_first_node(word, word_index), np.uint64(0)
                        word &= word - _ONE
                        for k in range(word_count):
                            overlap |= graph[node, k] & frontier[k]
                        remaining ^= np.uint64(overlap != 0) << node % _WORD_BITS
                    missed[word_index] = remaining
                distance, found_count, is_incomplete = distance + 1, np.uint64(0), False
                for k in range(word_count):
                    frontier[k], unvisited[k] = unvisited[k] ^ missed[k], missed[k]
                    found_count += count_bits(frontier[k])
                    is_incomplete |= missed[k] != 0
                total += found_count / distance
    return total / max(size * (size - 1), 1)


@compile_kernel
def compute_betweenness(graphs: np.ndarray) -> np.ndarray:
    """Return the mean over pairs of other nodes of the fraction of shortest paths through a node.

    This is the algorithm of Brandes (2001). A pair without a path contributes 0. Most arcs lead
    from distance 1 to distance 2, so those are summed by a product with the adjacency matrix.
    """
    result, (node_count, word_count) = np.zeros(graphs.shape[:2]), graphs.shape[1:]
    frontiers, unvisited = np.zeros((2, word_count), np.uint64), np.empty(node_count, np.uint64)
    arcs = np.empty((node_count * node_count // 2, 2), np.uint32)
    adjacency = np.empty((node_count, node_count), np.uint8)
    path_counts, sums, weights = np.zeros(node_count), np.zeros(node_count), np.zeros(node_count)
    for index, graph in enumerate(graphs):
        for node in range(node_count):
            for k in range(node_count):
                adjacency[node, k] = graph[node, k >> 6] >> np.uint64(k & 63) & _ONE
        for source in range(node_count):
            arc_count = _count_paths(graph, source, frontiers, unvisited, arcs, path_counts)
            for node in range(node_count):
                sums[node] = 0
                weights[node] = 1 / path_counts[node] if path_counts[node] > 0 else 0
            for position in range(arc_count - 1, -1, -1):
                parent, child = arcs[np.uint64(position), 0], arcs[np.uint64(position), 1]
                sums[parent] += weights[child] + sums[child]
            for node in range(node_count):
                result[index, node] += path_counts[node] * sums[node]
                weights[node] += sums[node]
            for node in range(node_count):
                if adjacency[source, node]:
                    dependency = 0.0
                    for k in range(node_count):
                        dependency += np.int32(adjacency[node, k]) * weights[k]
                    result[index, node] += dependency
        for node in range(node_count):
            result[index, node] /= max((node_count - 1) * (node_count - 2), 1)
    return result


@compile_helper
def _count_paths(
    graph: np.ndarray,
    source: int,
    frontiers: np.ndarray,
    unvisited: np.ndarray,
    arcs: np.ndarray,
    path_counts: np.ndarray,
) -> np.int64:
    """Count the shortest paths from `source` to the nodes beyond its neighbours; others get 0.

    `arcs` receives their (parent, child) edges from distance 2 on, in order of distance, and their
    number is returned. `frontiers` and `unvisited` are buffers.
    """
    word_count, unvisited_count, arc_count = graph.shape[1], 0, np.uint64(0)
    for k in range(word_count):
        frontiers[0, k] = 0
    for node in range(len(graph)):
        shared_count, bit = np.uint64(0), np.uint64(node & 63)
        for k in range(word_count):
            shared_count += count_bits(graph[source, k] & graph[node, k])
        is_distant = (graph[source, node >> 6] >> bit & _ONE == 0) & (node != source)
        path_counts[node] = np.int64(shared_count) * is_distant
        frontiers[0, node >> 6] |= np.uint64(is_distant & (shared_count != 0)) << bit
        unvisited[unvisited_count] = node
        unvisited_count += is_distant & (shared_count == 0)
    while True:
        remaining_count = 0
        for k in range(word_count):
            frontiers[1, k] = 0
        for position in range(unvisited_count):
            child, path_count = unvisited[position], 0.0
            for k in range(word_count):
                parents = graph[child, k] & frontiers[0, k]
                while parents:
                    parent = find_first_node(parents, k)
                    parents &= parents - _ONE
                    path_count += path_counts[parent]
                    arcs[arc_count, 0], arcs[arc_count, 1] = parent, child
                    arc_count += _ONE
            path_counts[child], unvisited[remaining_count] = path_count, child
            frontiers[1, child // _WORD_BITS] |= np.uint64(path_count > 0) << child % _WORD_BITS
            remaining_count += path_count == 0
        if remaining_count == unvisited_count:
            return np.int64(arc_count)
        unvisited_count = remaining_count
        for k in range(word_count):
            frontiers[0, k] = frontiers[1, k]
