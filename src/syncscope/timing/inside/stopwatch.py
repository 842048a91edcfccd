"""Times every step with no sync added, and passes the times on to the command."""

import json
import os
import sys
import time
from collections import deque
from pathlib import Path
from typing import Any, NamedTuple

from syncscope.inside.patching import cuda, uncompiled
from syncscope.inside.steps import StepFinder, StepListener
from syncscope.timing.inside.observer import Observer
from syncscope.timing.inside.orders import STEPS, STOP, Orders

_REPORT_SECONDS = 0.1


class _Edge(NamedTuple):
    host_s: float
    event: Any  # None with no GPU in use
    graphs: int  # Compiled so far


class Stopwatch(StepListener):
    """Stands where a StepFinder expects its recorder. Of several processes, the first to take a step reports."""

    def __init__(self, folder: Path, orders: Orders) -> None:
        self._folder = folder
        self._orders = orders
        self._file: int | None = None
        self._owner: int | None = None
        self._loops = 0
        self._steps = 0
        self._edges: deque[_Edge] = deque()
        self._stream: Any = None
        self._reported_at = 0.0
        StepFinder(orders.step_on).listen(self)
        self._observer = Observer(outputs_in_training=orders.step_on in ("loader", "forward"))

    @uncompiled(callees=True)
    def loop_began(self, source: str) -> None:
        if not self._claim():
            return
        self._observer.step()
        self._loops += 1
        self._steps = 0
        self._send(loop=source, at=time.time())
        self._edges = deque([self._edge()])

    @uncompiled(callees=True)
    def step_ended(self) -> None:
        # While a CUDA graph is captured nothing runs.
        if self._owner != os.getpid() or (cuda.is_initialized() and cuda.is_current_stream_capturing()):
            return
        self._edges.append(edge := self._edge())
        self._observer.step()
        self._steps += 1
        has_enough = self._steps == self._orders.stop_after and self._loops >= self._orders.loop
        if edge.host_s - self._reported_at > _REPORT_SECONDS:
            self._reported_at = edge.host_s
            self._report()
            has_enough = has_enough or os.access(self._folder / STOP, os.F_OK)
        if has_enough:
            self.finish(stopped=True)
            # Not SystemExit: a script's `finally` may save or publish a model that is half trained.
            os._exit(0)

    def finish(self, stopped: bool = False) -> None:
        # After a crash the GPU may fail every call, and an error from here would bury the script's own.
        if not stopped and hasattr(sys, "last_value"):
            return
        if not (self._owner == os.getpid() or (self._observer.has_seen_work and self._claim())):
            return
        if self._edges and self._edges[-1].event:
            self._edges[-1].event.synchronize()
        self._report()
        self._send(peak_bytes=_peak_bytes(), computed=self._observer.read(), stopped=stopped)
        self._owner = None

    def _claim(self) -> bool:
        if self._file is None:
            try:
                self._file = os.open(self._folder / STEPS, os.O_WRONLY | os.O_CREAT | os.O_EXCL)
            except FileExistsError:
                return False
            self._owner = os.getpid()
        return self._owner == os.getpid()

    def _edge(self) -> _Edge:
        event = None
        if cuda.is_initialized() and not cuda.is_current_stream_capturing():
            if self._stream is None:
                self._stream = cuda.current_stream()
            event = self._stream.record_event(cuda.Event(enable_timing=True))
        counters = getattr(sys.modules.get("torch._dynamo.utils"), "counters", None)
        return _Edge(time.perf_counter(), event, counters["stats"]["unique_graphs"] if counters else 0)

    def _report(self) -> None:
        """A step is over when the GPU is through with it, however far ahead the host is."""
        durations: list[float] = []
        compiled = []
        while len(self._edges) > 1 and (self._edges[1].event is None or self._edges[1].event.query()):
            began, ended = self._edges.popleft(), self._edges[0]
            if ended.graphs != began.graphs:
                compiled.append(len(durations))
            on_gpu = began.event and ended.event
            durations.append(began.event.elapsed_time(ended.event) if on_gpu else (ended.host_s - began.host_s) * 1e3)
        self._send(ms=durations, compiled=compiled)

    def _send(self, **message: object) -> None:
        assert self._file is not None
        os.write(self._file, json.dumps(message).encode() + b"\n")


def _peak_bytes() -> tuple[int, int] | None:
    """Allocated and reserved, on the fullest GPU."""
    if not cuda.is_initialized():
        return None
    return max((cuda.max_memory_allocated(gpu), cuda.max_memory_reserved(gpu)) for gpu in range(cuda.device_count()))
