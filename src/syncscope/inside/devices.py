"""Asks about GPUs without starting CUDA, and without putting a context on one that the program does not use."""

import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch

from syncscope.inside.patching import cuda, patched, uncompiled

_DRIVER_FILES = ("/dev/nvidiactl", "/dev/kfd", "/dev/dxg")
_PendingCall = ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_void_p)


def gpu_in_use() -> int | None:
    """The current GPU if the program has used it, or else the first that it has."""
    if not cuda.is_initialized():
        return None
    bindings: Any = torch._C
    candidates = (cuda.current_device(), *range(cuda.device_count()))
    return next((index for index in candidates if bindings._cuda_hasPrimaryContext(index)), None)


def is_capturing() -> bool:
    """While a CUDA graph is captured, kernels are recorded and do not run."""
    return bool(cuda.is_initialized() and cuda.is_current_stream_capturing())


def cuda_is_yet_to_start() -> bool:
    """A profiler starts the driver, which then ignores a new CUDA_VISIBLE_DEVICES and fails in forked children."""
    backend: Any = torch.backends.cuda
    if cuda.is_initialized() or not backend.is_built() or os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1"):
        return False
    return sys.platform == "win32" or any(map(os.path.exists, _DRIVER_FILES))


def when_cuda_starts(action: Callable[[], None]) -> None:
    """Act once, on the main thread of this process."""
    start, process, undo = cuda._lazy_init, os.getpid(), ExitStack()
    waiting = [action]

    @functools.wraps(start)
    @uncompiled(callees=True)
    def start_and_act() -> None:
        start()
        # CUDA's start calls this function again before it is complete.
        if cuda.is_initialized() and process == os.getpid() and waiting:
            undo.close()
            _on_main_thread(waiting.pop())

    undo.enter_context(patched(cuda, "_lazy_init", start_and_act))


def _on_main_thread(action: Callable[[], None]) -> None:
    if threading.current_thread() is threading.main_thread():
        action()
        return

    def act(_argument: object) -> int:
        action()
        return 0

    call = _PendingCall(act)
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(call))
    ctypes.pythonapi.Py_AddPendingCall(call, None)
