"""Device selection, thread control and training precision."""

import copy
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from typing import Any

import torch
from torch import nn

from connectra._utils.parallel import limit_native_threads
from connectra.exceptions import InputError

MapFunction = Callable[..., Iterator[Any]]  # has the signature of the built-in `map`


def resolve_device(name: str | None) -> torch.device:
    """Return the device `name`. The default is the CPU."""
    name, available = name or "cpu", ["cpu"]
    # `device_count` alone also counts a GPU whose driver is too old for this build of PyTorch.
    if name != "cpu" and torch.cuda.is_available():
        available += ["cuda", *(f"cuda:{index}" for index in range(torch.cuda.device_count()))]
    if str(name) not in available:
        raise InputError(
            f"There is no device {name!r} on this machine. Set `device` to one of: "
            f"{', '.join(available)}.",
            "device",
        )
    return torch.device(name)


@contextmanager
def open_thread_pool() -> Iterator[MapFunction]:
    """Yield a map over `torch.get_num_threads()` threads, with native libraries limited to one.

    A library's division of a sum among its threads changes the rounding, which can change the
    regions that pooling selects. Chunks of a fixed size give one result for any thread count.
    """
    thread_count = torch.get_num_threads()
    with limit_native_threads(), ThreadPoolExecutor(thread_count) as pool:
        yield pool.map if thread_count > 1 else map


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
