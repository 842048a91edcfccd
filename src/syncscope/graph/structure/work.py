"""GPU work in stream order, each piece linked to the call that launched it."""

from functools import cached_property

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NEVER, Timetable, changes, groups, median, pick, run_heads
from syncscope.graph.spans import Spans
from syncscope.trace import Ints, Kind, Mask, Role, Trace

LAUNCHING = (Role.LAUNCH, Role.GRAPH_LAUNCH, Role.COPY_ASYNC, Role.COPY_BLOCKING, Role.FILL)


class Work(Struct, frozen=True, dict=True):
    """One row for each kernel, copy and memset, sorted by stream and then by start."""

    event: Ints
    stream: Ints  # A lane
    device: Ints
    start: Ints  # On the host's clock
    end: Ints
    call: Ints  # The API event that launched it
    thread: Ints  # That call's lane
    launched: Ints  # When that call began; for work with no launch, no later than its neighbours' launches
    clock_shift_ns: int
    repeated_ids: int

    def __len__(self) -> int:
        return len(self.event)

    @cached_property
    def previous(self) -> Ints:
        return np.where(changes(self.stream), -1, np.arange(len(self)) - 1)

    @cached_property
    def linked(self) -> Ints:
        return np.flatnonzero(self.call >= 0)

    def spans(self, rows: Ints | Mask) -> Spans:
        return Spans.union(self.start[rows], self.end[rows])

    @cached_property
    def busy(self) -> Spans:
        return Spans.union(self.start, self.end)

    @cached_property
    def by_thread(self) -> Timetable:
        return Timetable(self.linked, self.thread[self.linked], self.launched[self.linked])

    @cached_property
    def by_stream(self) -> Timetable:
        return Timetable(np.arange(len(self)), self.stream, self.launched)

    @cached_property
    def by_stream_end(self) -> Timetable:
        return Timetable(np.arange(len(self)), self.stream, self.end)

    @cached_property
    def _by_end(self) -> Ints:
        return np.argsort(self.end, kind="stable")

    def last_finished(self, finished_by: Ints, launched_before: Ints, not_on: Ints | None = None) -> Ints:
        """The row that finished last by a time, among those launched before another and not on a stream."""
        position = np.searchsorted(self.end[self._by_end], finished_by, side="right") - 1
        found = np.full(len(position), -1)
        looking = np.flatnonzero(position >= 0)
        # What ended a wait is among the last few to finish, so the search can be bounded.
        for _ in range(32):
            row = self._by_end[position[looking]]
            fits = self.launched[row] < launched_before[looking]
            if not_on is not None:
                fits &= self.stream[row] != not_on[looking]
            found[looking[fits]] = row[fits]
            looking = looking[~fits & (position[looking] > 0)]
            position[looking] -= 1
            if not len(looking):
                break
        return found

    def finished_by(self, times: Ints) -> Ints:
        """For each of these sorted times, when the host had passed it and all work launched before it was done."""
        finished, position = times.copy(), np.searchsorted(times, self.launched, side="right")
        np.maximum.at(finished, position[position < len(times)], self.end[position < len(times)])
        return np.maximum.accumulate(finished)

    @cached_property
    def orphans(self) -> Ints:
        """Rows with no launch in the trace. Work from before the window opened has none either, which is normal."""
        return np.flatnonzero((self.call < 0) & (self.launched > self.launched[self.linked].min(initial=NEVER)))

    def last_on_device(self, device: Ints, launched_before: Ints) -> Ints:
        """Of all that a device was given before a time, the row that finished last."""
        found = np.full(len(device), -1)
        for number, asking in groups(device):
            rows = np.flatnonzero(self.device == number)
            rows = rows[np.argsort(self.launched[rows], kind="stable")]
            latest = rows[run_heads(self.end[rows] >= np.maximum.accumulate(self.end[rows]))]
            found[asking] = pick(latest, np.searchsorted(self.launched[rows], launched_before[asking]) - 1)
        return found


def link_work(trace: Trace) -> Work:
    event = np.flatnonzero(trace.on_gpu & (trace.lane >= 0))
    event = event[np.argsort(trace.lane[event], kind="stable")]
    stream = trace.lane[event]
    device = np.array([lane.device or 0 for lane in trace.lanes], dtype=np.int32)[stream]
    call, repeated = _calls_of(trace, event)
    shift = np.zeros(len(event), dtype=np.int64)
    for _, rows in groups(device):
        shift[rows] = _clock_shift(trace, event[rows], call[rows])
    start = trace.start[event] + shift

    launched = pick(trace.start, call, -NEVER)
    inherited = launched[run_heads((call >= 0) | changes(stream))]
    on_unlinked_stream = np.bincount(stream, call >= 0, len(trace.lanes))[stream] == 0
    return Work(
        event=event,
        stream=stream,
        device=device,
        start=start,
        end=trace.end[event] + shift,
        call=call,
        thread=pick(trace.lane, call),
        launched=np.where(on_unlinked_stream, start, inherited),
        clock_shift_ns=int(np.abs(shift).max(initial=0)),
        repeated_ids=repeated,
    )


def _calls_of(trace: Trace, work: Ints) -> tuple[Ints, int]:
    """Joins by correlation id. Where an id repeats, the work belongs to the last call before it."""
    calls = np.flatnonzero((trace.kind == Kind.API) & (trace.correlation >= 0))
    calls = calls.compress(np.isin(trace.role[calls], (*LAUNCHING, Role.NONE)))
    calls = calls[np.argsort(trace.correlation[calls], kind="stable")]
    ids, wanted = trace.correlation[calls], trace.correlation[work]
    first, after = np.searchsorted(ids, wanted), np.searchsorted(ids, wanted, side="right")
    call = pick(calls, np.where(after > first, first, -1))
    unclear = np.flatnonzero(after - first > 1)
    if not len(unclear):
        return call, 0
    table = Timetable(calls, np.searchsorted(ids, ids), trace.start[calls])
    latest = table.last_until(first[unclear], trace.start[work[unclear]])
    call[unclear] = np.where(latest >= 0, latest, call[unclear])
    # A driver call inside a runtime call shares its id, which is no fault.
    apart = trace.start[calls[after[unclear] - 1]] > trace.end[calls[first[unclear]]]
    return call, int(apart.sum())


def _clock_shift(trace: Trace, work: Ints, call: Ints) -> int:
    """What to add to a device's times, so that work starts after its launch and ends before a wait for it does."""
    work, call = work[call >= 0], call[call >= 0]
    if not len(work):
        return 0
    delay = np.sort(trace.start[work] - trace.start[call])
    # Not the very least: one wrong link must not move a whole device.
    least = int(delay[len(delay) // 200])
    if least < -trace.resolution_ns:
        return -least
    # The device's clock is late if reads return before the copies that they waited for.
    reads = np.flatnonzero(trace.role[work] == Role.TO_HOST)
    syncs = trace.with_role(Role.STREAM_SYNC)
    table = Timetable(syncs, trace.lane[syncs], trace.start[syncs])
    sync = table.first_from(trace.lane[call[reads]], trace.end[call[reads]])
    paired = (sync >= 0) & (trace.start[sync] - trace.end[call[reads]] < 10_000)
    overshoot = median((trace.end[work[reads]] - trace.end[sync])[paired])
    return -min(overshoot, max(least, 0)) if overshoot > trace.resolution_ns else 0
