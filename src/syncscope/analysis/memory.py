"""Allocated memory over a step, where the profiler recorded it. Of several GPUs, the fullest is shown."""

import numpy as np

from syncscope.analysis.prediction import to_ms
from syncscope.findings.breakdown import MemoryCurve
from syncscope.graph import Graph
from syncscope.graph.arrays import changes, runs
from syncscope.graph.spans import Spans
from syncscope.trace import Ints

_POINTS = 200


def _samples(graph: Graph) -> tuple[int, Ints, Ints]:
    memory = graph.trace.memory
    device = int(memory.device[memory.allocated.argmax()])
    return device, memory.time[memory.device == device], memory.allocated[memory.device == device]


def peak_in(graph: Graph, spans: Spans) -> int | None:
    if not len(graph.trace.memory) or not len(spans):
        return None
    _, time, allocated = _samples(graph)
    on_entry = np.searchsorted(time, spans.start) - 1
    seen = np.append(allocated[spans.holds(time)], allocated[on_entry[on_entry >= 0]])
    return int(seen.max()) if len(seen) else None


def memory_curve(graph: Graph) -> MemoryCurve | None:
    if not len(graph.trace.memory):
        return None
    device, time, allocated = _samples(graph)
    step = graph.steps.steady[len(graph.steps.steady) // 2]
    start, end = graph.steps.bounds[step : step + 2].tolist()
    inside = (time >= start) & (time < end)
    if not inside.any():
        return None
    time, allocated = time[inside] - start, allocated[inside]
    first, last = runs(changes(time // max((end - start) // _POINTS, 1)))
    return MemoryCurve(
        device=device,
        peak_bytes=int(allocated.max()),
        times_ms=[to_ms(each) for each in time[last]],
        allocated_bytes=np.maximum.reduceat(allocated, first).tolist(),
    )
