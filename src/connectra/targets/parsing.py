"""Construction of a target from its JSON form."""

from typing import Any

from connectra.targets.base import Target
from connectra.targets.binary import BinaryTarget
from connectra.targets.continuous import ContinuousTarget
from connectra.targets.multiclass import MulticlassTarget


def parse_target(config: dict[str, Any]) -> Target:
    """Return the target that `Target.to_json` wrote as `config`, or raise ValueError."""
    match config:
        case {"kind": "binary", "classes": [negative, positive]}:
            return BinaryTarget((negative, positive))
        case {"kind": "multiclass", "classes": [*classes]} if len(classes) > 2:
            return MulticlassTarget(tuple(classes))
        case {"kind": "continuous"}:
            return ContinuousTarget()
    raise ValueError(f"Invalid target: {config!r}.")
