"""The server's handle on one worker process."""

import os
import subprocess
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass

import msgspec

from syncscope.web.tasks import Done, Failed, Progress, Task

# Numerical libraries reserve memory for a thread a core, which would count against the limit.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_REPLY = msgspec.json.Decoder(Progress | Done | Failed)


@dataclass(frozen=True)
class Limits:
    workers: int = 2
    seconds: float = 600
    memory_mb: int = 4000


class WorkerProcess:
    """Starts on first use, and again after a failure, so that one bad trace leaves nothing behind."""

    def __init__(self, limits: Limits) -> None:
        self._limits = limits
        self._process: subprocess.Popen[bytes] | None = None

    def perform(self, task: Task, progress: Callable[[float], None]) -> Done | Failed:
        if self._process is not None and self._process.poll() is not None:
            self.stop()
        process = self._process = self._process or self._start()
        overdue = threading.Event()

        def interrupt() -> None:
            overdue.set()
            process.kill()

        timer = threading.Timer(self._limits.seconds, interrupt)
        timer.daemon = True
        timer.start()
        outcome = _converse(process, task, progress)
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
        process, self._process = self._process, None
        if process is not None:
            with suppress(BrokenPipeError), process:
                process.kill()

    def _start(self) -> subprocess.Popen[bytes]:
        # Not multiprocessing: it would import the parent's main module, which may be all of TensorBoard.
        return subprocess.Popen(
            [sys.executable, "-P", "-m", "syncscope.web.worker", str(self._limits.memory_mb)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | _ONE_THREAD,
        )


def _converse(process: subprocess.Popen[bytes], task: Task, progress: Callable[[float], None]) -> Done | Failed | None:
    """None if the process ends before it answers."""
    assert process.stdin and process.stdout
    with suppress(OSError, msgspec.DecodeError):
        process.stdin.write(msgspec.json.encode(task) + b"\n")
        process.stdin.flush()
        for line in process.stdout:
            reply: Progress | Done | Failed = _REPLY.decode(line)
            if not isinstance(reply, Progress):
                return reply
            progress(reply.done)
    return None
