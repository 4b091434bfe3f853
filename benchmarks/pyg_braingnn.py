"""The published BrainGNN on PyTorch Geometric: the tests' oracle and the benchmarks' peer."""

import functools

import torch
from torch import nn
from torch.nn.functional import layer_norm
from torch_geometric.nn import GatedGraphConv, Set2Set, TopKPooling
from torch_geometric.nn import global_max_pool as max_pool
from torch_geometric.nn import global_mean_pool as mean_pool


class PygBrainGNN(nn.Module):
    """The model for series (n_scans, n_regions, `length`), with connectra's normalisation."""

    def __init__(self, length):
        super().__init__()
        layers = []
        for inputs, outputs, kernel, stride in (
            (1, 32, 4, 2),
            (32, 64, 4, 1),
            (64, 64, 3, 2),
            (64, 10, 1, 1),
        ):
            layers += [nn.Conv1d(inputs, outputs, kernel, stride), nn.ReLU(inplace=True)]
            length = (length - kernel) // stride + 1
        self.encoder = nn.Sequential(*layers, nn.Flatten(), nn.Linear(10 * length, 64))
        self.attention = nn.Linear(64, 72)
        self.layers = nn.ModuleList(GatedGraphConv(24, 2) for _ in range(6))
        self.pools = nn.ModuleList(TopKPooling(24, ratio) for ratio in (0.8, 0.8, 0.3))
        self.readout = Set2Set(24, 2)
        self.hidden = nn.Linear(96, 32)
        self.output = nn.Linear(32, 2)

    def forward(self, series):
        """Return two logits per scan, the attention graphs and the selected regions."""
        n, regions, length = series.shape
        embedded = self.encoder(series.reshape(-1, 1, length)).view(n, regions, 64)
        queries, keys, values = self.attention(layer_norm(embedded, (64,))).chunk(3, -1)
        attention = (queries @ keys.mT / 24**0.5).softmax(-1)
        nodes, weights = layer_norm(attention @ values, (24,)).flatten(0, 1), attention.flatten()
        edges, batch = build_complete_graphs(n, regions, series.device)
        kept = torch.arange(n * regions, device=series.device) % regions
        for depth, layer in enumerate(self.layers):
            nodes = layer_norm(layer(nodes, edges, weights), (24,))
            if depth < len(self.pools):
                pooled = self.pools[depth](nodes, edges, weights, batch)
                nodes, edges, weights, batch, chosen, _ = pooled
                kept = kept[chosen]
        summary = [max_pool(nodes, batch), mean_pool(nodes, batch), self.readout(nodes, batch)]
        return self.output(self.hidden(torch.cat(summary, 1)).relu()), attention, kept.view(n, -1)


@functools.cache
def build_complete_graphs(n, regions, device=None):
    """Return the edges (source, target) in flattened attention order, and each node's scan."""
    nodes = torch.arange(n * regions, device=device).view(n, regions)
    sources, targets = torch.broadcast_tensors(nodes[:, None, :], nodes[:, :, None])
    return torch.stack([sources.flatten(), targets.flatten()]), nodes.flatten() // regions
