"""The maximum modularity of binary graphs, by Louvain's method with refinement and restarts.

All gains are integers, so the result is the same on every processor.
"""

import numpy as np

from connectra._utils.compilation import compile_helper, compile_kernel
from connectra._utils.random_streams import create_replicate_rng
from connectra.graphs.bitsets import find_first_node

RESTART_COUNT = 8
# Compressed sparse rows, without self-loops: offsets, neighbours and weights.
Adjacency = tuple[np.ndarray, np.ndarray, np.ndarray]


def compute_modularity(graphs: np.ndarray) -> np.ndarray:
    """Return the largest modularity found for each graph; 0 for a graph without edges.

    The orders in which nodes are visited are fixed, so the value depends on the graph alone.
    """
    nodes = np.tile(np.arange(graphs.shape[1], dtype=np.uint32), (RESTART_COUNT, 1))
    return _maximize_modularity(graphs, create_replicate_rng(0, "louvain").permuted(nodes, axis=1))


@compile_kernel
def _maximize_modularity(graphs: np.ndarray, orders: np.ndarray) -> np.ndarray:
    result, node_count = np.zeros(len(graphs)), graphs.shape[1]
    offsets, degrees = np.zeros(node_count + 1, np.uint32), np.zeros(node_count, np.int64)
    neighbors, weights = np.empty(node_count**2, np.uint32), np.ones(node_count**2, np.uint32)
    for index, graph in enumerate(graphs):
        entry_count = 0
        for node in range(node_count):
            for word_index in range(graph.shape[1]):
                word = graph[node, word_index]
                while word:
                    neighbors[entry_count] = find_first_node(word, word_index)
                    word &= word - np.uint64(1)
                    entry_count += 1
            offsets[node + 1], degrees[node] = entry_count, entry_count - offsets[node]
        for order in orders:
            score = _run_louvain((offsets, neighbors, weights), degrees, order)
            result[index] = max(result[index], score / max(entry_count, 1) ** 2)
    return result


@compile_helper
def _run_louvain(graph: Adjacency, degrees: np.ndarray, order: np.ndarray) -> int:
    """Alternate moves of nodes and of communities. Return the modularity times (2 * edges)^2."""
    labels = _list_nodes(len(degrees))
    while True:
        count = _move_nodes(graph, degrees, order, labels)
        quotient, strengths, score = _aggregate_graph(graph, degrees, labels, count)
        merged = _list_nodes(count)
        if _move_nodes(quotient, strengths, _list_nodes(count), merged) == count:
            return score
        for node in range(len(labels)):
            labels[node] = merged[labels[node]]


@compile_helper
def _list_nodes(count: int) -> np.ndarray:
    nodes = np.empty(count, np.uint32)
    for node in range(count):
        nodes[node] = node
    return nodes


@compile_helper
def _move_nodes(
    graph: Adjacency, strengths: np.ndarray, order: np.ndarray, labels: np.ndarray
) -> int:
    """Move nodes between communities until no move gains. Return the number of communities.

    `labels` is updated in place, and numbered from 0.
    """
    offsets, neighbors, weights = graph
    totals, links = np.zeros(len(labels), np.int64), np.zeros(len(labels), np.int64)
    candidates, total_strength = np.empty(len(labels) + 1, np.uint32), 0
    for node in range(len(labels)):
        totals[labels[node]] += strengths[node]
        total_strength += strengths[node]
    position = unmoved_count = 0
    while unmoved_count < len(order):
        node, candidate_count = order[position], np.uint64(0)
        position = position + 1 if position + 1 < len(order) else 0
        for entry in range(offsets[node], offsets[node + 1]):
            label = labels[neighbors[np.uint64(entry)]]
            candidates[candidate_count] = label
            candidate_count += np.uint64(links[label] == 0)
            links[label] += weights[np.uint64(entry)]
        best, strength = labels[node], strengths[node]
        totals[best] -= strength
        best_gain = links[best] * total_strength - totals[best] * strength
        for k in range(candidate_count):
            label = candidates[k]
            gain = links[label] * total_strength - totals[label] * strength
            links[label] = 0
            if gain > best_gain:
                best, best_gain = label, gain
        unmoved_count = unmoved_count + 1 if best == labels[node] else 0
        labels[node] = best
        totals[best] += strength
    count = 0
    for node in range(len(labels)):  # `links` is all 0, and becomes each label's number from 1
        if not links[labels[node]]:
            links[labels[node]] = count = count + 1
        labels[node] = links[labels[node]] - 1
    return count


@compile_helper
def _aggregate_graph(
    graph: Adjacency, degrees: np.ndarray, labels: np.ndarray, count: int
) -> tuple[Adjacency, np.ndarray, int]:
    """Return the graph of the `count` communities, their strengths and the scaled modularity."""
    offsets, neighbors, _ = graph
    links, strengths = np.zeros(count * count, np.int64), np.zeros(count, np.int64)
    for node in range(len(labels)):
        strengths[labels[node]] += degrees[node]
        start = np.uint64(labels[node] * count)
        for entry in range(offsets[node], offsets[node + 1]):
            links[start + labels[neighbors[np.uint64(entry)]]] += 1
    new_offsets, entry_count, score = np.zeros(count + 1, np.uint32), 0, 0
    new_neighbors, weights = np.empty(len(links), np.uint32), np.empty(len(links), np.uint32)
    for row in range(count):
        score += links[row * count + row] * np.int64(offsets[-1]) - strengths[row] ** 2
        for column in range(count):
            new_neighbors[entry_count], weights[entry_count] = column, links[row * count + column]
            entry_count += (column != row) & (links[row * count + column] > 0)
        new_offsets[row + 1] = entry_count
    return (new_offsets, new_neighbors, weights), strengths, score
