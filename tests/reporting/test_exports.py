"""The BrainNet Viewer files and the NIfTI map."""

import nibabel
import numpy as np
import pandas as pd

from connectra.reporting.exports import export_regression, export_supervised


def test_brainnet_edges_follow_node_order(tmp_path, make_regression):
    result = make_regression(["=A1+1", "B_L", "two words", "$x^2$", "E", "F"])
    export_regression(result, tmp_path)
    nodes = pd.read_csv(tmp_path / "brainnet/regions.node", sep=r"\s+", header=None, index_col=5)
    assert list(nodes.index) == ["A1.1", "x.2", "B.L", "E", "two.words", "F"]
    np.testing.assert_allclose(nodes.loc["B.L"][:3], result.atlas.iloc[1, :3].tolist(), atol=0.005)
    matrix = pd.DataFrame(np.loadtxt(tmp_path / "brainnet/1-age-t.edge"), nodes.index, nodes.index)
    assert matrix.loc["A1.1", "B.L"] == matrix.loc["B.L", "A1.1"] == 9


def test_brainnet_files_hold_only_significant_correlations(tmp_path, make_regression):
    result = make_regression(10)
    export_regression(result, tmp_path)
    stems = {file.stem for file in tmp_path.glob("brainnet/*.edge")}
    assert stems == {"1-age-t", "1-age-delta-r", "1-age-delta-r-sparse"}
    matrix = np.triu(np.loadtxt(tmp_path / "brainnet/1-age-delta-r.edge"))
    expected = result.edges.query("r_p_fwer <= 0.05")["delta_r"]
    np.testing.assert_allclose(np.sort(matrix[matrix != 0]), np.sort(expected), rtol=1e-3)


def test_directed_brainnet_edge_runs_from_row_to_column(tmp_path, make_classification):
    export_supervised(make_classification(4, network_count=0), tmp_path)
    matrix = np.loadtxt(tmp_path / "brainnet/graph-differences-t.edge")
    assert np.argwhere(matrix).tolist() == [[1, 0]]


def test_kept_map_assigns_region_share_to_each_voxel(tmp_path, make_classification):
    result = make_classification(3)
    result.tables["atlas"]["label"] = [30, 10, 20]
    labels, affine = np.array([0, 10, 20, 30, 40, 10]).reshape(1, 2, 3), np.diag([2.0, 2, 2, 1])
    result.arrays["details/atlas_image"] = {"labels": labels, "affine": affine}
    export_supervised(result, tmp_path)
    image = nibabel.load(tmp_path / "kept_regions.nii.gz")
    assert image.get_fdata().ravel().tolist() == [0, 0.125, 0, 1, 0, 0.125]
    np.testing.assert_array_equal(image.affine, affine)
