"""`empty_cache()` under expandable segments, where the profiler has dropped the driver's calls.

All that shows is a stream sync, a silence while memory is unmapped, and an allocation that is slow soon after.
"""

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, NONE, Timetable, pick
from syncscope.graph.structure.nesting import named
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Kind, Mask

# A cached allocation takes some microseconds, and mapping memory takes over a hundred.
_MAPPING_NS = 150_000


def slow_allocations(graph: Graph) -> Ints:
    """Allocations that took long, in no call that the trace shows."""
    trace = graph.trace
    slow = np.flatnonzero((trace.end - trace.start > _MAPPING_NS) & (trace.kind == Kind.OP))
    slow = slow[named(trace, ("aten::empty", "aten::empty_strided", "aten::resize_").__contains__, slow)]
    return slow[~np.isin(slow, graph.nesting.parent)] if len(slow) else NONE


def _silence_after(graph: Graph, syncs: Ints) -> tuple[Ints, Ints]:
    """From the end of each sync to the next operator or call on its thread."""
    trace, end = graph.trace, graph.syncs.end[syncs]
    events = np.flatnonzero((trace.kind == Kind.OP) | (trace.kind == Kind.API))
    following = Timetable(events, trace.lane[events], trace.start[events]).first_from(graph.syncs.thread[syncs], end)
    return end, np.maximum(pick(trace.start, following, -NEVER), end)


def seem_to_unmap(graph: Graph, syncs: Ints) -> Mask:
    """For a trace with no stacks. The pattern must be in nearly every step, so that one slow moment is not enough."""
    bare: Mask = (graph.syncs.kind[syncs] == SyncKind.STREAM) & (graph.nesting.outer_op[graph.syncs.call[syncs]] < 0)
    steady = graph.steps.steady
    if not bare.any() or len(steady) < 2:
        return np.zeros(len(syncs), dtype=bool)
    maps = graph.steps.count(graph.trace.start[slow_allocations(graph)])[steady.start : steady.stop] > 0
    start, end = _silence_after(graph, syncs)
    is_alike = maps.mean() > 0.8 and (end - start > _MAPPING_NS)[bare].mean() > 0.8
    return bare if is_alike else np.zeros_like(bare)
