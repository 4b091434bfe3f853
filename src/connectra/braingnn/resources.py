"""The memory that a fit needs, and the number of models that a device can train at once."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch

from connectra._utils.device import resolve_device
from connectra.braingnn.training import BATCH_SIZE


def estimate_fit_memory(architecture: str, X: Any) -> int:
    """Return the approximate peak bytes of one fit to `X`, a sequence or a mapping of atlases.

    The result of `prepare_scans`, which all fits share, takes another 4 bytes per entry of the
    series and 26 per entry of the correlation matrices.
    """
    if isinstance(X, Mapping):
        return sum(estimate_fit_memory(architecture, scans) for scans in X.values())
    scan_count, (length, region_count) = len(X), np.shape(X[0])
    batch_rows = min(scan_count, BATCH_SIZE) * region_count
    if architecture == "paper":
        activations = batch_rows * (300 * length + 40 * region_count + 25_000)
        return 12 * scan_count * length * region_count + activations
    # Eight float16 views and two float32 temporaries; one batch; the weights and their gradients.
    return (
        26 * scan_count * region_count**2 + 100 * batch_rows * region_count + 900 * region_count**2
    )


def get_model_capacity(architecture: str, device: str | None, X: Any) -> int:
    """Return how many models of `X` fit in a third of the free memory of a CUDA `device`."""
    free_bytes = torch.cuda.mem_get_info(resolve_device(device))[0]
    return max(1, free_bytes // (3 * estimate_fit_memory(architecture, X)))
