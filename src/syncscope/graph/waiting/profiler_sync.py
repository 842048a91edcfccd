"""The device sync that the profiler makes as it stops, which the program never asked for."""

import numpy as np

from syncscope.graph.arrays import NONE
from syncscope.graph.structure.nesting import Nesting, named
from syncscope.graph.structure.work import LAUNCHING
from syncscope.trace import Ints, Kind, Role, Trace


def closing_syncs(trace: Trace, nesting: Nesting) -> Ints:
    calls = trace.with_role(Role.DEVICE_SYNC)
    if not len(calls) or not trace.profiler.syncs_when_stopping:
        return NONE
    stopping = named(trace, lambda name: "profiler" in name and name.endswith((": __exit__", ": stop_trace")))
    by_stack = calls[nesting.nearest_to(calls, stopping & (trace.kind == Kind.FRAME)) >= 0]
    if len(by_stack):
        return by_stack
    return calls[-1:] if _ends_the_trace(trace, nesting, calls) else NONE


def _ends_the_trace(trace: Trace, nesting: Nesting, calls: Ints) -> bool:
    """Without stacks, it is the last device sync, if its thread does no more and the program has no claim to it."""
    last = int(calls[-1])
    active = np.concatenate([trace.with_role(*LAUNCHING, Role.STREAM_SYNC), nesting.operators])
    if (trace.start[active[trace.lane[active] == trace.lane[last]]] >= trace.end[last]).any():
        return False
    # Scopes that were still open when the profiler stopped end with the trace.
    scopes = [each for each in nesting.ancestors(last) if trace.kind[each] == Kind.OP or trace.is_region[each]]
    if scopes and trace.end[scopes[0]] < trace.end[trace.on_host].max():
        return False
    # Inside the last step it is the program's, unless it is one more than the step before had.
    steps = trace.with_role(Role.STEP)[-2:]
    if len(steps) < 2 or trace.start[last] > trace.end[steps[1]]:
        return True
    before, final = np.diff(np.searchsorted(trace.start[calls], trace.start[steps]), append=len(calls))
    is_stub = not (trace.start[active] >= trace.start[steps[1]]).any()
    return bool(final > before or is_stub)
