"""The paper architecture against PyTorch Geometric, and the regional architecture."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import lru_cache, partial
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch

from benchmarks.harness import Case
from benchmarks.pyg_braingnn import PygBrainGNN
from connectra import BrainGNN
from connectra._utils.parallel import limit_native_threads
from connectra.braingnn import encoder
from connectra.braingnn.device import select_training_dtype
from connectra.braingnn.paper import PaperNet
from connectra.braingnn.paper_model import DEFAULT_SCHEDULE
from connectra.braingnn.training import BATCH_SIZE, NetworkStack, TrainingTask
from connectra.simulate.cohorts import planted_cohort
from connectra.targets.binary import BinaryTarget

STEP_COUNT = 4


def iter_cases(work_directory: Path) -> Iterator[Case]:
    for region_count, length in ((30, 100), (116, 160)):
        yield from iter_step_cases(region_count, length, torch.device("cpu"))
    for scan_count, region_count in ((100, 40), (400, 111)):
        yield from _iter_regional_cases(scan_count, region_count)


def iter_step_cases(
    region_count: int, length: int, device: torch.device, model_count: int = 1
) -> Iterator[Case]:
    """Yield the cases of one size. PyTorch Geometric trains `model_count` models in sequence."""
    feature = "paper network" if model_count == 1 else f"{model_count} paper networks"
    size = f"{STEP_COUNT} training steps on {BATCH_SIZE} x {region_count} x {length}"
    call = partial(_run_dense_steps, region_count, length, device, model_count)
    peer = _build_pyg_steps(*_simulate_batch(region_count, length), device)
    build_case = partial(Case, size=size, call=call, peer_scale=model_count, repeats=7)
    yield build_case(feature, peer_name="PyTorch Geometric", peer=peer)
    if select_training_dtype(device) == torch.bfloat16:
        mixed = partial(peer, autocast=True)
        yield build_case(feature, peer_name="PyTorch Geometric, bfloat16", peer=mixed)
        with mock.patch.object(encoder, "select_training_dtype", return_value=torch.float32):
            yield build_case(f"{feature}, no bfloat16", peer_name="PyTorch Geometric", peer=peer)


def _simulate_batch(region_count: int, length: int) -> tuple[np.ndarray, np.ndarray]:
    truth = planted_cohort("rhythm", n_subjects=BATCH_SIZE, n_regions=region_count, length=length)
    return np.ascontiguousarray(truth.series.mT, np.float32), truth.labels


@lru_cache(maxsize=1)
def _build_trainer(
    region_count: int, length: int, device: torch.device, model_count: int
) -> NetworkStack:
    """Build the model and its optimiser once, as for the peer, so that only steps are timed."""
    series, labels = _simulate_batch(region_count, length)
    network = PaperNet(length, 1, torch.Generator().manual_seed(0))
    rows, rng = np.arange(BATCH_SIZE), np.random.default_rng(0)
    task = TrainingTask(network, [series], labels[:, None], rows, rows[:0], rng)
    parallel_map = ThreadPoolExecutor(torch.get_num_threads()).map
    return NetworkStack(
        [task] * model_count, BinaryTarget(), DEFAULT_SCHEDULE, device, parallel_map
    )


def _run_dense_steps(*settings: Any) -> float:
    """Run the body of the estimator's training loop, with the `settings` of `_build_trainer`."""
    stack = _build_trainer(*settings)
    ((rows, mask),) = stack.iter_batches([np.arange(BATCH_SIZE)] * len(stack.weights))
    with limit_native_threads():
        for _ in range(STEP_COUNT):
            stack.train_batch(rows, mask)
    return stack.weights[0, 0].item()  # synchronises with a GPU


def _build_pyg_steps(
    series: np.ndarray, labels: np.ndarray, device: torch.device
) -> Callable[..., float]:
    torch.manual_seed(0)
    network = PygBrainGNN(series.shape[-1]).to(device)
    optimizer = torch.optim.Adam(network.parameters(), DEFAULT_SCHEDULE.learning_rate, fused=True)
    inputs, targets = (torch.as_tensor(array, device=device) for array in (series, labels))

    def run_steps(autocast: bool = False) -> float:
        for _ in range(STEP_COUNT):
            optimizer.zero_grad()
            with torch.autocast(device.type, torch.bfloat16, enabled=autocast):
                logits = network(inputs)[0]
            loss = torch.nn.functional.cross_entropy(logits.float(), targets)
            loss.backward()
            optimizer.step()
        return loss.item()

    return run_steps


def _iter_regional_cases(scan_count: int, region_count: int) -> Iterator[Case]:
    """Yield the cases of the regional model, which no library has."""
    truth = planted_cohort(n_subjects=scan_count, n_regions=region_count, length=200)
    series, size = list(truth.series), f"{scan_count} x {region_count} x 200"
    model = BrainGNN(device="cpu")
    yield Case("regional fit", size, partial(model.fit, series, truth.labels), repeats=1)
    yield Case("regional predict", size, partial(model.predict_proba, series), repeats=1)
