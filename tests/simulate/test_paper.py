import numpy as np
import pytest
from scipy import stats

from connectra import InputError, PaperDesign
from connectra.simulate import paper


def draw_data(**settings):
    return PaperDesign(**settings).draw(np.random.default_rng(0))


def test_effects_follow_the_papers_design():
    coef = draw_data(subjects=40).true_coef
    assert coef.shape == (30, 45)
    assert coef.any(axis=0).sum() == 14
    assert np.count_nonzero(coef, axis=0).max() <= 9
    assert (~coef.any(axis=1)).sum() >= 5
    thirds = np.histogram(coef[coef != 0], [0.1, 0.5, 1, 1.5])[0]
    assert thirds.sum() == np.count_nonzero(coef)
    assert np.ptp(thirds) <= 1
    np.testing.assert_allclose(draw_data(subjects=40, signal=0.5).true_coef, coef / 2)


@pytest.mark.parametrize("given", [False, True])
def test_noise_has_the_requested_dependence(given):
    lags = np.abs(np.subtract.outer(np.arange(6), np.arange(6)))
    expected = np.where(lags, -0.15, 1.0) if given else 0.7**lags
    data = draw_data(subjects=6000, rho=0.7, regions=4, dependence=expected if given else None)
    noise = data.edges - data.covariates @ data.true_coef
    np.testing.assert_allclose(noise.T @ noise / 6000, expected, atol=0.05)


def test_estimates_are_distributed_as_pearson_matrices_of_real_draws():
    rng, connectome = (
        np.random.default_rng(0),
        np.array([[1, 0.8, 0], [0.8, 1, -0.3], [0, -0.3, 1]]),
    )
    actual = paper._sample_correlations(np.tile(connectome, (3000, 1, 1)), 8, rng)
    samples = rng.multivariate_normal(np.zeros(3), connectome, (3000, 8))
    drawn = np.array([np.corrcoef(sample.T) for sample in samples])
    rows, columns = np.tril_indices(3, -1)
    assert stats.ks_2samp(actual[:, rows, columns], drawn[:, rows, columns]).pvalue.min() > 0.01


def test_numerically_singular_designs_are_rejected():
    PaperDesign(rho=0.9).check_conditioning()
    with pytest.raises(InputError, match="singular"):
        PaperDesign(signal=3).check_conditioning()
