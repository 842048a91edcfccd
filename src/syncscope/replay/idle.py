"""Charges every moment of GPU idle time to one cause.

A wait costs the host its lead. Without it the host would be that much further on, so that much of the idle time
which follows is the wait's, and the rest is the host's own slowness:

    host  launch │ sync, 6 ms … │ host work, 8 ms ……… │ launch
    GPU   kernels …………………………… │ sync, 6 ms  │ host, 2 │ kernels
"""

from typing import get_args

import numpy as np
from msgspec import Struct

from syncscope.findings.report import IdleCause
from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, NONE, pick
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.spans import Spans
from syncscope.trace import Ints

CAUSES: tuple[IdleCause, ...] = get_args(IdleCause)
_LONGEST_LATENCY_NS = 500_000


class IdleGaps(Struct, frozen=True):
    """Disjoint and in time order; together they are all the time of the steps in which no GPU worked."""

    start: Ints
    end: Ints
    cause: Ints  # Index into CAUSES
    sync: Ints  # The row of the sync that is charged

    def caused_by(self, cause: IdleCause) -> Spans:
        chosen = self.cause == CAUSES.index(cause)
        return Spans.union(self.start[chosen], self.end[chosen])


def waiting_for_peers(graph: Graph, collectives: Collectives) -> Spans:
    """When a collective ran and the step could do nothing else."""
    work, on_host = graph.work, collectives.work < 0
    computing = np.ones(len(work), dtype=bool)
    computing[collectives.work[~on_host]] = False
    gloo = Spans.union(collectives.arrived[on_host], collectives.done[on_host])
    if len(gloo):
        gloo -= graph.spans(graph.in_foreground(graph.nesting.operators))
    kernels = Spans.union(collectives.arrived[~on_host], collectives.done[~on_host])
    return (gloo | kernels) - work.spans(computing)


def attribute_idle(graph: Graph, collectives: Collectives) -> IdleGaps:
    work, steps = graph.work, graph.steps
    if not len(work):
        return IdleGaps(NONE, NONE, NONE, NONE)
    left = steps.span(range(len(steps))) - work.busy

    by_start = np.argsort(work.start, kind="stable")
    position = np.searchsorted(work.start[by_start], left.end)
    ending = pick(by_start, np.where(position < len(work), position, -1))
    launched = np.where(ending >= 0, pick(graph.trace.end, pick(work.call, ending), -NEVER), NEVER)
    since = np.maximum(left.start, launched)
    brief = left.end - since <= _LONGEST_LATENCY_NS
    unknown = Spans.union(since[~brief], left.end[~brief])
    if any(anomaly.code in ("truncated", "gpu-recording-stopped") for anomaly in graph.anomalies):
        unknown |= Spans.between(int(work.end.max()), NEVER)

    parts: list[tuple[Ints, Ints, Ints, Ints]] = []
    direct: list[tuple[IdleCause, Spans]] = [
        ("launch-latency", Spans.union(since[brief], left.end[brief])),
        ("unknown", unknown),
        ("requests", graph.awaiting_requests),
        ("input", graph.loading - graph.blocked),
        ("communication", waiting_for_peers(graph, collectives) if len(collectives) else Spans(NONE, NONE)),
    ]
    for cause, spans in direct:
        if len(spans):
            charged, left = left & spans, left - spans
            count = len(charged)
            parts.append((charged.start, charged.end, np.full(count, CAUSES.index(cause)), np.full(count, -1)))
    parts.append(_charge_lost_lead(graph, left))
    start, end, causes, sync = (np.concatenate(column) for column in zip(*parts, strict=True))
    order = np.argsort(start, kind="stable")
    return IdleGaps(start[order], end[order], causes[order], sync[order])


def _charge_lost_lead(graph: Graph, idle: Spans) -> tuple[Ints, Ints, Ints, Ints]:
    if not len(idle):
        return NONE, NONE, NONE, NONE
    trace, syncs, held_calls = graph.trace, graph.syncs, graph.held_calls
    recurring = (syncs.start >= graph.steps.bounds[0]) & ~graph.one_off.holds(syncs.start)
    own = np.flatnonzero(syncs.counted & recurring & graph.threads.in_foreground(syncs.thread))
    stalled = graph.in_foreground(graph.work.call[graph.queue.stalled])
    held = graph.threads.in_foreground(trace.lane[held_calls.call])
    calls = np.concatenate([held_calls.call[held], stalled])
    start = np.concatenate([syncs.start[own], trace.start[calls]])
    length = np.concatenate([syncs.end[own], trace.end[calls]]) - start
    sync = np.concatenate([own, held_calls.sync[held], np.full(len(stalled), -1)])
    order = np.argsort(start, kind="stable")

    # Positions count idle time only. The latest wait is charged first; -2 is the host's own work.
    positions = np.append(idle.before(start[order]), idle.total).tolist()
    cuts, owners = [0], [-2]
    leads: list[list[int]] = []
    for wait, at, until in zip(order.tolist(), positions, positions[1:], strict=False):
        leads.append([int(length[wait]), int(sync[wait])])
        while at < until:
            lead = leads[-1] if leads else [until - at, -2]
            used = min(lead[0], until - at)
            cuts.append(at)
            owners.append(lead[1])
            at, lead[0] = at + used, lead[0] - used
            if leads and not lead[0]:
                leads.pop()

    edges = np.sort(np.concatenate([cuts, idle.before(idle.start), [idle.total]]))
    first, lengths = edges[:-1][np.diff(edges) > 0], np.diff(edges)[np.diff(edges) > 0]
    owner = np.array(owners)[np.searchsorted(cuts, first, side="right") - 1]
    cause = np.array([CAUSES.index(each) for each in ("host-work", "launch-queue", "sync")])[np.minimum(owner, 0) + 2]
    begin = idle.time_at(first)
    return begin, begin + lengths, cause, np.maximum(owner, -1)
