"""Training of the regional architecture by gradient descent on the target's loss."""

import math

import numpy as np
import torch
from torch import Tensor

from connectra.braingnn.regional import RegionalNet
from connectra.braingnn.regional_optimizers import Adam, MirrorDescent
from connectra.braingnn.training import BATCH_SIZE, Schedule
from connectra.exceptions import ConvergenceError
from connectra.features.views import AtlasViews, Views, compute_feature_weights
from connectra.targets.base import Target
from connectra.targets.labels import Labels

DEFAULT_SCHEDULE = Schedule(epochs=5, learning_rate=3e-3)
# At the default learning rate, the step size of the input weights is 1.2 over the largest curvature
# of a batch's loss. Gradient descent is stable below 2.
INPUT_RATE_FACTOR = 400.0


@torch.enable_grad()
def train_regional_network(
    views: Views,
    labels: Labels,
    rows: np.ndarray,
    schedule: Schedule,
    rng: np.random.Generator,
) -> RegionalNet:
    """Train a new neural network on the scans `rows` of `views` and `labels`.

    The input weights use `MirrorDescent` and all others Adam. Both step sizes are proportional to
    the schedule's learning rate, and decay linearly to zero.
    """
    target, device = labels.target, views.device
    generator = torch.Generator().manual_seed(int(rng.integers(2**62)))
    network = RegionalNet(views.transformer.view_shapes, target.output_size, generator).to(device)
    response = network.output.bias.new_tensor(labels.adjust_response(rows, views.confounds))
    network.output.bias.data = response.new_tensor(target.compute_null_output(labels.y))
    batch_count = math.ceil(len(rows) / BATCH_SIZE)
    orders = (rng.permutation(len(rows)) for _ in range(schedule.epochs))
    batches = [batch for order in orders for batch in np.array_split(order, batch_count)]

    priors = compute_feature_weights(views.atlases)
    input_optimizers = [
        MirrorDescent(dict(attention.weights), atlas_priors)
        for attention, atlas_priors in zip(network.attention, priors, strict=True)
    ]
    others = [value for name, value in network.named_parameters() if ".weights." not in name]
    other_optimizer = Adam(others)
    curvature = _compute_input_curvature(views.take_batch(rows[batches[0]]), priors)
    curvature *= _compute_loss_curvature(target, network.output.bias, response)
    for index, batch in enumerate(batches):
        outputs = network(views.take_batch(rows[batch])).outputs
        target.compute_loss(outputs, response[batch]).sum().backward()
        learning_rate = schedule.learning_rate * (1 - index / len(batches))
        for optimizer in input_optimizers:
            optimizer.step(learning_rate * INPUT_RATE_FACTOR / curvature)
        other_optimizer.step(learning_rate)
        network.zero_grad()
    if not all(parameter.isfinite().all() for parameter in network.parameters()):
        raise ConvergenceError("Training diverged: the neural network's weights are not finite.")
    return network


def _compute_input_curvature(batch: list[AtlasViews], priors: list[dict[str, float]]) -> float:
    """Return the largest eigenvalue of the kernel matrix of `batch`, and at least 1."""
    kernel = sum(
        prior * (views[name].flatten(1) @ views[name].flatten(1).T)
        for views, atlas_priors in zip(batch, priors, strict=True)
        for name, prior in atlas_priors.items()
    )
    return max(torch.linalg.eigvalsh(kernel)[-1].item(), 1.0)


def _compute_loss_curvature(target: Target, output: Tensor, responses: Tensor) -> float:
    """Return the largest eigenvalue of the Hessian of the loss at the constant `output`."""
    hessian = torch.autograd.functional.hessian(
        lambda values: target.compute_loss(values[None], responses[:1]).sum(), output.detach()
    )
    return torch.linalg.eigvalsh(hessian)[-1].item()
