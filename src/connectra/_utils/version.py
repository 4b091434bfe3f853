"""The package version, and a digest that identifies the installed source code."""

import functools
import hashlib
from pathlib import Path

__version__ = "0.3.0.dev0"


@functools.cache
def get_source_digest() -> str:
    """Return a SHA-256 digest of the package's source, which changes with every code change."""
    root = Path(__file__).parents[1]
    sources = sorted(file.read_text(encoding="utf-8") for file in root.rglob("*.py"))
    return hashlib.sha256("\0".join(sources).encode()).hexdigest()
