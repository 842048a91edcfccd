"""Time in which the host plans, tunes or compiles for a shape that it has not seen."""

import re

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.graph.arrays import NONE, distinct, median
from syncscope.graph.loop.steady_steps import SLOW
from syncscope.graph.structure.nesting import named
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import NS_PER_MS, Ints, Kind, Role

_PLANNERS = {
    "attention": re.compile(r"aten::_\w*cudnn_attention").match,
    "convolution": re.compile(r"aten::((cudnn|miopen)_convolution|convolution_backward)").match,
}
# A call with its plan at hand takes well under a millisecond.
_PLANNING_NS = 5 * NS_PER_MS
_NEVER_PLANS = re.compile(r"aten::(add|mul|relu|empty|view|batch_norm|layer_norm)_?$").match
_FEWEST_PAUSES = 3


class Stalls(Struct, frozen=True):
    kind: str  # A key of _PLANNERS, or "compilation"
    events: Ints
    with_warm_up: Ints


def has_slow_calls(context: Context) -> bool:
    run = context.whole_run
    return run is not None and any(stall.is_slow_call and stall.count > 1 for stall in run.stalls)


def slow_steps(context: Context) -> tuple[Ints, int]:
    """With the time that they take beyond a usual step's."""
    graph, kinds = context.graph, context.graph.steps.kinds
    slow = next((kind.members for kind in kinds if kind.name == SLOW), NONE)
    return slow, int((graph.periods[slow] - median(graph.periods[kinds[0].members])).sum()) if len(slow) else 0


def explains_slow_steps(context: Context, stalls: Stalls) -> bool:
    graph, (slow, extra_ns) = context.graph, slow_steps(context)
    events = stalls.events[np.isin(graph.steps.at(graph.trace.start[stalls.events]), slow)]
    return 2 * graph.spans(events).total > extra_ns


def find_stalls(context: Context) -> list[Stalls]:
    """Only those that come back after warm-up: in the trace, or in the rest of the run."""
    graph, trace = context.graph, context.graph.trace
    long = np.flatnonzero((trace.end - trace.start > _PLANNING_NS) & trace.on_host & (trace.role != Role.STEP))
    # A free waits for the GPU, and with blocking launches so does each launch. That is no planning.
    blocking = graph.syncs.call[graph.syncs.kind == SyncKind.LAUNCH]
    others = trace.with_role(Role.PROFILER_STALL, Role.FREE, Role.MALLOC)
    waiting = graph.spans(np.concatenate([graph.work.call[graph.queue.stalled], blocking, others]))
    long = long[trace.end[long] - trace.start[long] - waiting.within(trace.start[long], trace.end[long]) > _PLANNING_NS]
    on_gpu = long[trace.kind[long] == Kind.OP]
    on_gpu = on_gpu[
        graph.work.by_thread.count_until(trace.lane[on_gpu], trace.end[on_gpu])
        > graph.work.by_thread.count_until(trace.lane[on_gpu], trace.start[on_gpu] - 1)
    ]
    candidates = {kind: on_gpu[named(trace, fits, on_gpu)] for kind, fits in _PLANNERS.items() if len(on_gpu)}
    found = []
    for kind, events in (candidates | {"compilation": long[trace.role[long] == Role.COMPILE]}).items():
        step = graph.steps.at(trace.start[events])
        recurring = np.isin(step, graph.steps.warm) & (step > 0)
        if len(distinct(step[recurring])) >= (1 if has_slow_calls(context) else 2):
            spans = graph.spans(events[recurring])
            outermost = events[recurring][np.searchsorted(trace.start[events[recurring]], spans.start)]
            if kind not in _PLANNERS or not _pauses_anywhere(context, long, outermost):
                found.append(Stalls(kind, outermost, events))
    return found


def _pauses_anywhere(context: Context, long: Ints, stalls: Ints) -> bool:
    """Whether operators with nothing to plan stall about as often and as long, as they do on a crowded machine."""
    graph, trace = context.graph, context.graph.trace
    plain = long[named(trace, _NEVER_PLANS, long) & np.isin(graph.steps.at(trace.start[long]), graph.steps.warm)]
    pauses = graph.spans(plain[~graph.spans(stalls).holds(trace.start[plain])])
    if len(pauses) < max(_FEWEST_PAUSES, len(stalls) / 3):
        return False
    return bool(2 * median(pauses.end - pauses.start) > median(trace.end[stalls] - trace.start[stalls]))
