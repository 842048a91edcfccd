"""Times steps with no profiler attached and no sync added."""

from itertools import pairwise
from time import perf_counter_ns
from typing import Any

from syncscope.recording.patching import cuda


class StepTimer:
    """Reads the host's clock and the GPU's at each step's edge.

    A host that runs ahead gets through its steps too fast, and so does a GPU that works off a backlog. The slower
    of the two sets the pace.
    """

    def __init__(self) -> None:
        self._host_ns: list[int] = []
        self._events: list[Any] = []
        self._stream: Any = None

    def tick(self) -> None:
        if not self._host_ns and cuda.is_initialized():
            self._stream = cuda.current_stream()
        if self._stream is not None:
            self._events.append(self._stream.record_event(cuda.Event(enable_timing=True)))
        self._host_ns.append(perf_counter_ns())

    def step_ns(self) -> list[int]:
        """Waits for the GPU to finish the timed steps."""
        if self._events:
            self._events[-1].synchronize()
        on_host = [after - before for before, after in pairwise(self._host_ns)]
        on_gpu = [round(before.elapsed_time(after) * 1e6) for before, after in pairwise(self._events)]
        return [max(duration, 1) for duration in max(on_host, on_gpu, key=sum)]
