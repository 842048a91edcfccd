"""Times steps with no profiler attached and no sync added."""

import time
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from time import perf_counter_ns
from typing import Any, Generic, NamedTuple, TypeVar

import torch

from syncscope.inside.devices import gpu_in_use
from syncscope.inside.patching import cuda

_Label = TypeVar("_Label")
_POLL_SECONDS = 0.001
_BATCH, _BATCH_NS = 16, 250_000_000


class Timings(NamedTuple):
    """What the steps of a window would take with no profiler."""

    step_ns: list[int]
    follows_profiler: bool = False  # One that has stopped still slows each launch.


@dataclass(slots=True)
class _Edge:
    host_ns: int
    event: Any = None  # None with no GPU in use
    stream: Any = None


class StepTimer(Generic[_Label]):
    """Reads the host's clock and the GPU's at each step's edge. A step's times are known once the GPU is through it."""

    def __init__(self) -> None:
        self._began: _Edge | None = None
        self._pending: deque[tuple[_Label, _Edge, _Edge]] = deque()
        self._spare_events: list[Any] = []
        self._device: int | None = None
        self._stream_id: object = None
        self._stream: Any = None

    @property
    def is_running(self) -> bool:
        return self._began is not None

    def start(self) -> None:
        self._began = self._edge()

    def stop(self) -> None:
        """The step under way is not timed."""
        self._began = None

    def lap(self, label: _Label) -> bool:
        """Whether it is time to ask for the finished steps, which costs less for several at once."""
        if self._began is None:
            return False
        began, self._began = self._began, self._edge()
        self._pending.append((label, began, self._began))
        oldest = self._pending[0][1]
        return oldest.event is None or len(self._pending) >= _BATCH or self._began.host_ns - oldest.host_ns > _BATCH_NS

    def finished(self, patience_s: float = 0) -> Iterator[tuple[_Label, int, int | None]]:
        """Each step's label, and its time on the host and on the GPU."""
        deadline = time.monotonic() + patience_s
        while self._pending:
            label, began, ended = self._pending[0]
            gpu_ns = None
            if began.event is not None:
                if not (ended.event.query() and (began.stream is ended.stream or began.event.query())):
                    if time.monotonic() >= deadline:
                        return
                    time.sleep(_POLL_SECONDS)
                    continue
                gpu_ns = max(round(began.event.elapsed_time(ended.event) * 1e6), 1)
                self._spare_events.append(began.event)
            self._pending.popleft()
            yield label, max(ended.host_ns - began.host_ns, 1), gpu_ns

    def _edge(self) -> _Edge:
        if self._device is None:
            self._device = gpu_in_use()
        if self._device is None:
            return _Edge(perf_counter_ns())
        # Making a Stream object costs more than all the rest.
        if (stream_id := torch._C._cuda_getCurrentStream(self._device)) != self._stream_id:
            self._stream_id, self._stream = stream_id, cuda.current_stream(self._device)
        event = self._spare_events.pop() if self._spare_events else cuda.Event(enable_timing=True)
        event.record(self._stream)
        return _Edge(perf_counter_ns(), event, self._stream)
