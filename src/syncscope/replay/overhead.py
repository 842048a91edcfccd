"""The host time that the profiler added, row by row. docs/replay.md says how each constant was measured."""

from dataclasses import dataclass

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import groups, median
from syncscope.graph.spans import Spans
from syncscope.replay.engine import Floats
from syncscope.replay.host import HostRows, Row
from syncscope.trace import Ints, Kind, Role

# Hosts differ severalfold, so costs are in units of this host's typical launch call under the profiler.
OPERATOR_COST = 0.50
SHAPES_COST = 0.08
FRAME_COST = 0.10
LAUNCH_SHARE = 0.40
OTHER_CALL_COST = 0.05
# The launch call is a poor yardstick outside this range: it is then blocked, or not a kernel launch at all.
_YARDSTICK_NS = (2_000, 12_000)
_LONGEST_PROFILER_STEP_NS = 500_000


@dataclass(frozen=True)
class Overhead:
    """`stall_…` is certain; the rest is an estimate, which a scale stretches."""

    gap: Floats
    call: Floats
    stall_gap: Ints
    stall_call: Ints


def estimate_overhead(graph: Graph, host: HostRows) -> Overhead:
    trace = graph.trace
    stalls = graph.spans(trace.with_role(Role.PROFILER_STALL))
    duration = host.finish - host.begin
    excess = np.maximum(duration - graph.queue.typical_launch_ns, 0)
    stall_call = np.minimum(stalls.within(host.begin, host.finish), excess) * (host.kind == Row.CALL)
    return Overhead(
        gap=_event_costs(graph, host),
        call=LAUNCH_SHARE * np.minimum(duration, 2 * _yardstick(graph)) * (host.kind != Row.RETURN),
        stall_gap=_between_steps(graph).within(host.free_since, host.begin),
        stall_call=stall_call,
    )


def _yardstick(graph: Graph) -> int:
    """Blocked launches would inflate it."""
    trace, launches = graph.trace, graph.trace.with_role(Role.LAUNCH)
    durations = np.sort(trace.end[launches] - trace.start[launches])
    return int(np.clip(median(durations[: len(durations) * 2 // 3 + 1], 5_000), *_YARDSTICK_NS))


def _between_steps(graph: Graph) -> Spans:
    """`profiler.step()` runs between the annotations that it writes."""
    trace, marks = graph.trace, graph.trace.with_role(Role.STEP)
    if trace.framework != "torch":
        return graph.spans(marks[:0])
    start, end = trace.end[marks[:-1]], trace.start[marks[1:]]
    return Spans.union(start, np.minimum(end, start + _LONGEST_PROFILER_STEP_NS))


def _event_costs(graph: Graph, host: HostRows) -> Floats:
    trace = graph.trace
    cost = np.zeros(len(Kind))
    cost[Kind.FRAME] = FRAME_COST
    # XLA's spans are a timestamp each, with none of the work that PyTorch's callbacks do.
    operator = OPERATOR_COST + SHAPES_COST * trace.has_shapes if trace.framework == "torch" else OTHER_CALL_COST
    cost[[Kind.OP, Kind.ANNOTATION]] = operator
    cost[Kind.API] = OTHER_CALL_COST
    cost *= _yardstick(graph)

    first, last = np.searchsorted(trace.start, [host.free_since.min(), host.finish.max()])
    events = first + np.flatnonzero(trace.on_host[first:last])
    woken = np.flatnonzero(host.waker >= 0)
    # A hand-off's time is spent on both threads.
    row = np.concatenate([np.arange(len(host)), woken])
    asking = dict(groups(np.concatenate([host.thread, host.thread[host.waker[woken]]])))
    total = np.zeros(len(host))
    for thread, members in groups(trace.lane[events]):
        if thread in asking:
            rows, times = row[asking[thread]], trace.start[events[members]]
            spent = np.concatenate([[0], np.cumsum(cost[trace.kind[events[members]]])])
            since, until = np.searchsorted(times, host.free_since[rows]), np.searchsorted(times, host.begin[rows])
            total[rows] += spent[until] - spent[since]
    return total * (host.kind != Row.DONE)
