"""The memory limit of this process, and checks against it."""

import logging
from pathlib import Path

import psutil

from connectra.exceptions import InputError

logger = logging.getLogger(__name__)


def get_memory_limit(
    membership_file: Path = Path("/proc/self/cgroup"), cgroup_root: Path = Path("/sys/fs/cgroup")
) -> int:
    """Return the physical memory in bytes, or a lower limit of a cgroup or of ``ulimit -v``."""
    limits = [psutil.virtual_memory().total]
    if hasattr(psutil, "RLIMIT_AS"):  # macOS and Windows do not enforce it
        process = psutil.Process()
        address_space, usage = process.rlimit(psutil.RLIMIT_AS)[0], process.memory_info()
        if address_space != psutil.RLIM_INFINITY:  # mapped but non-resident pages count against it
            limits.append(address_space - (usage.vms - usage.rss))
    for line in membership_file.read_text().splitlines() if membership_file.exists() else []:
        cgroup = Path(line.split(":", 2)[2].lstrip("/"))
        for ancestor in (cgroup, *cgroup.parents):
            version_2 = cgroup_root / ancestor / "memory.max"
            version_1 = cgroup_root / "memory" / ancestor / "memory.limit_in_bytes"
            values = [file.read_text().strip() for file in (version_2, version_1) if file.exists()]
            limits += [int(value) for value in values if value != "max"]
    return min(limits)


def require_memory(required_bytes: float, operation: str, hint: str, *parameters: str) -> None:
    """Raise `InputError` if `required_bytes` exceeds the available memory.

    `operation` is the subject of the message, and `hint` is a sentence that follows it and
    mentions `parameters`.
    """
    available_bytes = get_memory_limit() - psutil.Process().memory_info().rss
    message = f"{operation} needs about {required_bytes / 1e9:,.1f} GB of memory"
    if required_bytes > available_bytes:
        raise InputError(
            f"{message}, but {available_bytes / 1e9:,.1f} GB is available. {hint}", *parameters
        )
    if required_bytes > 1e9:
        logger.info("%s.", message)
