"""The dense layers against PyTorch Geometric and plain PyTorch, given equal weights."""

import pytest
import torch
from torch import nn
from torch.testing import assert_close
from torch_geometric import nn as pyg

from benchmarks.pyg_braingnn import PygBrainGNN, build_complete_graphs
from connectra.braingnn import encoder
from connectra.braingnn.layers import WIDTH, GatedLayer, Set2Set, TopKPooling
from connectra.braingnn.paper import PaperNet

SCAN_COUNT, REGION_COUNT = 3, 11
EDGES, BATCH = build_complete_graphs(SCAN_COUNT, REGION_COUNT)


@pytest.fixture
def generator():
    return torch.Generator().manual_seed(0)


@pytest.fixture
def nodes(generator):
    return torch.randn(1, SCAN_COUNT, REGION_COUNT, WIDTH, generator=generator)


@pytest.fixture
def graph(generator):
    return torch.randn(1, SCAN_COUNT, REGION_COUNT, REGION_COUNT, generator=generator).softmax(-1)


def tie_dense(dense, reference, weight="weight", bias="bias"):
    getattr(reference, weight).data = dense.weight.data[0].T
    getattr(reference, bias).data = dense.bias.data[0, 0]


def tie_gated(dense, reference):
    reference.weight.data = dense.message.data[0]
    tie_dense(dense.from_message, reference.rnn, "weight_ih", "bias_ih")
    tie_dense(dense.from_state, reference.rnn, "weight_hh", "bias_hh")


def tie_pooling(dense, reference):
    reference.select.weight.data = dense.direction.data[0].T


def tie_readout(dense, reference):
    tie_dense(dense.from_summary, reference.lstm, "weight_ih_l0", "bias_ih_l0")
    tie_dense(dense.from_query, reference.lstm, "weight_hh_l0", "bias_hh_l0")


def create_tied_networks(length, generator):
    dense, reference = PaperNet(length, 1, generator), PygBrainGNN(length)
    dense_encoder = dense.encoder
    for kernel, bias, layer in zip(
        dense_encoder.filters, dense_encoder.biases, reference.encoder[:8:2], strict=True
    ):
        nn.init.uniform_(bias, -0.1, 0.1, generator)
        layer.weight.data, layer.bias.data = kernel.data[0, :, :, 0], bias.data[0]
    tie_dense(dense_encoder.embed, reference.encoder[-1])
    # The dense encoder flattens time before channels.
    embed = reference.encoder[-1].weight
    embed.data = embed.data.unflatten(1, (-1, 10)).mT.flatten(1)
    for name in ("attention", "hidden", "output"):
        tie_dense(getattr(dense, name), getattr(reference, name))
    for pair in zip(dense.layers, reference.layers, strict=True):
        tie_gated(*pair)
    for pair in zip(dense.pools, reference.pools, strict=True):
        tie_pooling(*pair)
    tie_readout(dense.readout, reference.readout)
    return dense, reference


def test_gated_layer_matches_pyg(generator, nodes, graph):
    dense, reference = GatedLayer(2, generator), pyg.GatedGraphConv(WIDTH, 2)
    tie_gated(dense, reference)
    expected = reference(nodes.flatten(0, 2), EDGES, graph.flatten())
    assert_close(dense(nodes, graph).flatten(0, 2), expected)


@pytest.mark.parametrize("ratio", [0.8, 0.3])
def test_top_k_pooling_matches_pyg(generator, nodes, graph, ratio):
    dense, reference = TopKPooling(ratio, generator), pyg.TopKPooling(WIDTH, ratio)
    tie_pooling(dense, reference)
    features, subgraph, kept = dense(nodes, graph)
    expected, edges, weights, _, chosen, _ = reference(
        nodes.flatten(0, 2), EDGES, graph.flatten(), BATCH
    )
    assert_close(features.flatten(0, 2), expected)
    assert_close(kept.flatten(), chosen % REGION_COUNT)
    adjacency = torch.zeros(len(chosen), len(chosen)).index_put((edges[1], edges[0]), weights)
    assert_close(torch.block_diag(*subgraph[0]), adjacency)


def test_set2set_matches_pyg(generator, nodes):
    dense, reference = Set2Set(2, generator), pyg.Set2Set(WIDTH, 2)
    tie_readout(dense, reference)
    assert_close(dense(nodes)[0], reference(nodes.flatten(0, 2), BATCH))


def test_paper_network_outputs_and_gradients_match_pyg(generator):
    dense, reference = (network.double().eval() for network in create_tied_networks(31, generator))
    series = torch.randn(SCAN_COUNT, REGION_COUNT, 31, generator=generator, dtype=torch.float64)
    odds, (graphs,), (regions,) = dense(series[None])
    logits, attention, kept = reference(series)
    assert_close(odds[0, :, 0], logits[:, 1] - logits[:, 0])
    assert_close(graphs[0], attention)
    assert_close(regions[0], kept)

    odds.sum().backward()
    logits.diff().sum().backward()
    tolerances = {"rtol": 1e-6, "atol": 1e-13}
    dense_encoder = dense.encoder
    for kernel, bias, layer in zip(
        dense_encoder.filters, dense_encoder.biases, reference.encoder[:8:2], strict=True
    ):
        assert_close(kernel.grad[0, :, :, 0], layer.weight.grad, **tolerances)
        assert_close(bias.grad[0], layer.bias.grad, **tolerances)
    for dense_layer, layer in zip(dense.layers, reference.layers, strict=True):
        assert_close(dense_layer.message.grad[0], layer.weight.grad, **tolerances)
        assert_close(
            dense_layer.from_state.weight.grad[0].T, layer.rnn.weight_hh.grad, **tolerances
        )
        assert_close(dense_layer.from_message.bias.grad[0, 0], layer.rnn.bias_ih.grad, **tolerances)


def test_pooling_selects_23_of_116_regions(generator):
    series = torch.randn(1, 1, 116, encoder.MIN_LENGTH, generator=generator)
    regions = PaperNet(encoder.MIN_LENGTH, 1, generator)(series).regions[0]
    assert len(regions.unique()) == regions.numel() == 23
