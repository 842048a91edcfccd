"""What each host thread is to the program."""

import numpy as np
from msgspec import Struct

from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting
from syncscope.graph.structure.work import Work
from syncscope.trace import Code, Ints, Kind, Mask, Role, Trace


class Duty(Code):
    BACKGROUND = 0  # Launches no kernels: it preloads, logs or watches
    MAIN = 1
    WORKER = 2  # Runs while the main thread waits for it: autograd, a DataParallel replica
    PEER = 3  # Launches kernels alongside the main thread
    COLLECTIVE = 4  # gloo's own


class Threads(Struct, frozen=True):
    main: int
    duty: Ints  # By lane

    def in_foreground(self, lane: Ints) -> Mask:
        """Whether the step cannot go on without this thread."""
        foreground: Mask = (self.duty[lane] == Duty.MAIN) | (self.duty[lane] == Duty.WORKER)
        return foreground


def classify_threads(trace: Trace, nesting: Nesting, work: Work) -> Threads:
    def per_lane(events: Ints) -> Ints:
        return np.bincount(trace.lane[events[trace.on_host[events]]], minlength=max(len(trace.lanes), 1))

    launches = np.concatenate(
        [trace.with_role(Role.LAUNCH, Role.GRAPH_LAUNCH), work.call[_linked_kernels(trace, work)]]
    )
    launching, autograd = per_lane(launches), per_lane(trace.with_role(Role.BACKWARD)) > 0
    operators = per_lane(nesting.operators)
    clues = [
        per_lane(trace.with_role(Role.STEP)),
        per_lane(trace.with_role(Role.ARRAY_READ, Role.ARRAY_WAIT)),
        _launching_period(trace, launches, launching * ~autograd),
        launching,
        operators,
        per_lane(np.flatnonzero(trace.on_host)),
    ]
    main = next((int(clue.argmax()) for clue in clues if clue.any()), 0)

    duty = np.where(launching > 0, Duty.WORKER, Duty.BACKGROUND)
    if trace.profiler.runs_eagerly:
        own = np.flatnonzero((trace.lane == main) & (trace.kind == Kind.API))
        own = np.concatenate([own, nesting.operators[trace.lane[nesting.operators] == main]])
        alongside = Spans.union(trace.start[own], trace.end[own]).holds(trace.start[launches])
        duty[per_lane(launches[alongside]) > 0.05 * launching] = Duty.PEER
    duty[(per_lane(trace.with_role(Role.COLLECTIVE)) > 0) & (launching == 0)] = Duty.COLLECTIVE
    duty[autograd] = Duty.WORKER
    duty[main] = Duty.MAIN
    return Threads(main, duty)


def _linked_kernels(trace: Trace, work: Work) -> Ints:
    return np.flatnonzero((work.call >= 0) & (trace.kind[work.event] == Kind.KERNEL))


def _launching_period(trace: Trace, launches: Ints, counts: Ints) -> Ints:
    """From first to last launch. A count would mislead: replica threads launch more than the one that starts them."""
    candidates = launches[counts[trace.lane[launches]] > 0]
    if not len(candidates):
        return counts
    lane = trace.lane[candidates]
    first, last = np.full(len(counts), trace.end.max()), np.zeros(len(counts), dtype=np.int64)
    np.minimum.at(first, lane, trace.start[candidates])
    np.maximum.at(last, lane, trace.end[candidates])
    period: Ints = np.maximum(last - first, 0)
    return period
