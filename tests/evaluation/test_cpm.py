import numpy as np
import pytest
from scipy import stats
from sklearn.linear_model import LinearRegression

from benchmarks.cccpm_peer import predict_with_cccpm
from connectra.evaluation.cpm import predict_cpm


def simulate_edges():
    rng = np.random.default_rng(0)
    y, confounds = rng.normal(30, 5, 100), rng.standard_normal((100, 2))
    edges = 0.4 + 0.2 * rng.standard_normal((100, 300)) + 0.1 * confounds[:, :1]
    edges[:, :40] += np.linspace(-0.02, 0.02, 40) * (y[:, None] - 30)
    return edges.astype(np.float32), y + confounds[:, 0], confounds


@pytest.mark.parametrize("confound_count", [0, 2])
def test_predictions_match_edgewise_t_tests_and_least_squares(confound_count):
    edges, y, confounds = simulate_edges()
    design = np.column_stack([np.ones(100), confounds[:, :confound_count]])
    columns = np.column_stack([y, edges])
    residuals = columns - design @ np.linalg.lstsq(design[:80], columns[:80])[0]
    r = np.corrcoef(residuals[:80].T)[0, 1:]
    t = r * np.sqrt((78 - confound_count) / (1 - r**2))
    is_selected = 2 * stats.t.sf(abs(t), 78 - confound_count) < 0.01
    sums = residuals[:, 1:] @ np.column_stack([is_selected & (r > 0), is_selected & (r < 0)])
    expected = LinearRegression().fit(sums[:80], y[:80]).predict(sums[80:])
    actual = predict_cpm(edges, y[:80], confounds[:, :confound_count])
    np.testing.assert_allclose(actual, expected, atol=1e-3)


def test_predictions_match_cccpm():
    pytest.importorskip("cccpm")
    edges, y, _ = simulate_edges()
    expected = predict_with_cccpm(edges, y[:80])
    np.testing.assert_allclose(predict_cpm(edges, y[:80]), expected, atol=1e-2)


def test_constant_edges_predict_training_mean():
    actual = predict_cpm(np.full((25, 4), 0.3, np.float32), np.arange(20.0))
    np.testing.assert_allclose(actual, 9.5)
