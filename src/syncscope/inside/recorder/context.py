"""What a trace does not show: threads, cores, other load, and the settings that bear on overlap."""

import os
import sys
import time
from pathlib import Path
from typing import Any

import torch

from syncscope.support.cores import allowed_cpus, usable_cores

# A fixed list: an environment holds secrets, and traces get shared.
ENVIRONMENT = (
    "AMD_SERIALIZE_KERNEL",
    "CUDA_DEVICE_MAX_CONNECTIONS",
    "CUDA_LAUNCH_BLOCKING",
    "CUDA_MODULE_LOADING",
    "CUDA_SCALE_LAUNCH_QUEUES",
    "HIP_LAUNCH_BLOCKING",
    "LOCAL_WORLD_SIZE",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OMP_WAIT_POLICY",
    "OPENBLAS_NUM_THREADS",
    "PYTORCH_ALLOC_CONF",
    "PYTORCH_CUDA_ALLOC_CONF",
    "PYTORCH_NO_CUDA_MEMORY_CACHING",
    "TOKENIZERS_PARALLELISM",
    "TORCH_NCCL_BLOCKING_WAIT",
)

_SHORTEST_LOAD_SECONDS = 0.04  # The kernel counts in ticks of 10 ms.


class HostContext:
    """Measures from its creation until `stored`."""

    def __init__(self) -> None:
        self._busy_by_others = _busy_by_others()
        self._began = time.monotonic()
        self._switches = _involuntary_switches()

    def stored(self) -> dict[str, Any]:
        switches = _involuntary_switches()
        return {
            "intra_op_threads": torch.get_num_threads(),
            "usable_cores": usable_cores(),
            "other_busy_cores": self._other_busy_cores(),
            "involuntary_switches": None if switches is None or self._switches is None else switches - self._switches,
            "environment": {name: os.environ[name] for name in ENVIRONMENT if name in os.environ},
        }

    def _other_busy_cores(self) -> float | None:
        seconds, busy = time.monotonic() - self._began, _busy_by_others()
        if busy is None or self._busy_by_others is None or seconds < _SHORTEST_LOAD_SECONDS:
            return None
        return round(min(max((busy - self._busy_by_others) / seconds, 0.0), len(allowed_cpus())), 2)


def _busy_by_others() -> float | None:
    """Seconds that the allowed CPUs have worked, less this process's own."""
    try:
        rows = [line.split() for line in Path("/proc/stat").read_text().splitlines() if line.startswith("cpu")]
    except OSError:
        return None
    allowed = {f"cpu{number}" for number in allowed_cpus()}
    # user, nice and system; some sandboxes report nothing but zeros.
    ticks = sum(int(count) for row in rows if row[0] in allowed for count in row[1:4])
    return ticks / os.sysconf("SC_CLK_TCK") - time.process_time() if ticks else None


def _involuntary_switches() -> int | None:
    if sys.platform == "win32":
        return None
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_nivcsw
