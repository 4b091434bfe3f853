"""Summaries of a matrix by functional network."""

import numpy as np

from connectra.reporting.plotting import interpretation
from connectra.reporting.plotting.regions import Regions, compute_block_means


def test_block_means_skip_missing_cells():
    matrix = np.array([[np.nan, 1, 2], [1, np.nan, 4], [2, 4, np.nan]])
    actual = compute_block_means(matrix, np.array([0, 0, 1]))
    np.testing.assert_array_equal(actual, [[1, 3], [3, np.nan]])


def test_network_matrix_shows_significant_share(make_regression):
    atlas = make_regression(6, network_count=2).atlas
    regions = Regions(atlas)
    p = np.full((6, 6), 0.9)
    first, second = (atlas["region"].tolist().index(name) for name in regions.names[:2])
    p[first, second] = p[second, first] = 0.01
    panel = interpretation.plot_significant_shares(p.ravel(), regions)
    np.testing.assert_allclose(panel.axes.images[0].get_array(), [[100 / 3, 0], [0, 0]])
