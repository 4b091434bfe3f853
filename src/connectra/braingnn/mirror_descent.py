"""The optimiser of the input weights. `sparse_linear` gives its equation."""

import math
from collections.abc import Mapping
from typing import cast

import torch
from torch import Tensor

SPARSE_WEIGHT = 0.01  # kernel weight of one entry whose summed gradient exceeds the threshold
MAX_SPARSE_WEIGHT = 0.1  # of all such entries together
# The largest eigenvalue of the row products of a square noise matrix is 4 times their mean if its
# entries are independent. Edges are correlated, so the threshold is higher.
LOW_RANK_THRESHOLD = 6.0
LOW_RANK_GAIN = 30.0  # the factor on the ``tangent`` view's weight, for the part above it


class MirrorDescent:
    """Stochastic mirror descent on the input weights (linearised Bregman iteration).

    With u the negative sum of the scaled gradients, a weight is ``prior * u + c * soft(u)``. The
    first term alone is gradient descent with the views' weights as learning rates, which
    approaches ridge regression. The soft threshold in the second is the largest value expected of
    noise, so a few strong entries are learned even in a view of low weight. A third term
    thresholds the singular values of the ``tangent`` view, for a weak effect on a whole subnetwork.
    """

    def __init__(self, weights: Mapping[str, Tensor], priors: dict[str, float]) -> None:
        self._weights, self._priors = weights, priors
        self._sums = {name: torch.zeros_like(weight) for name, weight in weights.items()}

    @torch.no_grad()
    def step(self, step_size: float) -> None:
        """Update the weights (n_regions, width, n_columns) of one atlas from their gradients."""
        gradients = [cast(Tensor, weight.grad) for weight in self._weights.values()]
        # Pooling gives the selected regions larger gradients. Unless they are equalised, the
        # arbitrary selection of the first step sustains itself.
        by_view = [torch.linalg.vector_norm(part, dim=(1, 2), keepdim=True) for part in gradients]
        norms = torch.linalg.vector_norm(torch.stack(by_view), dim=0)
        scales = norms.mean() / norms.clamp(min=1e-30)
        totals = list(self._sums.values())
        for total, gradient in zip(totals, gradients, strict=True):
            total.addcmul_(gradient, scales, value=-step_size)

        power = torch.cat([(total * total).sum(1, keepdim=True) for total in totals], 2)
        excess = _compute_excess(power, 2 * math.log(power.numel()))
        excess *= (MAX_SPARSE_WEIGHT / excess.count_nonzero()).clamp(max=SPARSE_WEIGHT)
        sparse_weights = excess.split([total.shape[2] for total in totals], 2)
        for (name, total), sparse_weight in zip(self._sums.items(), sparse_weights, strict=True):
            torch.mul(total, self._priors[name] + sparse_weight, out=self._weights[name])

        rows = self._sums["tangent"].flatten(1)
        eigenvalues, eigenvectors = torch.linalg.eigh(rows @ rows.T)
        gains = _compute_excess(eigenvalues, LOW_RANK_THRESHOLD)
        gains *= LOW_RANK_GAIN * self._priors["tangent"]
        self._weights["tangent"].flatten(1).addmm_(eigenvectors * gains @ eigenvectors.T, rows)


def _compute_excess(powers: Tensor, threshold_ratio: float) -> Tensor:
    """Return the factors that soft-threshold values whose squares are `powers`.

    The squared threshold is `threshold_ratio` times the mean of `powers`.
    """
    threshold = threshold_ratio * powers.mean() + 1e-30
    return 1 - (threshold / powers.clamp(min=threshold)).sqrt()
