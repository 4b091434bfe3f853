"""The paper model: its cropped series, its trained neural network and its output map."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from connectra._utils.device import open_thread_pool, resolve_device
from connectra.braingnn.model import Model, convert_outputs, load_network
from connectra.braingnn.paper import PaperNet
from connectra.braingnn.training import Schedule, TrainingResult, TrainingTask, train_networks
from connectra.connectome.confounds import fit_confounds, remove_confounds
from connectra.data.scans import standardize_series
from connectra.features.harmonization import apply_harmonization, check_sites, fit_harmonization
from connectra.features.scans import AtlasLayout, Scans
from connectra.targets.labels import Labels

DEFAULT_SCHEDULE = Schedule(epochs=100, learning_rate=5e-4, l1_penalty=1e-5)
VALIDATION_FRACTION = 0.2


class TrainingSet(NamedTuple):
    """The training data and the random generator of one model."""

    scans: Scans
    labels: Labels
    confounds: np.ndarray
    rng: np.random.Generator


class PaperModel(Model):
    """`PaperNet` on series that are cropped to ``arrays["length"]`` volumes.

    Raw series have no features to remove confounds from, so confounds and site effects are removed
    from the outputs.
    """

    def run_network(
        self, network: nn.Module, scans: Scans, confounds: np.ndarray, device: str | None
    ) -> tuple[np.ndarray, list[Tensor], list[Tensor]]:
        """Crop the series of `scans`, apply `network`, and remove `confounds` from its outputs."""
        check_sites(scans, self.arrays)
        series = _crop_series(scans, self.arrays["length"].item())
        inputs = (torch.as_tensor(array[None], device=resolve_device(device)) for array in series)
        outputs, graphs, regions = network(*inputs)
        harmonized = apply_harmonization(convert_outputs(outputs[0]), scans, "outputs", self.arrays)
        adjusted = remove_confounds(harmonized, confounds, self.arrays["confounds"])
        return adjusted, [graph[0] for graph in graphs], [indices[0] for indices in regions]


def fit_paper_models(
    training_sets: Sequence[TrainingSet],
    schedule: Schedule,
    validation_size: int | None,
    device: str | None,
) -> list[PaperModel]:
    """Fit one model per training set. Those of one series length are trained as one stack."""
    tasks = [_create_task(training_set, validation_size) for training_set in training_sets]
    indices_by_length = defaultdict(list)
    for index, task in enumerate(tasks):
        indices_by_length[task.inputs[0].shape[-1]].append(index)
    results: dict[int, TrainingResult] = {}
    target = training_sets[0].labels.target
    with open_thread_pool() as parallel_map:
        for indices in indices_by_length.values():
            stack = [tasks[index] for index in indices]
            trained = train_networks(stack, target, schedule, resolve_device(device), parallel_map)
            results.update(zip(indices, trained, strict=True))
    return [_build_model(training_sets[i], task, results[i]) for i, task in enumerate(tasks)]


def restore_paper_model(
    tensors: dict[str, np.ndarray],
    layouts: list[AtlasLayout],
    output_size: int,
    confound_count: int,
    epoch_count: int,
) -> PaperModel:
    """Return the model whose `to_tensors` is `tensors`."""
    network = PaperNet(tensors["length"].item(), output_size, torch.Generator())
    return PaperModel(network, load_network(network, tensors), layouts, confound_count, epoch_count)


def _create_task(training_set: TrainingSet, validation_size: int | None) -> TrainingTask:
    scans, labels, _, rng = training_set
    if validation_size is None:
        validation_size = int(VALIDATION_FRACTION * len(scans))
    is_validation, length = labels.split_validation(validation_size, rng), scans.min_length
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    return TrainingTask(
        PaperNet(length, labels.target.output_size, generator),
        _crop_series(scans, length),
        labels.target.build_response(labels.y),
        np.flatnonzero(~is_validation),
        np.flatnonzero(is_validation),
        rng,
    )


def _build_model(
    training_set: TrainingSet, task: TrainingTask, result: TrainingResult
) -> PaperModel:
    """Fit the confound regression of the outputs, and calibrate on the validation scans if any."""
    scans, labels, confounds, _ = training_set
    arrays = fit_harmonization(result.outputs, scans, "outputs")
    outputs = apply_harmonization(result.outputs, scans, "outputs", arrays)
    coefficients = fit_confounds(outputs, confounds)
    outputs = remove_confounds(outputs, confounds, coefficients)
    rows = task.validation_rows
    if not labels.covers_strata(rows):
        rows = np.arange(len(scans))
    arrays |= {
        "length": np.array([task.inputs[0].shape[-1]]),
        "confounds": coefficients,
        "calibration": labels.target.fit_calibration(outputs[rows], labels.y[rows]),
    }
    return PaperModel(task.network, arrays, scans.layouts, confounds.shape[1], result.epoch_count)


def _crop_series(scans: Scans, length: int) -> list[np.ndarray]:
    """Return (n_scans, n_regions, length) per atlas. Gaps are closed and short scans repeated."""
    cropped = []
    for atlas in scans.atlases:
        series = np.empty((len(scans), atlas.layout.region_count, length), np.float32)
        for index, row in enumerate(scans.rows):
            usable = atlas.series[row][np.isfinite(atlas.series[row][:, 0])]
            series[index] = standardize_series(usable.take(range(length), axis=0, mode="wrap")).T
        cropped.append(np.nan_to_num(series, copy=False))
    return cropped
