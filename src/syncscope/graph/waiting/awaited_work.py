"""What a wait was for. `cuda_sync` records state it; without them it is inferred, and checked against the times."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NEVER, Timetable, changes, look_up, pick
from syncscope.graph.structure.work import Work
from syncscope.trace import Ints, Kind, Mask, Role, Trace

# How far the two clocks may disagree once aligned.
_SLACK_NS = 10_000
# A stream starts within this time of the work that it waited for.
_STREAM_WAKE_NS = 30_000


class StreamWaits(Struct, frozen=True):
    """Work on one stream that could not start before work on another had ended, as rows of the work."""

    source: Ints
    target: Ints
    exact: Mask


class Waits:
    """The `for_…` methods take each wait's first and last call, and give a row of the work and whether it is exact."""

    def __init__(self, trace: Trace, work: Work) -> None:
        self._trace, self._work, self._records = trace, work, trace.sync_records

    def _stated(self, column: Ints, calls: Ints) -> Ints:
        return look_up(self._records.correlation, column, self._trace.correlation[calls])

    def _ended_by(self, rows: Ints, time: Ints) -> Mask:
        return pick(self._work.end, rows, NEVER) <= time + _SLACK_NS

    def for_device(self, first: Ints, last: Ints) -> tuple[Ints, Mask]:
        trace, work = self._trace, self._work
        stated = self._stated(self._records.device, last)
        own = work.by_thread.last_until(trace.lane[first], trace.start[first])
        any_thread = work.last_finished(trace.end[last] + _SLACK_NS, trace.start[first])
        woken = pick(work.end, any_thread, -NEVER) > trace.start[first]
        likely = pick(work.device, np.where(woken | (own < 0), any_thread, own))
        return work.last_on_device(np.where(stated >= 0, stated, likely), trace.start[first]), stated >= 0

    def for_stream(self, first: Ints, last: Ints) -> tuple[Ints, Mask]:
        trace, work = self._trace, self._work
        stream = self._stated(self._records.lane, last)
        stated = work.by_stream.last_until(stream, trace.start[first])
        likely = work.by_thread.last_until(trace.lane[first], trace.start[first])
        return self._choose(first, last, stated, likely)

    def for_event(self, first: Ints, last: Ints) -> tuple[Ints, Mask]:
        return self._choose(first, last, self._stated_event(last), self._likely_event(first))

    def for_array(self, first: Ints, last: Ints) -> tuple[Ints, Mask]:
        """XLA copies the result from another thread, so look for the last kernel and not for the copy."""
        trace, work = self._trace, self._work
        kernels = np.flatnonzero(trace.kind[work.event] == Kind.KERNEL)
        kernels = kernels[np.argsort(work.end[kernels], kind="stable")]
        position = np.searchsorted(work.end[kernels], trace.end[last], side="right") - 1
        return pick(kernels, position), np.zeros(len(first), dtype=bool)

    def _choose(self, first: Ints, last: Ints, stated: Ints, likely: Ints) -> tuple[Ints, Mask]:
        start, end = self._trace.start[first], self._trace.end[last]
        exact = self._ended_by(stated, end)
        waker = self._work.last_finished(end + self._trace.resolution_ns, start)
        likely_end, waker_end = (pick(self._work.end, rows, -NEVER) for rows in (likely, waker))
        # Trust the order of calls, unless the wait went on long after that work and ended with another.
        overruled = (waker_end > start) & (
            waker_end - np.maximum(likely_end, start) > 4 * (end - waker_end) + _SLACK_NS
        )
        inferred = np.where(self._ended_by(likely, end) & ~overruled, likely, waker)
        return np.where(exact, stated, inferred), exact

    @cached_property
    def _event_records(self) -> Ints:
        return self._trace.with_role(Role.EVENT_RECORD)

    def _stated_event(self, calls: Ints) -> Ints:
        trace, records = self._trace, self._event_records
        record = look_up(trace.correlation[records], records, self._stated(self._records.record_correlation, calls))
        # Some writers point at a later record of the same event.
        recorded_at = pick(trace.start, np.where(record < calls, record, -1), -NEVER - 1)
        return self._work.by_stream.last_until(self._stated(self._records.record_lane, calls), recorded_at)

    def _likely_event(self, calls: Ints) -> Ints:
        """The thread's last work before its last event record."""
        trace, records = self._trace, self._event_records
        table = Timetable(records, trace.lane[records], trace.start[records])
        record = table.last_until(trace.lane[calls], trace.start[calls])
        return self._work.by_thread.last_until(trace.lane[calls], trace.start[np.where(record >= 0, record, calls)])

    def between_streams(self) -> StreamWaits:
        trace, work = self._trace, self._work
        calls = trace.with_role(Role.STREAM_WAIT)
        stream, stated = self._stated(self._records.lane, calls), self._stated_event(calls)
        next_of_thread = work.by_thread.first_from(trace.lane[calls], trace.start[calls])
        told = np.where(stream >= 0, work.by_stream.first_from(stream, trace.start[calls]), next_of_thread)

        # Work that was queued on an idle stream, and started just as another stream's work ended, waited for it.
        ready = np.maximum(pick(work.end, work.previous, -NEVER), pick(trace.end, work.call, -NEVER))
        in_graph = (work.call >= 0) & (trace.role[work.call] == Role.GRAPH_LAUNCH)
        late = np.flatnonzero((work.start - ready > _STREAM_WAKE_NS) & (work.call >= 0))
        waker = work.last_finished(work.start[late], work.launched[late] + in_graph[late], not_on=work.stream[late])
        # It may have had to wait a little longer, for room beside a kernel that was still running.
        woken, began = pick(work.end, waker, -NEVER), work.start[late]
        waker[(woken < ready[late]) | (began - woken - work.busy.within(woken, began) > _STREAM_WAKE_NS)] = -1

        source = np.concatenate([np.where(stated >= 0, stated, self._likely_event(calls)), waker])
        target = np.concatenate([told, late])
        exact = np.concatenate([(stated >= 0) & (stream >= 0), np.zeros(len(late), dtype=bool)])
        possible = pick(work.end, source, NEVER) <= pick(work.start, target, -NEVER) + trace.resolution_ns
        kept = np.flatnonzero(possible & (pick(work.stream, source) != pick(work.stream, target)))
        kept = kept[np.lexsort((~exact[kept], source[kept], target[kept]))]
        kept = kept[changes(source[kept], target[kept])]
        return StreamWaits(source[kept], target[kept], exact[kept])
