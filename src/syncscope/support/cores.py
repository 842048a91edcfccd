"""How many cores this process may keep busy."""

import math
import os
from pathlib import Path


def usable_cores() -> int:
    return min(len(allowed_cpus()), quota_cores(Path("/sys/fs/cgroup")) or len(allowed_cpus()))


def allowed_cpus() -> set[int]:
    return os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set(range(os.cpu_count() or 1))


def quota_cores(cgroup: Path) -> int | None:
    """A container's CPU limit, which the affinity mask does not show."""
    for files in (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"]):
        try:
            quota, period = (int(word) for file in files for word in (cgroup / file).read_text().split())
        except (OSError, ValueError):
            continue
        if quota > 0:
            return math.ceil(quota / period)
    return None
