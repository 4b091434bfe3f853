"""Models that were saved in format 1.

A paper model's arrays convert to the current ones. A regional model was a different function, with
input weights from ridge regression, so this module keeps its forward pass.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from connectra._utils.device import resolve_device
from connectra.braingnn.layers import POOLING_RATIOS, WIDTH, Dense, GatedLayer, select_top_k
from connectra.braingnn.model import Model, convert_outputs, load_network
from connectra.braingnn.regional_model import SHARE_PREFIX
from connectra.connectome.confounds import remove_confounds
from connectra.connectome.shrinkage import Shrinkage
from connectra.features.scans import AtlasLayout, Scans
from connectra.features.tangent import apply_tangent_map

FORMAT_1_VIEWS = ("whitened", "fisher", "plain", "lead", "rhythm")  # matrices have the first 3


def migrate_model(
    config: dict[str, Any], tensors: dict[str, np.ndarray]
) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return the `config` and `tensors` of a model of any format with the current keys."""
    if "target" in config:
        return config, tensors
    layout, architecture = config["layout"], config["settings"]["architecture"]
    atlas = AtlasLayout(None, layout["has_series"], config["n_regions"], layout["names"])
    migrated = {
        "settings": config["settings"],
        "target": {"kind": "binary", "classes": config["classes"]},
        "atlases": [vars(atlas)],
        "n_confounds": layout["n_confounds"],
        "n_epochs": config["n_epochs"],
    }
    if architecture == "paper":
        added = {"confounds": tensors["confounds"][:, None], "calibration": np.array([1.0, 0.0])}
        return migrated, tensors | added
    shares = tensors["shares"].reshape(-1, 2).sum(axis=1, keepdims=True)
    by_view = zip(FORMAT_1_VIEWS, shares / (shares.sum() or 1), strict=False)
    return migrated, tensors | {SHARE_PREFIX + view: share for view, share in by_view}


def find_legacy_restorer(tensors: dict[str, np.ndarray]) -> Callable[..., Model] | None:
    """Return the function that restores `tensors`, if they have no current architecture."""
    return _restore_format_1_regional_model if "slopes" in tensors else None


class Format1RegionalNet(nn.Module):
    """The graph layers of a format 1 regional model."""

    def __init__(self, channel_count: int) -> None:
        super().__init__()
        generator = torch.Generator()
        self.embed = Dense(channel_count, WIDTH, generator)
        self.layers = nn.ModuleList(GatedLayer(1, generator) for _ in POOLING_RATIOS)
        self.selectors = nn.ModuleList(Dense(WIDTH, 1, generator) for _ in POOLING_RATIOS)
        self.output = Dense(WIDTH, 1, generator)

    def forward(self, evidence: Tensor, salience: Tensor, graph: Tensor) -> tuple[Tensor, Tensor]:
        """Return the log odds (1, n_scans, 1) and the selected regions (1, n_scans, k)."""
        nodes = self.embed(0.2 * evidence / graph.sum(-2).unsqueeze(-1))
        strength = nn.functional.layer_norm(evidence.sum(-1).abs(), salience.shape[-1:], eps=1e-12)
        priority = salience + 0.5 * strength
        regions = torch.arange(nodes.shape[2], device=nodes.device).expand(nodes.shape[:3])
        for layer, selector, ratio in zip(self.layers, self.selectors, POOLING_RATIOS, strict=True):
            nodes = layer(nodes, graph)
            learned = selector(nodes)
            scores = priority.gather(-1, regions) + learned.squeeze(-1)
            nodes, graph, indices = select_top_k(
                nodes * 2 * learned.sigmoid(), graph, scores, ratio
            )
            graph, regions = graph / graph.sum(-1, keepdim=True), regions.gather(-1, indices)
        return self.output(nodes.mean(2)) / 0.2, regions


class Format1RegionalModel(Model):
    """A format 1 regional model. It can predict but cannot be fitted."""

    def run_network(
        self, network: nn.Module, scans: Scans, confounds: np.ndarray, device: str | None
    ) -> tuple[np.ndarray, list[Tensor], list[Tensor]]:
        """Apply the stored ridge weights to the view scores, and `network` to the result."""
        arrays, evidence, saliences, logits, total_gain = self.arrays, [], [], 0.0, 0.0
        for view, scores in self._compute_view_scores(scans).items():
            residuals = remove_confounds(scores, confounds, arrays[f"{view}.confounds"])
            weights = arrays[f"{view}.weights"]
            power = weights**2 / (np.mean(weights**2) + 1e-30)
            broad = weights + _compute_matrix_cube(weights) if view == "fisher" else weights
            for reading in (broad, weights * power):
                evidence.append(np.vecdot(residuals, reading))
                saliences.append(np.vecdot(reading, weights) / (np.vdot(reading, weights) + 1e-30))
            if view != "rhythm":
                gain = arrays[f"{view}.merit"] / arrays[f"{view}.scale"] * np.sqrt(power)
                logits += gain * (residuals + arrays[f"{view}.mean"])
                total_gain += arrays[f"{view}.merit"]
        salience = arrays["shares"] @ saliences
        salience = (salience - salience.mean()) / (salience.std() + 1e-12)
        inputs = (
            np.stack(evidence, axis=-1) * arrays["slopes"],
            np.tile(salience, (len(scans), 1)),
            4 * np.tanh(logits / (8 * total_gain)),
        )
        *features, graph_logits = (
            torch.tensor(array[None], dtype=torch.float32, device=resolve_device(device))
            for array in inputs
        )
        graph = graph_logits.softmax(-1)
        outputs, regions = network(*features, graph)
        return convert_outputs(outputs[0]), [graph[0]], [regions[0]]

    def _compute_view_scores(self, scans: Scans) -> dict[str, np.ndarray]:
        atlas, shrinkage = scans.atlases[0], Shrinkage(self.arrays["shrinkage"].item())
        correlations = atlas.statistics["correlation"][scans.rows].astype(float)
        shrinkage.check_conditioning(correlations, [f"scan {row + 1}" for row in scans.rows])
        shrunk, whitener = shrinkage.transform(correlations), self.arrays["whitener"]
        off_diagonal, centre = 1 - np.eye(len(whitener)), self.arrays["centre"]
        logarithms, whitened = torch.tensor(shrunk), torch.tensor(whitener @ shrunk @ whitener)
        apply_tangent_map(logarithms)
        apply_tangent_map(whitened)
        fisher = logarithms.numpy() * off_diagonal - centre
        fisher /= np.sqrt(np.sum(fisher**2, axis=(1, 2), keepdims=True) + 1e-12)
        scores = {
            "whitened": whitened.numpy(),
            "fisher": fisher + centre / (np.linalg.norm(centre) + 1e-6),
            "plain": shrunk * off_diagonal,
        }
        if atlas.layout.has_series:
            lagged = np.array([_compute_lagged_covariance(atlas.series[row]) for row in scans.rows])
            scores |= {
                "lead": lagged - lagged.mT,
                "rhythm": np.einsum("nkk->nk", lagged)[..., None],
            }
        return scores


def _restore_format_1_regional_model(
    tensors: dict[str, np.ndarray],
    layouts: list[AtlasLayout],
    output_size: int,
    confound_count: int,
    epoch_count: int,
) -> Format1RegionalModel:
    """Return the model whose `to_tensors` is `tensors`."""
    network = Format1RegionalNet(len(tensors["slopes"]))
    arrays = load_network(network, tensors) | {"atlas0.shrinkage": tensors["shrinkage"]}
    return Format1RegionalModel(network, arrays, layouts, confound_count, epoch_count)


def _compute_lagged_covariance(series: np.ndarray) -> np.ndarray:
    is_usable = ~np.isnan(series[:, 0])
    rows = np.flatnonzero(is_usable[1:] & is_usable[:-1]) + 1
    return series[rows].T @ series[rows - 1] / max(1, len(rows))


def _compute_matrix_cube(weights: np.ndarray) -> np.ndarray:
    """Return the matrix cube of `weights`, scaled to the norm of `weights`."""
    norm = np.linalg.norm(weights) + 1e-30
    cube = np.linalg.matrix_power(weights / norm, 3)
    return cube * norm / (np.linalg.norm(cube) + 1e-30)
