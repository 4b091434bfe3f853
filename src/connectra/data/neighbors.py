"""Exact search for the rows with the largest inner products."""

import threading

import numpy as np

from connectra._utils.parallel import map_in_threads

TILE_SIZE = 2000


def find_neighbors(
    vectors: np.ndarray, queries: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the `count` nearest other rows of each query and their products, in descending order.

    `vectors` has shape (n_rows, n_features), and `queries` are row indices.
    """
    products = vectors[queries] @ vectors.T
    products[np.arange(len(queries)), queries] = -np.inf
    nearest = np.argpartition(products, -count, axis=1)[:, -count:]
    order = np.argsort(-np.take_along_axis(products, nearest, axis=1), axis=1)
    nearest = np.take_along_axis(nearest, order, axis=1)
    return nearest, np.take_along_axis(products, nearest, axis=1)


def find_all_neighbors(
    vectors: np.ndarray, count: int, jobs: int | None
) -> tuple[np.ndarray, np.ndarray]:
    """Return `find_neighbors` of all rows, in linear memory and with one product per pair.

    Repeated scans correlate too weakly for a hash or a tree to find them in fewer comparisons.
    """
    tiles = np.array_split(np.arange(len(vectors)), -(-len(vectors) // TILE_SIZE))
    blocks = [vectors[tile[0] : tile[-1] + 1] for tile in tiles]
    results = map_in_threads(
        lambda block: find_neighbors(block, np.arange(len(block)), count), blocks, jobs
    )
    nearest = np.vstack([tile[rows] for tile, (rows, _) in zip(tiles, results, strict=True)])
    largest, lock = np.vstack([products for _, products in results]), threading.Lock()

    def merge_tile(rows: np.ndarray, columns: np.ndarray, products: np.ndarray) -> None:
        i, j = np.nonzero(products >= largest[rows, -1:])
        with lock:
            owners = np.concatenate([np.arange(len(rows)).repeat(count), i])
            indices = np.concatenate([nearest[rows].ravel(), columns[j]])
            values = np.concatenate([largest[rows].ravel(), products[i, j]])
            order = np.lexsort((indices, -values, owners))
            starts = np.searchsorted(owners[order], np.arange(len(rows)))
            best = order[starts[:, None] + np.arange(count)]
            nearest[rows], largest[rows] = indices[best], values[best]

    def compare_tiles(pair: tuple[int, int]) -> None:
        first, second = pair
        products = blocks[first] @ blocks[second].T
        merge_tile(tiles[first], tiles[second], products)
        merge_tile(tiles[second], tiles[first], products.T)

    map_in_threads(compare_tiles, zip(*np.triu_indices(len(tiles), 1), strict=True), jobs)
    return nearest, largest
