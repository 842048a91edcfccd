"""The `on_trace_ready` handler. The job only exports the trace; another process analyzes it."""

import atexit
import contextlib
import json
import logging
import os
import socket
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from syncscope.errors import SyncscopeError
from syncscope.watch.layout import DEFAULT_FOLDER, DEFAULT_FORMATS, SUFFIXES

_log = logging.getLogger("syncscope")  # Not `warnings`, which a job may have turned into errors


def report_handler(
    directory: str | os.PathLike[str],
    *,
    output: str | os.PathLike[str] | None = None,
    formats: Sequence[str] = DEFAULT_FORMATS,
    worker_name: str | None = None,
    use_gzip: bool = False,
    wait_at_exit: float = 30.0,
) -> Callable[[Any], None]:
    """An `on_trace_ready` handler for torch.profiler that saves each trace and writes its report.

    Traces go to `directory`, named as `tensorboard_trace_handler` names them. Reports in each of `formats`, and
    their index, go to `output`: by default `syncscope-reports` in `directory`, as with `syncscope watch`.

    The handler logs its errors and never raises them. When the job ends, it waits up to `wait_at_exit` seconds for
    the last reports, then leaves their process to finish alone.
    """
    formats = (formats,) if isinstance(formats, str) else tuple(formats)
    if unknown := [name for name in formats if name not in SUFFIXES]:
        raise SyncscopeError(f"unknown format {unknown[0]!r}; the formats are {', '.join(SUFFIXES)}")
    logs = Path(directory).absolute()
    reports = logs / DEFAULT_FOLDER if output is None else Path(output).absolute()
    return _Handler(logs, reports, formats, worker_name, use_gzip, wait_at_exit)


@dataclass(frozen=True)
class _Handler:
    """A class and not a closure, so that it can be pickled for spawned ranks."""

    logs: Path
    reports: Path
    formats: tuple[str, ...]
    worker_name: str | None
    use_gzip: bool
    wait_at_exit: float

    def __call__(self, profiler: Any) -> None:
        worker = self.worker_name or f"{socket.gethostname()}_{os.getpid()}"
        trace = self.logs / f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if self.use_gzip else ''}"
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            profiler.export_chrome_trace(str(trace))
            trace.stat()  # Kineto only logs a failure to write
            self.reports.mkdir(parents=True, exist_ok=True)
            analyst = _Analyst.running(self.reports / "handler.log")
            analyst.wait_at_exit = self.wait_at_exit
            analyst.submit([str(trace), str(self.logs), str(self.reports), *self.formats])
        except Exception as error:
            _log.warning("syncscope writes no report for %s: %s", trace, error)


class _Analyst:
    """A process that reports on one trace at a time. Handlers share it, as a job may make a new one each epoch."""

    _latest: ClassVar["_Analyst | None"] = None

    @classmethod
    def running(cls, log: Path) -> "_Analyst":
        if cls._latest is None or not cls._latest._is_usable():
            cls._latest = cls(log)
        return cls._latest

    def __init__(self, log: Path) -> None:
        self.wait_at_exit = 0.0
        self._owner = os.getpid()
        # With the job's own output, whatever reads that output would wait for this process too.
        with log.open("ab") as output:
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-m", "syncscope.watch.analyst"],
                stdin=subprocess.PIPE,
                stdout=output,
                stderr=output,
                bufsize=0,
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        assert self.process.stdin is not None
        self._pipe = self.process.stdin
        with contextlib.suppress(AttributeError, OSError):  # Not on Windows before Python 3.12
            os.set_blocking(self._pipe.fileno(), False)
        atexit.register(self._finish)

    def submit(self, request: list[str]) -> None:
        try:
            os.write(self._pipe.fileno(), json.dumps(request).encode() + b"\n")
        except BlockingIOError:
            raise OSError("the analysis is too far behind; `syncscope watch` can catch up") from None

    def _is_usable(self) -> bool:
        return self._owner == os.getpid() and self.process.poll() is None

    def _finish(self) -> None:
        with self._pipe, contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if self._is_usable():
                self.submit([])  # Forked data loaders hold the pipe open, so closing it would not end the process
                self.process.wait(self.wait_at_exit)
