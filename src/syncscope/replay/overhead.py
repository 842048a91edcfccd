"""The host time that the profiler added, row by row. docs/reference/replay.md says how each constant was measured.

Hosts differ severalfold, and a host with cold caches is slower at the profiler's work as at its own. So the cost is a
share of each stretch between two event boundaries. A long stretch is real work, and only its first part counts.
"""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import groups
from syncscope.graph.spans import Spans
from syncscope.graph.structure.host_rows import HostRows, Row
from syncscope.replay.engine import Floats
from syncscope.trace import Ints, Kind, Role

OPERATOR_SHARE, OPERATOR_REACH_NS = 0.5, 50_000
SHAPES_SHARE = 0.55  # In place of the above, where shapes are recorded too
PYTHON_SHARE, PYTHON_REACH_NS = 0.6, 4_000
# Between two launches there can be thousands of CPU operators that do real work, and the share would overstate those.
_COLD_START_NS, _MOST_FOR_EACH_BOUNDARY_NS = 100_000, 4_000
# XLA's spans take a timestamp each, with none of the work of PyTorch's callbacks.
_XLA_SHARE = 0.1
_LONGEST_PROFILER_STEP_NS = 500_000


class Overhead(Struct, frozen=True):
    """`stall_…` is certainly not the step's own time; the rest is an estimate, which a scale stretches."""

    gap: Floats
    call: Floats
    stall_gap: Ints
    stall_call: Ints


def estimate_overhead(graph: Graph, host: HostRows, call_ns: Ints) -> Overhead:
    trace = graph.trace
    shares = {
        "callbacks": SHAPES_SHARE if trace.has_shapes else OPERATOR_SHARE,
        "timestamps": _XLA_SHARE,
        "unmeasured": 0,
    }
    share = shares[trace.profiler.host_cost]
    # Older traces show a buffer request only as one slow launch.
    stalls = graph.spans(trace.with_role(Role.PROFILER_STALL)) | graph.one_off
    excess = np.maximum(call_ns - graph.queue.typical_launch_ns, 0)
    stall_call = np.minimum(stalls.within(host.begin, host.finish), excess) * (host.kind == Row.CALL)
    launches = np.isin(trace.role[host.event], (Role.LAUNCH, Role.COPY_ASYNC, Role.FILL)) & (host.kind != Row.RETURN)
    return Overhead(
        gap=_in_gaps(graph, host, share) if share else np.zeros(len(host)),
        call=share * np.minimum(call_ns - stall_call, OPERATOR_REACH_NS) * launches,
        stall_gap=(_between_steps(graph) | graph.awaiting_requests).within(host.free_since, host.begin),
        stall_call=stall_call,
    )


def _between_steps(graph: Graph) -> Spans:
    """`profiler.step()` runs between the annotations that it writes."""
    trace, marks = graph.trace, graph.trace.with_role(Role.STEP)
    if not trace.profiler.works_between_steps:
        return graph.spans(marks[:0])
    start, end = trace.end[marks[:-1]], trace.start[marks[1:]]
    return Spans.union(start, np.minimum(end, start + _LONGEST_PROFILER_STEP_NS))


def _in_gaps(graph: Graph, host: HostRows, operator_share: float) -> Floats:
    trace = graph.trace
    first, last = np.searchsorted(trace.start, [host.free_since.min(), host.finish.max()])
    events = first + np.flatnonzero(trace.on_host[first:last])
    woken = np.flatnonzero(host.waker >= 0)
    # A hand-off's time is spent on both threads.
    row = np.concatenate([np.arange(len(host)), woken])
    asking = dict(groups(np.concatenate([host.thread, host.thread[host.waker[woken]]])))
    total = np.zeros(len(host))
    for thread, members in groups(trace.lane[events]):
        if thread in asking:
            own, rows = events[members], row[asking[thread]]
            boundaries = np.sort(np.concatenate([trace.start[own], trace.end[own]]), kind="stable")
            stretch = np.diff(boundaries)
            cost = np.where(
                graph.spans(own[trace.kind[own] >= Kind.OP]).holds(boundaries[:-1]),
                operator_share * np.minimum(stretch, OPERATOR_REACH_NS),
                PYTHON_SHARE * np.minimum(stretch, PYTHON_REACH_NS),
            )
            spent = np.concatenate([[0], np.cumsum(cost)])
            since, until = (np.interp(time[rows], boundaries, spent) for time in (host.free_since, host.begin))
            passed = np.searchsorted(boundaries, host.begin[rows]) - np.searchsorted(boundaries, host.free_since[rows])
            total[rows] += np.minimum(until - since, _COLD_START_NS + _MOST_FOR_EACH_BOUNDARY_NS * passed)
    total[host.kind == Row.DONE] = 0
    return total
