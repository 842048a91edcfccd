"""The server's worker processes, which make products from untrusted traces within limits."""

import errno
import logging
import sys
import threading
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from pathlib import Path
from typing import TYPE_CHECKING

from syncscope.errors import SyncscopeError
from syncscope.support.worker_process import Worker, WorkerDied, tell_progress
from syncscope.web.tasks import Done, Failed, Task

if TYPE_CHECKING:
    from syncscope.web.product_writer import ProductWriter

_DISK_FULL = Failed("The server's disk is full. Free some space and try again.")
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Limits:
    workers: int = 2
    seconds: float = 600
    memory_mb: int = 4000


class WorkerProcess:
    """Starts on first use, and again after a failure, so that one bad trace leaves nothing behind."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._worker: Worker | None = None

    def perform(self, task: Task, progress: Callable[[float], None]) -> Done | Failed:
        if self._worker is not None and not self._worker.is_usable:
            self.stop()
        worker = self._worker = self._worker or Worker()
        overdue = threading.Event()

        def interrupt() -> None:
            overdue.set()
            worker.kill()

        timer = threading.Timer(self._limits.seconds, interrupt)
        timer.daemon = True
        timer.start()
        outcome = None
        try:
            outcome = worker.call(partial(_write, task, self._limits.memory_mb), progress)
        except WorkerDied:
            pass
        except Exception:  # A bug, which must not end the server's thread
            _log.exception("Could not analyze %s", task.run.key)
        timer.cancel()
        if isinstance(outcome, Done):
            return outcome
        self.stop()
        if overdue.is_set():
            return Failed(f"The analysis took longer than the time limit of {self._limits.seconds:g} s.", "time")
        return outcome or Failed(
            f"The analysis stopped unexpectedly. It may need more than the memory limit of {self._limits.memory_mb} MB;"
            " the server's log may say more."
        )

    def stop(self) -> None:
        worker, self._worker = self._worker, None
        if worker is not None:
            worker.close()


def _write(task: Task, memory_mb: int) -> Done | Failed:
    """In the worker, as is all below."""
    try:
        _writer(memory_mb).write(task.run, task.product, Path(task.target))
    except (SyncscopeError, MemoryError) as error:
        if isinstance(error, MemoryError) or isinstance(error.__context__, MemoryError):
            return Failed(f"The analysis needs more than the memory limit of {memory_mb} MB.", "memory")
        return _DISK_FULL if _is_full(error.__context__) else Failed(str(error), "trace")
    except OSError as error:
        return _DISK_FULL if _is_full(error) else Failed(f"The server could not store the result: {error.strerror}.")
    return Done()


@cache
def _writer(memory_mb: int) -> "ProductWriter":
    from syncscope.web.product_writer import ProductWriter

    if sys.platform == "linux":  # Other systems don't count mapped memory against this limit.
        import resource

        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or ceiling > memory_mb * 10**6:
            resource.setrlimit(resource.RLIMIT_DATA, (memory_mb * 10**6, ceiling))
    return ProductWriter(tell_progress)


def _is_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
