"""The graph as a table of typed edges between events, for export."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import changes, distinct, pick
from syncscope.graph.collectives import find_collectives
from syncscope.graph.host_rows import hand_offs
from syncscope.graph.links import Link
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
    trace, work, syncs, waits = graph.trace, graph.work, graph.syncs, graph.stream_waits
    parent = graph.nesting.parent
    host = np.flatnonzero(trace.on_host & (trace.role != Role.SITE_MARK))
    siblings = host[np.lexsort((parent[host], trace.lane[host]))]
    follows = np.flatnonzero(~changes(trace.lane[siblings], parent[siblings]))
    queued, waited = np.flatnonzero(work.previous >= 0), np.flatnonzero(syncs.awaited >= 0)
    nodes = trace.with_role(Role.BACKWARD)
    nodes = nodes[(trace.sequence[nodes] >= 0) & (trace.role[parent[nodes]] != Role.BACKWARD)]
    stalled = np.flatnonzero(graph.queue.stalled)
    making_room = graph.queue.making_room(work, stalled, graph.queue.pending[stalled])
    parts: dict[Link, tuple[Ints, Ints, Mask | bool]] = {
        Link.NESTING: (parent[host], host, True),
        Link.HOST: (siblings[follows - 1], siblings[follows], True),
        Link.LAUNCH: (work.call, work.event, True),
        Link.STREAM: (work.event[queued - 1], work.event[queued], True),
        Link.STREAM_WAIT: (work.event[waits.source], work.event[waits.target], waits.exact),
        Link.SYNC: (work.event[syncs.awaited[waited]], syncs.last_call[waited], syncs.exact[waited]),
        Link.BACKWARD: (graph.forward_of(nodes), nodes, True),
        Link.LOCK: (syncs.call[graph.holdups.sync], graph.holdups.call, False),
        Link.QUEUE: (pick(work.event, making_room), work.call[stalled], False),
        Link.HAND_OFF: (*hand_offs(graph, find_collectives(graph)), False),
    }
    columns = [
        (source, target, np.full(len(source), link), np.broadcast_to(exact, len(source)))
        for link, (source, target, exact) in parts.items()
    ]
    source, target, kind, exact = (np.concatenate(column) for column in zip(*columns, strict=True))
    kept = source >= 0
    return Edges(source[kept], target[kept], kind[kept], exact[kept])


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
