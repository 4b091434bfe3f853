"""JSON files stamped with the version of the storage format."""

import json
import math
from pathlib import Path
from typing import Any

from connectra.exceptions import InputError

FORMAT_VERSION = 3
RUN_FILE = "run.json"


def write_json(data: Any, path: Path) -> None:
    """Write `data`, which may contain NumPy values and paths. NaN becomes null."""
    path.write_text(json.dumps(_convert_to_json(data), indent=2) + "\n")


def _convert_to_json(value: Any) -> Any:
    # The standard encoder is the one that accepts the surrogates of undecodable file names.
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {str(key): _convert_to_json(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json(item) for item in value]
    if isinstance(value, float) and not math.isfinite(value):
        return None
    return str(value) if isinstance(value, Path) else value


def read_versioned(path: Path) -> dict[str, Any]:
    """Read a JSON file that connectra wrote. Raise `InputError` if its format is too new."""
    try:
        data = json.loads(path.read_bytes())
        is_newer = data["format_version"] > FORMAT_VERSION
    except (ValueError, KeyError, TypeError) as error:
        raise InputError(
            f"{path} is corrupt or was not written by connectra. "
            "Restore it, or run the analysis again with another output directory."
        ) from error
    if is_newer:
        raise InputError(
            f"{path} has format version {data['format_version']}, but this release reads up to "
            f"version {FORMAT_VERSION}. Upgrade connectra."
        )
    return data
