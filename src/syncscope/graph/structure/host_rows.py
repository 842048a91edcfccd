"""The host's side of some steps, as rows: what each thread did, and whom it waited for."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, Timetable, changes, distinct, groups, look_up, pick
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.structure.threads import Duty
from syncscope.graph.structure.work import LAUNCHING
from syncscope.trace import Code, Ints, Role

# A thread that is silent for less than this was not asleep; one that is woken resumes within the second figure.
_ASLEEP_NS = 100_000
_WAKE_NS = 1_000_000


class Row(Code):
    """Also the order of rows that begin at the same time."""

    STEP = 0  # The boundary between two steps
    MARK = 1  # Another point worth a time of its own
    DONE = 2  # A gloo collective ends; the row before is its arrival
    CALL = 3
    ISSUE = 4  # A sync, up to where it has launched its own copy or kernel
    RETURN = 5  # The rest of that sync


class HostRows(Struct, frozen=True):
    """Sorted by thread and then by time. Times are as recorded."""

    kind: Ints
    thread: Ints
    begin: Ints
    finish: Ints
    event: Ints
    sync: Ints
    previous: Ints  # On the same thread
    waker: Ints  # The row of another thread that ended this one's sleep
    holder: Ints  # The row of another thread that held the driver's lock
    free_since: Ints  # When the waker, or else the row before, finished

    def __len__(self) -> int:
        return len(self.kind)

    def of_calls(self, calls: Ints) -> Ints:
        rows = np.flatnonzero((self.kind == Row.CALL) | (self.kind == Row.ISSUE))
        return look_up(self.event[rows], rows, calls)

    def issues(self, syncs: Ints) -> Ints:
        """The ISSUE row of each sync. Its RETURN row is the next."""
        rows = np.flatnonzero(self.kind == Row.ISSUE)
        return look_up(self.sync[rows], rows, syncs)


def host_rows(graph: Graph, collectives: Collectives, steps: range) -> HostRows:
    bounds = graph.steps.bounds[steps.start : steps.stop + 1]
    kind, thread, begin, finish, event, sync = _items(graph, collectives, bounds)

    item = np.repeat(np.arange(len(kind)), 1 + (kind == Row.ISSUE))
    kind, thread, begin, finish, event, sync = (column[item] for column in (kind, thread, begin, finish, event, sync))
    issue = np.flatnonzero((kind == Row.ISSUE) & changes(item))
    kind[issue + 1] = Row.RETURN
    launch_ns = np.minimum(graph.trace.end[event[issue]] - begin[issue], graph.queue.typical_launch_ns)
    finish[issue] = begin[issue + 1] = begin[issue] + launch_ns * (graph.syncs.own_work[sync[issue]] >= 0)

    for _, rows in groups(thread):
        finish[rows] = np.maximum.accumulate(finish[rows])
    previous = np.where(changes(thread), -1, np.arange(len(kind)) - 1)
    own_since = pick(finish, previous, int(bounds[0]))
    begin = np.maximum(begin, own_since)
    waker = _wakers(graph, kind, thread, begin, finish, own_since, previous)

    returns = np.flatnonzero(kind == Row.RETURN)
    holding_sync = look_up(graph.held_calls.call, graph.held_calls.sync, np.where(kind == Row.CALL, event, -1))
    holder = look_up(sync[returns], returns, holding_sync)
    free_since = np.where(waker >= 0, finish[waker], own_since)
    return HostRows(kind, thread, begin, finish, event, sync, previous, waker, holder, free_since)


def hand_offs(graph: Graph, collectives: Collectives) -> tuple[Ints, Ints]:
    """Calls that woke another thread, and the calls with which those threads went on."""
    host = host_rows(graph, collectives, range(len(graph.steps)))
    rows = np.flatnonzero(host.event >= 0)
    woken = np.flatnonzero(host.waker >= 0)
    # A step's boundary is no event, so the nearest call on its thread stands in for it.
    table = Timetable(host.event[rows], host.thread[rows], rows)
    source = table.last_until(host.thread[host.waker[woken]], host.waker[woken])
    target = table.first_from(host.thread[woken], woken)
    return source[target >= 0], target[target >= 0]


def _items(graph: Graph, collectives: Collectives, bounds: Ints) -> tuple[Ints, Ints, Ints, Ints, Ints, Ints]:
    trace, syncs = graph.trace, graph.syncs
    allocating = (Role.MALLOC, Role.FREE, Role.HOST_MALLOC, Role.HOST_FREE)
    calls = np.concatenate([trace.with_role(*LAUNCHING, *allocating), graph.work.call[graph.work.linked]])
    calls = distinct(calls[(trace.start[calls] >= bounds[0]) & (trace.start[calls] < bounds[-1])])
    waits = np.flatnonzero(~syncs.by_profiler)
    around = Timetable(waits, syncs.thread[waits], syncs.call[waits]).last_until(trace.lane[calls], calls)
    calls = calls[calls > pick(syncs.last_call, around)]
    loads = graph.in_foreground(trace.with_role(Role.DATA_LOAD))
    gloo = np.flatnonzero(collectives.work < 0)
    spans = collectives.event[gloo]

    def points(kind: Row, thread: Ints, time: Ints, event: Ints | None = None) -> list[Ints]:
        none = np.full(len(time), -1)
        return [np.full(len(time), kind), thread, time, time, none if event is None else event, none]

    def calling(kind: Row, events: Ints, end: Ints, sync: Ints) -> list[Ints]:
        return [np.full(len(events), kind), trace.lane[events], trace.start[events], end, events, sync]

    parts = [
        points(Row.STEP, np.full(len(bounds), graph.threads.main), bounds),
        points(Row.MARK, trace.lane[loads], trace.end[loads]),
        points(Row.MARK, trace.lane[spans], trace.start[spans]),
        points(Row.DONE, trace.lane[spans], collectives.done[gloo], spans),
        calling(Row.CALL, calls, trace.end[calls], np.full(len(calls), -1)),
        calling(Row.ISSUE, syncs.call[waits], syncs.end[waits], waits),
    ]
    kind, thread, begin, finish, event, sync = (np.concatenate(column) for column in zip(*parts, strict=True))
    kept = np.flatnonzero((kind == Row.STEP) | ((begin >= bounds[0]) & (begin < bounds[-1])))
    order = kept[
        np.lexsort((event[kept] * (kind[kept] >= Row.CALL), kind[kept].clip(max=Row.CALL), begin[kept], thread[kept]))
    ]
    return kind[order], thread[order], begin[order], finish[order], event[order], sync[order]


def _wakers(graph: Graph, kind: Ints, thread: Ints, begin: Ints, finish: Ints, own_since: Ints, previous: Ints) -> Ints:
    """Infers hand-offs: a thread that slept resumes because of the last thing that another one did.

    main      forward … backward() ╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌╌ optimizer
    autograd                      └ launch … launch ┘
    """
    duty = graph.threads.duty[thread]
    foreground = graph.threads.in_foreground(thread)

    def last_of(sources: Ints) -> Ints:
        sources = sources[np.argsort(finish[sources], kind="stable")]
        found = pick(sources, np.searchsorted(finish[sources], begin) - 1)
        return np.where((pick(finish, found, -NEVER) >= own_since) & (thread[found] != thread), found, -1)

    waker = last_of(np.flatnonzero(foreground))
    # Other threads run alongside the step, so they count only where it resumes promptly after their wait ends.
    after_collective = (kind == Row.DONE) | ((duty == Duty.COLLECTIVE) & (kind == Row.CALL))
    prompt = last_of(np.flatnonzero(after_collective | ((duty == Duty.BACKGROUND) & (kind == Row.RETURN))))
    delay = begin - pick(finish, prompt, -NEVER)
    limit = np.where(after_collective[prompt], _WAKE_NS, np.minimum((begin - own_since) // 10, _WAKE_NS))
    waker = np.where(foreground & (delay < limit) & (finish[prompt] > pick(finish, waker, -NEVER)), prompt, waker)

    slept = (begin - own_since > _ASLEEP_NS) | (previous < 0)
    in_collective = (duty == Duty.COLLECTIVE) & (kind != Row.MARK)
    return np.where(slept & (duty != Duty.PEER) & (kind != Row.RETURN) & ~in_collective, waker, -1)
