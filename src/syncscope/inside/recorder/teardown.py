"""Detaches CUPTI, CUDA's tracing, after a window. While it is attached, every launch is slower.

Kineto does so when a profiler stops with TEARDOWN_CUPTI=1. It starts a thread, which waits until the program's next
call of the CUDA runtime has finalized CUPTI. A profiler that starts before that thread has ended can crash, and a
process that ends before it can hang. So the recorder makes such calls itself, until the thread is gone.
"""

import os
import sys
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import torch

from syncscope.inside.devices import gpu_in_use
from syncscope.inside.patching import cuda

_VARIABLE = "TEARDOWN_CUPTI"
# The user's own choice, torch's veto for its CUDA graphs, and another tool's hold on CUPTI
_VETOES = (_VARIABLE, "DISABLE_CUPTI_LAZY_REINIT", "CUDA_INJECTION64_PATH", "KINETO_USE_DAEMON")
_FIRST_SAFE_CUDA = (12, 6)  # Before it, attaching again crashes a process that has CUDA graphs.
_PATIENCE_SECONDS, _POLL_SECONDS = 2, 0.002


def is_safe(cuda_version: str | None, environment: Mapping[str, str]) -> bool:
    if sys.platform != "linux" or not cuda_version or any(name in environment for name in _VETOES):
        return False
    return tuple(map(int, cuda_version.split(".")[:2])) >= _FIRST_SAFE_CUDA


def can_detach() -> bool:
    return is_safe(torch.version.cuda, os.environ) and gpu_in_use() is not None


@contextmanager
def detaching() -> Iterator[None]:
    """Stop the profiler in this block. The variable never stays set for the program's own profiler."""
    before = _threads()
    os.environ[_VARIABLE] = "1"
    try:
        yield
        started, deadline = _threads() - before, time.monotonic() + _PATIENCE_SECONDS
        while started & _threads() and time.monotonic() < deadline:
            cuda.current_stream().query()
            time.sleep(_POLL_SECONDS)
    finally:
        os.environ.pop(_VARIABLE, None)


def _threads() -> set[str]:
    return set(os.listdir("/proc/self/task"))
