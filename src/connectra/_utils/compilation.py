"""Numba decorators that cache machine code on disk and log the first compilation."""

import functools
import logging
from collections.abc import Callable
from typing import Any

from numba import njit
from numba.core import event

logger = logging.getLogger(__name__)

_OPTIONS: dict[str, Any] = {"fastmath": True, "error_model": "numpy"}
_NO_WRAPPERS: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True}

# For functions that only kernels call. Omitting the wrappers shortens compilation.
compile_helper = njit(**_OPTIONS, **_NO_WRAPPERS)


def compile_kernel(function: Callable[..., Any]) -> Any:
    """Compile `function` on first use. It releases the GIL, so threads share one copy of data."""
    try:
        return njit(function, cache=True, nogil=True, **_OPTIONS)
    except RuntimeError:  # Numba found no writable cache directory.
        return njit(function, nogil=True, **_OPTIONS)


@functools.cache
def _log_compilation_once(is_cached: bool) -> None:
    frequency = "on first use only"
    if not is_cached:
        frequency = "on every run until NUMBA_CACHE_DIR is a writable directory"
    logger.info("Compiling numerical code: a few seconds, %s.", frequency)


class _CompilationListener(event.Listener):
    def on_start(self, compile_event: Any) -> None:
        dispatcher = compile_event.data["dispatcher"]
        is_kernel = dispatcher.targetoptions.get("nogil")
        if is_kernel and dispatcher.py_func.__module__.startswith("connectra."):
            _log_compilation_once(is_cached=dispatcher.stats.cache_path is not None)

    def on_end(self, compile_event: Any) -> None:
        pass


event.register("numba:compile", _CompilationListener())
