"""The graph as a table of typed edges between events, for export."""

import numpy as np
from msgspec import Struct
from msgspec.structs import astuple

from syncscope.graph import Graph
from syncscope.graph.arrays import distinct, pick
from syncscope.graph.parallel.collectives import find_collectives
from syncscope.graph.structure.edge_kinds import Link
from syncscope.graph.structure.host_rows import hand_offs
from syncscope.trace import Ints, Mask, Role

_FAN_OUT = 6


class Edges(Struct, frozen=True):
    source: Ints
    target: Ints
    type: Ints  # A Link
    exact: Mask  # Stated by the trace, not inferred

    def among(self, events: Ints) -> "Edges":
        kept = np.isin(self.source, events) & np.isin(self.target, events)
        return Edges(self.source[kept], self.target[kept], self.type[kept], self.exact[kept])


def typed_edges(graph: Graph) -> Edges:
    """In narrow types, since there are about two edges for each event."""
    parts = _within_threads(graph) + _of_work(graph)
    return Edges(*map(np.concatenate, zip(*map(astuple, parts), strict=True)))


def _edges(link: Link, source: Ints, target: Ints, exact: Mask | bool) -> Edges:
    kept = source >= 0
    kind, exact = np.full(kept.sum(), link, np.int8), np.broadcast_to(exact, len(kept))
    return Edges(source.astype(np.int32)[kept], target.astype(np.int32)[kept], kind, exact[kept])


def _within_threads(graph: Graph) -> list[Edges]:
    trace, nesting = graph.trace, graph.nesting
    host = np.flatnonzero(trace.on_host & (trace.role != Role.SITE_MARK)).astype(np.int32)
    return [_edges(Link.NESTING, nesting.parent[host], host, True), _edges(Link.HOST, *nesting.neighbours(host), True)]


def _of_work(graph: Graph) -> list[Edges]:
    trace, work, syncs, waits = graph.trace, graph.work, graph.syncs, graph.stream_waits
    queued, waited = np.flatnonzero(work.previous >= 0), np.flatnonzero(syncs.awaited >= 0)
    nodes = trace.with_role(Role.BACKWARD)
    nodes = nodes[(trace.sequence[nodes] >= 0) & (trace.role[graph.nesting.parent[nodes]] != Role.BACKWARD)]
    stalled = np.flatnonzero(graph.queue.stalled)
    making_room = graph.queue.making_room(work, stalled, graph.queue.pending[stalled])
    return [
        _edges(Link.LAUNCH, work.call, work.event, True),
        _edges(Link.STREAM, work.event[queued - 1], work.event[queued], True),
        _edges(Link.STREAM_WAIT, work.event[waits.source], work.event[waits.target], waits.exact),
        _edges(Link.SYNC, work.event[syncs.awaited[waited]], syncs.last_call[waited], syncs.exact[waited]),
        _edges(Link.BACKWARD, graph.forward_of(nodes), nodes, True),
        _edges(Link.LOCK, syncs.call[graph.held_calls.sync], graph.held_calls.call, False),
        _edges(Link.QUEUE, pick(work.event, making_room), work.call[stalled], False),
        _edges(Link.HAND_OFF, *hand_offs(graph, find_collectives(graph)), False),
    ]


def events_around(graph: Graph, event: int) -> Ints:
    """What explains one host event: its callers, the work before it and the work that comes next."""
    trace, work, syncs, nesting = graph.trace, graph.work, graph.syncs, graph.nesting
    sync = np.flatnonzero(syncs.call == event)
    thread, time = trace.lane[[event]], trace.end[[event]]
    last = syncs.awaited[sync] if len(sync) else work.by_thread.last_until(thread, time)
    rows = [*last[last >= 0].tolist()]
    while rows and len(rows) < _FAN_OUT // 2 and work.previous[rows[-1]] >= 0:
        rows.append(rows[-1] - 1)
    rows += [row for row in work.by_thread.first_from(thread, time).tolist() if row >= 0]
    rows += graph.stream_waits.source[np.isin(graph.stream_waits.target, rows)].tolist()[:_FAN_OUT]

    callers = list(nesting.ancestors(event))[:_FAN_OUT]
    node = graph.backward_node(np.array([event]))
    events = [event, *syncs.last_call[sync], *callers, *node, *graph.forward_of(node), *work.event[rows]]
    for call in work.call[rows][work.call[rows] >= 0]:
        inner = nesting.outer_op[call]
        events += [call, *(each for each in nesting.ancestors(call) if inner >= 0 and each >= inner)]
    found = np.array(events, dtype=np.int64)
    return distinct(found[found >= 0])
