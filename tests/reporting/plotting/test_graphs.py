"""The glass brain is aligned with the coordinates drawn on it."""

import numpy as np
from nilearn.datasets import load_mni152_brain_mask

from connectra.reporting.plotting import graphs
from connectra.reporting.plotting.regions import Regions


def test_outline_matches_extent_of_mni_brain_mask():
    mask = load_mni152_brain_mask()
    coordinates = np.argwhere(mask.get_fdata()) @ mask.affine[:3, :3].T + mask.affine[:3, 3]
    views = graphs.project_coordinates(coordinates)
    paths = graphs.load_brain_outline().values()
    vertices = np.vstack([line for path in paths for line in path.to_polygons(closed_only=False)])
    for points in views:
        low, high = points.min(axis=0), points.max(axis=0)
        nearby = vertices[((vertices > low - 6) & (vertices < high + 6)).all(axis=1)]
        np.testing.assert_allclose([nearby.min(axis=0), nearby.max(axis=0)], [low, high], atol=6)
    assert (vertices.min(axis=0) > 0).all()
    assert (vertices.max(axis=0) < [310, 330]).all()


def test_brain_requires_mni_coordinates(make_regression):
    atlas = make_regression().atlas
    assert Regions(atlas).in_mni
    assert not Regions(atlas.assign(x=np.nan)).in_mni
    assert not Regions(atlas.assign(x=45.0, y=60.0, z=30.0)).in_mni  # voxel indices
    assert not Regions(atlas.assign(y=atlas["y"] * 10)).in_mni


def test_outline_is_equal_with_a_missing_truncated_or_unwritable_cache(tmp_path, monkeypatch):
    rows = np.array([[0, 0, 0, 2, 5, 6, 1], [1, 1, 1, 1, 0, 0, 1], [0, 0, 0, 2, 7, 8, 2]], float)
    monkeypatch.setattr(graphs, "_trace_brain_outline", lambda: rows)

    def load_vertices(directory):
        monkeypatch.setattr(graphs.matplotlib, "get_cachedir", lambda: directory)
        return graphs.load_brain_outline.__wrapped__()[(0, 0, 0), 2].vertices.tolist()

    assert load_vertices(tmp_path) == [[5, 6], [7, 8]]
    (file,) = tmp_path.iterdir()
    file.write_bytes(file.read_bytes()[:-8])
    assert load_vertices(tmp_path) == load_vertices(file) == [[5, 6], [7, 8]]
    np.testing.assert_array_equal(np.load(file), rows)
