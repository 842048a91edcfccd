"""Steps from the loader's and the optimizer's labels, for a loop whose operators vary too much to repeat."""

import numpy as np

from syncscope.graph.arrays import NONE, changes, median
from syncscope.graph.structure.nesting import Nesting, named
from syncscope.graph.structure.threads import Threads
from syncscope.trace import Ints, Role, Trace

_LEAST_STEPS = 3


def steps_by_landmarks(trace: Trace, nesting: Nesting, threads: Threads, activity: Ints) -> Ints:
    """The bounds of the steps, or none."""
    on_main = trace.on_host & (trace.lane == threads.main)
    updates = np.sort(trace.end[named(trace, lambda name: name.startswith("Optimizer.step")) & on_main])
    is_load = (trace.role == Role.DATA_LOAD) & on_main
    loads = np.flatnonzero(is_load)
    loads = trace.start[loads[nesting.nearest_to(nesting.parent[loads], is_load) < 0]]
    activity = activity[np.argsort(trace.start[activity], kind="stable")]
    launches = trace.start[trace.with_role(Role.LAUNCH, Role.GRAPH_LAUNCH)]

    # A step begins with the first fetch after an update. So it has all the batches that it accumulates.
    ends_at = updates if len(updates) else launches
    done = np.searchsorted(ends_at, loads)
    starts = loads[changes(done) & (done < len(ends_at))]
    if len(starts) >= _LEAST_STEPS:
        return np.append(starts, _end_of_last(trace, activity, starts[-1], ends_at))
    if len(updates) < _LEAST_STEPS or not len(launches):
        return NONE
    counts = np.diff(np.searchsorted(launches, updates), prepend=0)
    first = trace.start[activity[:1]] if 0 < counts[0] <= 1.5 * median(counts[1:]) else NONE
    bounds = np.append(first, updates)
    return bounds[changes(bounds)]


def _end_of_last(trace: Trace, activity: Ints, start: int, ends_at: Ints) -> int:
    """After its update, the last step does as much as the one before it did."""
    times, before = trace.start[activity], ends_at[ends_at <= start][-1]
    tail = np.searchsorted(times, start) - np.searchsorted(times, before, side="right")
    last = activity[times > ends_at[-1]][:tail]
    return int(trace.end[last].max(initial=ends_at[-1])) + 1
