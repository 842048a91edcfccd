"""Every point at which a host thread waits for the GPU. A call is judged blocking or not here, and only here."""

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NEVER, NONE, Timetable, changes, look_up, pick, runs
from syncscope.graph.loop.start_up import handle_frees
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import Nesting
from syncscope.graph.structure.threads import Duty, Threads
from syncscope.graph.structure.work import Work
from syncscope.graph.waiting.awaited_work import Waits
from syncscope.graph.waiting.profiler_sync import closing_syncs
from syncscope.trace import Code, HostMemory, Ints, Kind, Mask, Role, Trace

# A call that took this long, and ended with the work before it, waited for that work.
_CLEAR_WAIT_NS = 200_000
# The driver stages small pageable uploads and returns. 256 KiB was measured not to block.
_UNSTAGEABLE_BYTES = 4 << 20
_SET_UP_CALLS = 6


class SyncKind(Code):
    STREAM = 0
    DEVICE = 1
    EVENT = 2
    COPY = 3  # A blocking copy, or a copy with the stream sync that follows it
    PAGEABLE = 4  # An asynchronous copy that blocked all the same
    FREE = 5
    POLL = 6
    LAUNCH = 7  # CUDA_LAUNCH_BLOCKING
    PIN = 8  # A pinned allocation that the driver held back until the GPU was done
    ARRAY_READ = 9
    ARRAY_WAIT = 10


class Syncs(Struct, frozen=True):
    """One row for each wait, in time order."""

    kind: Ints
    call: Ints  # The API event that opens the wait
    last_call: Ints
    thread: Ints
    start: Ints
    end: Ints
    own_work: Ints  # The row of the work that the call itself launched
    awaited: Ints  # The row of the last work that had to finish
    exact: Mask  # Whether the trace states `awaited`
    counted: Mask  # False for the profiler's own, and for those inside a gloo collective
    by_profiler: Mask

    def __len__(self) -> int:
        return len(self.kind)


def find_syncs(trace: Trace, nesting: Nesting, work: Work, threads: Threads) -> Syncs:
    finder = _Finder(trace, nesting, work)
    copies, their_syncs = finder.copies_with_sync()
    unmapping, last_unmap, frees, last_free = finder.frees()
    found: list[tuple[SyncKind, Ints, Ints | None]] = [
        (SyncKind.COPY, copies, their_syncs),
        (SyncKind.COPY, finder.blocking_copies(copies), None),
        (SyncKind.PAGEABLE, finder.pageable_copies(copies), None),
        (SyncKind.STREAM, _without(trace.with_role(Role.STREAM_SYNC), np.append(their_syncs, unmapping)), None),
        (SyncKind.DEVICE, trace.with_role(Role.DEVICE_SYNC), None),
        (SyncKind.EVENT, trace.with_role(Role.EVENT_SYNC), None),
        (SyncKind.FREE, frees, last_free),
        (SyncKind.FREE, unmapping, last_unmap),
        (SyncKind.PIN, finder.pinned_allocations(), None),
        (SyncKind.POLL, *finder.polling_loops()),
        (SyncKind.LAUNCH, finder.blocking_launches(), None),
        (SyncKind.ARRAY_READ, trace.with_role(Role.ARRAY_READ), None),
        (SyncKind.ARRAY_WAIT, trace.with_role(Role.ARRAY_WAIT), None),
    ]
    call = np.concatenate([first for _, first, _ in found])
    order = np.argsort(call, kind="stable")
    call = call[order]
    last_call = np.concatenate([first if last is None else last for _, first, last in found])[order]
    kind = np.concatenate([np.full(len(first), kind) for kind, first, _ in found])[order]

    own_work = finder.work_of(call)
    awaited, exact = own_work.copy(), own_work >= 0
    for rows, find in [
        (np.isin(kind, (SyncKind.DEVICE, SyncKind.FREE, SyncKind.PIN)), finder.waits.for_device),
        (np.isin(kind, (SyncKind.EVENT, SyncKind.POLL)), finder.waits.for_event),
        (np.isin(kind, (SyncKind.STREAM, SyncKind.COPY)) & ~exact, finder.waits.for_stream),
        (kind >= SyncKind.ARRAY_READ, finder.waits.for_array),
    ]:
        if rows.any():
            awaited[rows], exact[rows] = find(call[rows], last_call[rows])

    thread = trace.lane[call]
    by_profiler = np.isin(call, closing_syncs(trace, nesting))
    # With no GPU in the trace, reading an array waits for a computation on the CPU.
    has_gpu = (kind < SyncKind.ARRAY_READ) | (len(work) > 0)
    counted = ~by_profiler & (threads.duty[thread] != Duty.COLLECTIVE) & has_gpu
    start, end = trace.start[call], trace.end[last_call]
    return Syncs(kind, call, last_call, thread, start, end, own_work, awaited, exact, counted, by_profiler)


def _without(events: Ints, others: Ints) -> Ints:
    return events[look_up(others, others, events) < 0]


class _Finder:
    def __init__(self, trace: Trace, nesting: Nesting, work: Work) -> None:
        self._trace, self._nesting, self._work = trace, nesting, work
        self.waits = Waits(trace, work)
        calls = np.flatnonzero((trace.kind == Kind.API) & (trace.role != Role.NONE))
        self._calls = calls[np.argsort(trace.lane[calls], kind="stable")]

    def work_of(self, calls: Ints) -> Ints:
        return look_up(self._work.call, np.arange(len(self._work)), calls)

    def copies_with_sync(self) -> tuple[Ints, Ints]:
        """PyTorch's blocking copy is cudaMemcpyAsync and then cudaStreamSynchronize; either may hold the wait."""
        trace, parent = self._trace, self._nesting.parent
        copy, sync = self._calls[:-1], self._calls[1:]
        paired = (trace.role[copy] == Role.COPY_ASYNC) & (trace.role[sync] == Role.STREAM_SYNC)
        copy, sync = copy[paired], sync[paired]
        in_operator = (parent[copy] >= 0) & (trace.kind[parent[copy]] == Kind.OP)
        back_to_back = trace.start[sync] - trace.end[copy] < 25_000
        paired = (trace.lane[copy] == trace.lane[sync]) & (parent[copy] == parent[sync]) & (in_operator | back_to_back)
        return copy[paired], sync[paired]

    def blocking_copies(self, known: Ints) -> Ints:
        trace, work = self._trace, self._work
        calls = _without(trace.with_role(Role.COPY_BLOCKING), known)
        row = self.work_of(calls)
        between_devices = np.isin(pick(trace.role[work.event].astype(np.int64), row), (Role.ON_DEVICE, Role.PEER))
        blocks: Mask = ~between_devices | self._clearly_waited(calls, row)
        return calls[blocks]

    def pageable_copies(self, known: Ints) -> Ints:
        trace, work = self._trace, self._work
        calls = _without(trace.with_role(Role.COPY_ASYNC), known)
        row = self.work_of(calls)
        calls, row = calls[row >= 0], row[row >= 0]
        copy = work.event[row]
        pageable = trace.host_memory[copy] == HostMemory.PAGEABLE
        unpinned = (trace.host_memory[copy] != HostMemory.PINNED) & np.isin(
            trace.role[copy], (Role.TO_DEVICE, Role.TO_HOST)
        )
        always = pageable & ((trace.role[copy] == Role.TO_HOST) | (trace.nbytes[copy] >= _UNSTAGEABLE_BYTES))
        outlasted_queue = trace.end[calls] + trace.resolution_ns >= work.start[row]
        blocks: Mask = outlasted_queue & (always | (unpinned & self._clearly_waited(calls, row)))
        return calls[blocks]

    def _clearly_waited(self, calls: Ints, row: Ints) -> Mask:
        trace, work = self._trace, self._work
        earlier_end = pick(work.end, pick(work.previous, row), -NEVER)
        waited = (earlier_end - trace.start[calls] > _CLEAR_WAIT_NS) & (earlier_end <= trace.end[calls])
        stalls = trace.with_role(Role.PROFILER_STALL, Role.LAZY_LOAD, Role.QUEUE_FULL)
        stalled = Spans.union(trace.start[stalls], trace.end[stalls]).within(trace.start[calls], trace.end[calls])
        clear: Mask = waited & (2 * stalled < trace.end[calls] - trace.start[calls])
        return clear

    def frees(self) -> tuple[Ints, Ints, Ints, Ints]:
        """The first and last calls of the waits that unmap memory, and of those that free it.

        Frees in a row are one wait: only the first has anything to wait for. Unmapping does not wait, so with
        expandable segments the allocator makes a stream sync first.
        """
        trace, work, calls = self._trace, self._work, self._calls
        first, last = self._runs_of(np.isin(trace.role[calls], (Role.FREE, Role.HOST_FREE)), self._nesting.parent)
        before, first, last = calls[np.maximum(first - 1, 0)], calls[first], calls[last]
        unmaps = np.array(["Unmap" in trace.name_of(call) for call in first], dtype=bool)
        synced = unmaps & (trace.role[before] == Role.STREAM_SYNC) & (trace.lane[before] == trace.lane[first])

        pending_end = pick(work.end, self.waits.for_device(first, last)[0], -NEVER)
        drained = pending_end <= trace.end[last] + 10_000
        waited = pending_end > trace.start[first] + 10_000
        # cudaFree(0) does nothing. Libraries call it to set up, and it then returns at once or after their own work.
        real = (trace.role[first] == Role.FREE) & (trace.end[last] - trace.start[first] > 5_000)
        real &= ~self._opens_set_up(first, last) & ~np.isin(first, handle_frees(trace, self._nesting, work))
        kept = drained & ~unmaps & (waited | (real & (pending_end > -NEVER)))
        return before[synced], last[synced], first[kept], last[kept]

    def _opens_set_up(self, first: Ints, last: Ints) -> Mask:
        """A library that makes its handle frees once, and then asks the driver about the device."""
        trace = self._trace
        calls = np.flatnonzero(trace.kind == Kind.API) if len(first) else NONE
        table = Timetable(calls, trace.lane[calls], calls)
        following = table.count_until(trace.lane[last], last)[:, None] + np.arange(_SET_UP_CALLS)
        asks = trace.role[table.items[np.minimum(following, len(calls) - 1)]] == Role.NONE
        opens: Mask = (first == last) & asks.all(axis=1) & (self._nesting.outer_op[first] >= 0)
        return opens

    def pinned_allocations(self) -> Ints:
        """Those that spent much of their time behind GPU work, until it ran out.

        Pinning is slow in itself, so that alone is no wait."""
        trace = self._trace
        calls = trace.with_role(Role.HOST_MALLOC)
        pending_end = pick(self._work.end, self.waits.for_device(calls, calls)[0], -NEVER)
        waited, after = pending_end - trace.start[calls], trace.end[calls] - pending_end
        blocks: Mask = (waited > _CLEAR_WAIT_NS) & (after >= -10_000) & (after < 3 * waited)
        return calls[blocks]

    def polling_loops(self) -> tuple[Ints, Ints]:
        """Queries in a row that stop just when the thread's own work finishes."""
        trace, work = self._trace, self._work
        first, last = self._runs_of(trace.role[self._calls] == Role.QUERY, self._nesting.outer_op)
        # Inside an operator, the caching allocator asks once about each of many events.
        enough = last - first + 1 >= np.where(self._nesting.outer_op[self._calls[first]] >= 0, 64, 3)
        first, next_to_last, last = (self._calls[index[enough]] for index in (first, last - 1, last))
        row = self.waits.for_event(first, last)[0]
        finished = pick(work.end, row, -NEVER)
        launches_work = work.by_thread.last_until(trace.lane[first], trace.start[first]) >= 0
        just_then = (finished > trace.end[first]) & (finished >= trace.start[next_to_last] - 100_000)
        kept = launches_work & just_then
        return first[kept], last[kept]

    def _runs_of(self, wanted: Mask, scope: Ints) -> tuple[Ints, Ints]:
        calls = self._calls
        first, last = runs(changes(self._trace.lane[calls], wanted.astype(np.int8), scope[calls]))
        return first[wanted[first]], last[wanted[first]]

    def blocking_launches(self) -> Ints:
        """With CUDA_LAUNCH_BLOCKING=1 no launch returns before its kernel ends, however long that runs."""
        trace, work = self._trace, self._work
        rows = work.linked[trace.role[work.call[work.linked]] == Role.LAUNCH]
        calls = work.call[rows]
        outlasts = trace.end[calls] + trace.resolution_ns >= work.end[rows]
        long = work.end[rows] - work.start[rows] > 50_000
        setting = trace.recording.environment if trace.recording else {}
        stated = "1" in (setting.get("CUDA_LAUNCH_BLOCKING"), setting.get("HIP_LAUNCH_BLOCKING"))
        # A tiny kernel can end before a normal launch returns, above all where the clocks disagree.
        telling = long.sum() >= 3 or (len(rows) >= 100 and not work.clock_shift_ns and outlasts.all())
        if len(rows) and (stated or telling) and outlasts.mean() >= 0.95 and outlasts[long].sum() >= 0.9 * long.sum():
            calls = np.sort(calls[outlasts])
            return calls[changes(calls)]
        return NONE
