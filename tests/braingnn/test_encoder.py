"""The encoder's three implementations of the convolutions, against each other."""

import copy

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


def test_matmul_and_chunked_convolutions_agree(generator):
    network = create_encoder(31, generator).double()
    rows = torch.randn(1, 9, 31, generator=generator, dtype=torch.float64)
    assert_close(network._convolve_by_matmul(rows), network._convolve_in_chunks(rows))


# The lengths give every remainder of Winograd's windows, with and without unused volumes.
@pytest.mark.parametrize("length", [encoder.MIN_LENGTH, 19, 24, 29, 30, 161])
def test_compiled_outputs_and_gradients_match_float64(generator, monkeypatch, length):
    monkeypatch.setattr(encoder, "select_training_dtype", lambda _: torch.float32)
    network = create_encoder(length, generator)
    reference = copy.deepcopy(network).double().eval()
    for _ in range(2):  # the second step reuses the buffers of the first
        # Two forward passes precede the backward pass, as with two atlases.
        atlases = [torch.randn(1, 3, count, length, generator=generator) for count in (11, 2)]
        actual = torch.cat([network(series) for series in atlases], 2)
        expected = torch.cat([reference(series.double()) for series in atlases], 2)
        assert_close(actual, expected.float(), rtol=0, atol=2e-5)
        for gradient, exact in zip(
            torch.autograd.grad(actual.square().sum(), network.parameters()),
            torch.autograd.grad(expected.square().sum(), reference.parameters()),
            strict=True,
        ):
            assert (gradient - exact).norm() < 1e-5 * exact.norm()


def test_bfloat16_gradients_approximate_float32(generator, monkeypatch):
    network = encoder.Encoder(40, generator)
    series = torch.randn(1, 4, 11, 40, generator=generator)
    gradients = []
    for dtype in (torch.float32, torch.bfloat16):
        monkeypatch.setattr(encoder, "select_training_dtype", lambda _, dtype=dtype: dtype)
        gradients.append(torch.autograd.grad(network(series).square().sum(), network.parameters()))
    for exact, fast in zip(*gradients, strict=True):
        assert 0 < (fast - exact).norm() < 0.05 * exact.norm()
