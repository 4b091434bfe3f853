"""Named random streams that make results independent of scheduling."""

import zlib

import numpy as np

from connectra.exceptions import InputError


def create_replicate_rng(seed: int, *stream: int | str) -> np.random.Generator:
    """Return the generator of one replicate, such as ``(seed, "bootstrap", 17)``.

    It depends only on `seed` and `stream`, so neither the worker count nor a restart changes a
    result. Renaming a stream changes results.
    """
    if seed < 0:
        raise InputError(f"`seed` must be a non-negative integer, got {seed}.", "seed")
    key = [zlib.crc32(part.encode()) if isinstance(part, str) else int(part) for part in stream]
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=key))
