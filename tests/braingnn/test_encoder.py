"""The encoder in each precision, and with stacked models."""

import pytest
import torch
from torch.testing import assert_close

from connectra.braingnn import encoder


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


def create_encoder(length, generator):
    network = encoder.Encoder(length, generator)
    for bias in network.biases:
        bias.data.normal_(std=0.3, generator=generator)
    return network


# The lengths leave the strided convolutions with and without unused volumes.
@pytest.mark.parametrize("length", [encoder.MIN_LENGTH, 19, 24, 29, 161])
def test_stacked_outputs_and_gradients_match_separate_models_in_float64(
    generator, monkeypatch, length
):
    monkeypatch.setattr(encoder, "select_training_dtype", lambda _: torch.float32)
    stack, *models = (create_encoder(length, generator) for _ in range(4))
    for stacked, *parts in zip(
        *(network.parameters() for network in (stack, *models)), strict=True
    ):
        stacked.data = torch.cat(parts).detach()
    series = torch.randn(3, 2, 5, length, generator=generator)
    actual = stack(series)
    gradients = torch.autograd.grad(actual.square().sum(), stack.parameters())
    for index, model in enumerate(models):
        expected = model.double().eval()(series[index, None].double())
        assert_close(actual[index], expected[0].float(), rtol=0, atol=2e-5)
        exact_gradients = torch.autograd.grad(expected.square().sum(), model.parameters())
        for gradient, exact in zip(gradients, exact_gradients, strict=True):
            assert (gradient[index] - exact[0]).norm() < 1e-5 * exact.norm()


def test_bfloat16_gradients_approximate_float32(generator, monkeypatch):
    network = encoder.Encoder(40, generator)
    series = torch.randn(1, 4, 11, 40, generator=generator)
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(encoder, "select_training_dtype", lambda _, dtype=dtype: dtype)
        gradients.append(torch.autograd.grad(network(series).square().sum(), network.parameters()))
    for exact, fast in zip(*gradients, strict=True):
        assert 0 < (fast - exact).norm() < 0.05 * exact.norm()
