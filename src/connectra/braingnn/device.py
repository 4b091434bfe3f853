"""The precision of training, and the copy of a neural network that predicts."""

import copy

import torch
from torch import nn


def select_training_dtype(device: torch.device) -> torch.dtype:
    """Return bfloat16 if `device` supports it natively; emulation is slower than float32."""
    if device.type == "cuda":
        is_native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        # Builds without oneDNN, such as those for Apple silicon, lack the last operator.
        is_native = (
            torch.backends.mkldnn.is_available()
            and torch.cpu._is_avx512_bf16_supported()
            and torch.ops.mkldnn._is_mkldnn_bf16_supported()
        )
    return torch.bfloat16 if is_native else torch.float32


def copy_for_inference(network: nn.Module, device: torch.device) -> nn.Module:
    """Return a copy of `network` on `device`, in evaluation mode and without gradients."""
    return copy.deepcopy(network).to(device).eval().requires_grad_(False)
