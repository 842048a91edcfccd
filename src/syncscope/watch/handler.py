"""The `on_trace_ready` handler. The job only exports the trace; another process analyzes it."""

import logging
import os
import socket
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from multiprocessing.util import Finalize
from pathlib import Path
from typing import Any, ClassVar

from syncscope.errors import SyncscopeError
from syncscope.support.worker_process import Worker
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
    the last reports, then leaves their process to finish alone. If the job is killed, that process ends with it.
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
            _Reporter.submit(self, trace)
        except Exception as error:
            _log.warning("syncscope writes no report for %s: %s", trace, error)


class _Reporter:
    """Handlers share one worker, as a job may make a new handler each epoch."""

    worker: ClassVar[Worker | None] = None
    wait_at_exit = 0.0

    @classmethod
    def submit(cls, handler: _Handler, trace: Path) -> None:
        cls.wait_at_exit = handler.wait_at_exit
        if cls.worker is None or not cls.worker.is_usable:
            # With the job's own output, whatever reads that output would wait for the worker too.
            with (handler.reports / "handler.log").open("ab") as log:
                worker = cls.worker = Worker(log)
            # Unlike atexit, this also runs at the end of a rank that multiprocessing forked.
            Finalize(None, lambda: worker.release(cls.wait_at_exit), exitpriority=0)
            if hasattr(os, "nice"):
                worker.start(partial(os.nice, 10))  # The job's own threads come first.
        try:
            cls.worker.start(partial(_report, handler, trace))
        except BlockingIOError:
            raise OSError("the analysis is too far behind; `syncscope watch` can catch up") from None


def _report(handler: _Handler, trace: Path) -> None:
    """In the worker, which alone imports the analysis."""
    from syncscope.watch.reporter import report_exported

    report_exported(trace, handler.logs, handler.reports, handler.formats)
