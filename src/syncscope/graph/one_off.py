"""Time that a program spends once, on starting up."""

import numpy as np

from syncscope.graph.arrays import NONE
from syncscope.graph.spans import Spans
from syncscope.graph.syncs import SyncKind, Syncs
from syncscope.graph.work import Work
from syncscope.trace import Ints, Kind, Role, Trace

_SLOW_LAUNCH_NS, _SLOW_SET_UP_NS = 3_000_000, 20_000_000
_MOST_REPEATS = 4


def find_one_off_costs(trace: Trace, work: Work, syncs: Syncs, stalled_calls: Ints) -> Spans:
    """Compilation, lazy loading, and the few calls that took very long with no GPU work to wait for."""
    duration = trace.end - trace.start
    calls = np.flatnonzero((trace.kind == Kind.API) & (duration > _SLOW_LAUNCH_NS))
    sets_up = np.isin(trace.role[calls], (Role.NONE, Role.FREE, Role.MALLOC)) & (duration[calls] > _SLOW_SET_UP_NS)
    calls = calls[sets_up | (trace.role[calls] == Role.LAUNCH)]
    calls = calls[~np.isin(calls, stalled_calls) & ~np.isin(calls, syncs.call[syncs.kind == SyncKind.LAUNCH])]
    stalls = trace.with_role(Role.PROFILER_STALL)
    explained = work.busy | Spans.union(trace.start[stalls], trace.end[stalls])
    calls = calls[2 * explained.within(trace.start[calls], trace.end[calls]) < duration[calls]]
    # A call that is slow again and again is part of the program, as with an allocator that does not cache.
    calls = calls[np.bincount(trace.name[calls])[trace.name[calls]] <= _MOST_REPEATS]
    events = np.concatenate([trace.with_role(Role.COMPILE, Role.LAZY_LOAD), calls if len(work) else NONE])
    return Spans.union(trace.start[events], trace.end[events])
