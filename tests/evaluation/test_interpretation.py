import numpy as np
import pytest

from connectra.evaluation import interpretation
from connectra.targets.labels import Labels


def test_sparsity_matches_row_perplexity():
    halves = np.kron(np.eye(2), np.full((2, 2), 0.5))
    graphs = np.stack([np.full((4, 4), 0.25), halves, np.eye(4)])
    np.testing.assert_allclose(interpretation.compute_sparsity(graphs), [0, 0.5, 0.75], atol=1e-12)


def test_region_table_has_selection_share_per_class():
    kept, labels = np.array([[0, 1], [1, 2], [1, 2], [0, 2]]), Labels(np.array([1, 0, 0, 1]))
    table = interpretation.build_region_table(list("abcd"), labels, kept)
    assert table.kept.tolist() == [0.5, 0.75, 0.75, 0]
    assert table.kept_positive.tolist() == [1, 0.5, 0.5, 0]
    assert table.kept_negative.tolist() == [0, 1, 1, 0]


def test_edge_source_is_graph_column_and_target_is_row():
    y = np.arange(20) % 2
    graphs = np.random.default_rng(0).standard_normal((20, 3, 3))
    graphs[y == 1, 0, 2] += 10
    means = interpretation.compute_stratum_means(graphs, Labels(y))
    table = interpretation.build_edge_table(list("abc"), Labels(y), means)
    top = table.loc[table.mean_positive.idxmax()]
    assert (top.source, top.target) == ("c", "a")
    assert top.mean_positive == pytest.approx(graphs[y == 1, 0, 2].mean())
