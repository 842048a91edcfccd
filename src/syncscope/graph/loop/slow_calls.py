"""Time that a program spends once, on starting up, and slow launches that only look like that."""

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NONE, look_up
from syncscope.graph.loop.start_up import handle_frees
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting
from syncscope.graph.structure.work import Work
from syncscope.graph.waiting.syncs import SyncKind, Syncs
from syncscope.trace import Ints, Kind, Mask, Role, Trace

_SLOW_LAUNCH_NS, _SLOW_SET_UP_NS = 3_000_000, 20_000_000
_MOST_REPEATS, _MOST_OF_ONE_KERNEL = 4, 2


class SlowCalls(Struct, frozen=True):
    """Calls that took very long with no GPU work to wait for."""

    one_off: Spans  # With compilation and lazy loading
    recurring_launches: Ints


def find_slow_calls(trace: Trace, nesting: Nesting, work: Work, syncs: Syncs, stalled_calls: Ints) -> SlowCalls:
    duration = trace.end - trace.start
    calls = np.flatnonzero((trace.kind == Kind.API) & (duration > _SLOW_LAUNCH_NS)) if len(work) else NONE
    sets_up = np.isin(trace.role[calls], (Role.NONE, Role.FREE, Role.MALLOC)) & (duration[calls] > _SLOW_SET_UP_NS)
    calls = calls[sets_up | (trace.role[calls] == Role.LAUNCH)]
    calls = calls[~np.isin(calls, stalled_calls) & ~np.isin(calls, syncs.call[syncs.kind == SyncKind.LAUNCH])]
    stalls = trace.with_role(Role.PROFILER_STALL, Role.QUEUE_FULL)
    stalled = Spans.union(trace.start[stalls], trace.end[stalls])
    calls = calls[2 * stalled.within(trace.start[calls], trace.end[calls]) < duration[calls]]
    idle = 2 * (work.busy | stalled).within(trace.start[calls], trace.end[calls]) < duration[calls]

    loads, recurs = _by_kernel(trace, work, calls)
    # A call that is slow again and again is part of the program, as with an allocator that does not cache.
    others = calls[idle & ~loads & ~recurs]
    others = others[np.bincount(trace.name[others])[trace.name[others]] <= _MOST_REPEATS]
    frees = handle_frees(trace, nesting, work)
    makes_handle = np.where(nesting.outer_op[frees] >= 0, nesting.outer_op[frees], frees)
    events = np.concatenate([trace.with_role(Role.COMPILE, Role.LAZY_LOAD), calls[loads], others, makes_handle])
    return SlowCalls(Spans.union(trace.start[events], trace.end[events]), calls[recurs] if idle[recurs].any() else NONE)


def _by_kernel(trace: Trace, work: Work, calls: Ints) -> tuple[Mask, Mask]:
    """Which slow calls load their kernel, at its first launch; and which launch one that is often slow."""
    if not len(calls):
        return np.zeros(0, dtype=bool), np.zeros(0, dtype=bool)
    names = trace.name[work.event[work.linked]]
    kernel = look_up(work.call[work.linked], names, calls)
    first_call = np.full(len(trace.names), len(trace))
    np.minimum.at(first_call, names, work.call[work.linked])
    repeats = np.bincount(kernel + 1)[kernel + 1] * (kernel >= 0)
    return (repeats == 1) & (first_call[kernel] == calls), repeats > _MOST_OF_ONE_KERNEL
