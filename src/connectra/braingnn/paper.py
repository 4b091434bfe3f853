"""BrainGNN as published (Mahmood et al. 2021): encoder, self-attention, gated layers, pooling."""

import torch
from torch import Tensor, nn

from connectra.braingnn.encoder import EMBEDDING_SIZE, Encoder
from connectra.braingnn.layers import (
    POOLING_RATIOS,
    WIDTH,
    Dense,
    GatedLayer,
    NetworkOutput,
    Set2Set,
    TopKPooling,
)


class PaperNet(nn.Module):
    """The published architecture for series of `length` volumes.

    No weight belongs to a particular region, so all atlases share all weights.
    """

    def __init__(self, length: int, output_size: int, generator: torch.Generator) -> None:
        super().__init__()
        self.encoder = Encoder(length, generator)
        self.attention = Dense(EMBEDDING_SIZE, 3 * WIDTH, generator)
        self.layers = nn.ModuleList(GatedLayer(2, generator) for _ in range(6))
        self.pools = nn.ModuleList(TopKPooling(ratio, generator) for ratio in POOLING_RATIOS)
        self.readout = Set2Set(2, generator)
        self.hidden = Dense(4 * WIDTH, 32, generator)
        self.output = Dense(32, 1 + output_size, generator)

    def forward(self, *atlases: Tensor) -> NetworkOutput:
        """Map each atlas's series (n_models, n_scans, n_regions, n_volumes) to the outputs."""
        summaries, graphs, regions = zip(*map(self._summarize_atlas, atlases), strict=True)
        logits = self.output(self.hidden(torch.stack(summaries).mean(0)).relu())
        # The paper has one unit per class; the first unit is the reference of the others.
        return NetworkOutput(logits[..., 1:] - logits[..., :1], list(graphs), list(regions))

    def _summarize_atlas(self, series: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Return the readout, the attention graph and the indices of the selected regions."""
        embeddings = _normalize_features(self.encoder(series))
        queries, keys, values = self.attention(embeddings).chunk(3, -1)
        graph = attention = (queries * WIDTH**-0.5 @ keys.mT).softmax(-1)
        nodes = _normalize_features(attention @ values)
        regions = torch.arange(nodes.shape[2], device=nodes.device).expand(nodes.shape[:3])
        for depth, layer in enumerate(self.layers):
            nodes = _normalize_features(layer(nodes, graph))
            if depth < len(self.pools):
                nodes, graph, indices = self.pools[depth](nodes, graph)
                regions = regions.gather(-1, indices)
        summary = torch.cat([nodes.amax(2), nodes.mean(2), self.readout(nodes)], -1)
        return summary, attention, regions


def _normalize_features(features: Tensor) -> Tensor:
    """Apply layer normalisation, which the paper omits; without it the activations vanish.

    It must precede pooling, because it would cancel the gate through which pooling is trained.
    """
    return nn.functional.layer_norm(features, features.shape[-1:])
