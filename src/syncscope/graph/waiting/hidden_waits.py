"""Signs of waits that left no call in the trace. Where there are any, a count of syncs proves nothing."""

from collections.abc import Iterator

import numpy as np

from syncscope.findings.units import counted, ms
from syncscope.graph.arrays import NEVER, groups, pick
from syncscope.graph.loop.steps import Steps
from syncscope.graph.structure.threads import Threads
from syncscope.graph.structure.work import Work
from syncscope.graph.waiting.syncs import Syncs
from syncscope.trace import NS_PER_MS, Anomaly, HostMemory, Kind, Role, Trace

UNSEEN_WAITS, MISSING_CALLS = "unseen-waits", "missing-calls"
_MANY_ORPHANS = 0.1
_SILENCE_NS = NS_PER_MS
# A flag is written shortly before its kernel ends, and a spinning host sees it at once.
_REACTION_NS = 100_000


def hidden_wait_anomalies(trace: Trace, work: Work, threads: Threads, syncs: Syncs, steps: Steps) -> Iterator[Anomaly]:
    if not len(work.linked):
        return
    lacks_runtime = not len(syncs) and len(work.orphans) > 0
    if lacks_runtime or len(work.orphans) > _MANY_ORPHANS * len(work):
        message = (
            "The trace lacks the calls that launched part of its GPU work, so it may lack syncs too. Record again, "
            "and keep the cuda_runtime and cuda_driver events if you filter the file."
        )
        reason = "most of its GPU work has no launch on the host" if 2 * len(work.orphans) > len(work) else None
        yield Anomaly(MISSING_CALLS, message, reason=reason)
    copies = work.event[work.orphans]
    if downloads := int(
        ((trace.role[copies] == Role.TO_HOST) & (trace.host_memory[copies] != HostMemory.PINNED)).sum()
    ):
        message = (
            f"The trace has {counted(downloads, 'download')} to pageable memory with no call. Each blocks the host. "
            "They come from a library that uses the driver's API, whose calls the profiler drops; Nsight Systems "
            "records them."
        )
        yield Anomaly(UNSEEN_WAITS, message, True)
    yield from _spinning(trace, work, threads, syncs, steps)
    if trace.vendor == "rocm" and not len(trace.with_role(Role.QUERY, Role.EVENT_RECORD)):
        message = (
            "On ROCm, older profilers leave out hipEventQuery. This trace has no such call, so a "
            "loop that polls an event would look like host work."
        )
        yield Anomaly("no-polling-calls", message)


def _spinning(trace: Trace, work: Work, threads: Threads, syncs: Syncs, steps: Steps) -> Iterator[Anomaly]:
    """The host falls silent, and time after time comes back just as the last kernel that it launched ends.

    host  launch A │ launch B │ ……………………………………… │ next operator
    GPU            │ A ………………………………………………… │ B │
    """
    launched = np.sort(work.launched[work.linked])
    if not (np.diff(launched, append=steps.bounds[-1]) > _SILENCE_NS).any():
        return
    events = np.flatnonzero((trace.kind == Kind.OP) | (trace.kind == Kind.API))
    events = events[threads.in_foreground(trace.lane[events])]
    last_sign = np.maximum.accumulate(np.where(trace.kind[events] == Kind.API, trace.end[events], trace.start[events]))
    silent = np.flatnonzero(trace.start[events[1:]] - last_sign[:-1] > _SILENCE_NS)
    since, resumed = last_sign[silent], trace.start[events[silent + 1]]

    row = work.by_thread.last_until(trace.lane[events[silent]], since)
    on_cue = np.abs(resumed - pick(work.end, row, -NEVER)) < np.minimum(_REACTION_NS, (resumed - since) // 50)
    seen_waits = np.sort(syncs.end)
    on_cue &= np.searchsorted(seen_waits, resumed) == np.searchsorted(seen_waits, resumed - 2 * _REACTION_NS)
    for name, members in groups(pick(trace.name, pick(work.event, row))):
        cued = members[on_cue[members]]
        if len(cued) >= 3 and len(cued) >= 0.8 * len(members):
            message = (
                f"{counted(len(cued), 'time')}, the host makes no call for "
                f"{ms((resumed - since)[cued].mean() / NS_PER_MS)} and goes on just as {trace.names[name][:80]} ends. "
                "It most likely busy-waits on memory that the GPU writes. The trace cannot show such a sync, so "
                "counts and predictions leave it out."
            )
            yield Anomaly(UNSEEN_WAITS, message, True)
            return
