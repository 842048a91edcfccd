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
from typing import Any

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


@dataclass
class _Handler:
    """Holds no process before its first call, so that it can be pickled for spawned ranks."""

    logs: Path
    reports: Path
    formats: tuple[str, ...]
    worker_name: str | None
    use_gzip: bool
    wait_at_exit: float
    _analyst: "_Analyst | None" = None

    def __call__(self, profiler: Any) -> None:
        worker = self.worker_name or f"{socket.gethostname()}_{os.getpid()}"
        name = f"{worker}.{time.time_ns()}.pt.trace.json{'.gz' if self.use_gzip else ''}"
        try:
            self.logs.mkdir(parents=True, exist_ok=True)
            profiler.export_chrome_trace(str(self.logs / name))
            (self.logs / name).stat()  # Kineto only logs a failure to write
            if self._analyst is None or not self._analyst.is_usable():
                self._analyst = _Analyst(self.logs, self.reports, self.formats, self.wait_at_exit)
            self._analyst.submit(name)
        except Exception as error:
            _log.warning("syncscope writes no report for %s: %s", self.logs / name, error)

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_analyst": None}


class _Analyst:
    """A process that reads names of traces from a pipe, and reports on one at a time."""

    def __init__(self, logs: Path, reports: Path, formats: tuple[str, ...], wait_at_exit: float) -> None:
        reports.mkdir(parents=True, exist_ok=True)
        self._owner = os.getpid()
        # With the job's own output, whatever reads that output would wait for this process too.
        with (reports / "handler.log").open("ab") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", "-m", "syncscope.watch.analyst", logs, reports, *formats],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                bufsize=0,
                env={**os.environ, "OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            )
        assert self._process.stdin is not None
        self._pipe = self._process.stdin
        with contextlib.suppress(AttributeError, OSError):  # Not on Windows before Python 3.12
            os.set_blocking(self._pipe.fileno(), False)
        atexit.register(self._finish, wait_at_exit)

    def is_usable(self) -> bool:
        return self._owner == os.getpid() and self._process.poll() is None

    def submit(self, name: str | None) -> None:
        os.write(self._pipe.fileno(), json.dumps(name).encode() + b"\n")

    def _finish(self, seconds: float) -> None:
        with self._pipe, contextlib.suppress(OSError, subprocess.TimeoutExpired):
            if self.is_usable():
                self.submit(None)  # Forked data loaders hold the pipe open, so closing it would not end the process
                self._process.wait(seconds)
