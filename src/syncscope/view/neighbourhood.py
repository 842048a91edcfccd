"""The dependency graph around one event, laid out in bands and columns."""

from itertools import pairwise

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import NONE
from syncscope.graph.structure.edge_kinds import EDGE_TYPES
from syncscope.graph.structure.edges import Edges, events_around
from syncscope.trace import NS_PER_MS, Ints
from syncscope.view.lines import lane_label, style_of
from syncscope.view.packing import Json, clipped

# The edges that are drawn: their style and their label. Nesting shows in each call's name instead.
_DRAWN = {
    "thread-order": ("neutral", "Comes later"),
    "stream-order": ("neutral", "Comes later"),
    "launch": ("accent", "Launches"),
    "sync": ("wait", "The host waits for it"),
    "stream-wait": ("collective", "A stream waits for it"),
    "backward": ("copy", "Its backward pass"),
    "queue": ("wait", "Makes room in the launch queue"),
    "hand-off": ("neutral", "Wakes another thread"),
    "lock": ("idle-sync", "Blocks another thread"),
}


def neighbourhood(graph: Graph, edges: Edges, subject: int) -> Json | None:
    trace = graph.trace
    around = np.concatenate([events_around(graph, subject), _longest_awaited(graph, subject)])
    near = edges.among(around)
    columns = near.source.tolist(), near.target.tolist(), near.type.tolist(), near.exact.tolist()
    links = {
        (source, target, EDGE_TYPES[kind]): exact
        for source, target, kind, exact in zip(*columns, strict=True)
        if EDGE_TYPES[kind] in _DRAWN and EDGE_TYPES[kind] != "thread-order"
    }
    if not links:
        return None
    subjects = {subject, *graph.syncs.last_call[graph.syncs.call == subject].tolist()}
    events = sorted(subjects.union(*(link[:2] for link in links)))

    lanes = sorted(set(trace.lane[events].tolist()))
    lanes.sort(key=lambda lane: (trace.lanes[lane].device is not None, lane != graph.threads.main))
    for lane in lanes:
        order = "thread-order" if trace.lanes[lane].device is None else "stream-order"
        for pair in pairwise(event for event in events if trace.lane[event] == lane):
            links[*pair, order] = True
    column = _columns(events, list(links))
    return {
        "lanes": [lane_label(graph, lane) for lane in lanes],
        "nodes": [
            _node(graph, event)
            | {"lane": lanes.index(trace.lane[event]), "column": column[event], "subject": event in subjects}
            for event in events
        ],
        "edges": [
            {"source": events.index(source), "target": events.index(target), "exact": exact}
            | dict(zip(("style", "label"), _DRAWN[kind], strict=True))
            for (source, target, kind), exact in links.items()
        ],
    }


def _longest_awaited(graph: Graph, subject: int) -> Ints:
    """The work that filled most of a wait, with its launch. The last work before a sync is often trivial."""
    work, syncs = graph.work, graph.syncs
    sync = np.flatnonzero((syncs.call == subject) & (syncs.awaited >= 0))[:1]
    if not len(sync):
        return NONE
    rows = np.flatnonzero((work.stream == work.stream[syncs.awaited[sync]]) & (work.call >= 0))
    rows = rows[rows <= syncs.awaited[sync]]
    longest = rows[np.argsort(work.end[rows] - np.maximum(work.start[rows], syncs.start[sync]))[-1:]]
    return np.concatenate([work.event[longest], work.call[longest]])


def _node(graph: Graph, event: int) -> Json:
    trace = graph.trace
    call = event if trace.on_host[event] else graph.work.call[np.flatnonzero(graph.work.event == event)[0]]
    operator = graph.nesting.outer_op[call] if call >= 0 else -1
    return {
        "name": clipped(trace.name_of(event)),
        "operator": clipped(trace.name_of(operator)) if operator not in (-1, event) else None,
        "ms": int(trace.end[event] - trace.start[event]) / NS_PER_MS,
        "style": style_of(trace, event),
    }


def _columns(events: list[int], links: list[tuple[int, int, str]]) -> dict[int, int]:
    """Each event as far left as what it waits for allows. A call stands right above its first piece of work."""
    launched = {source: target for source, target, kind in sorted(links, reverse=True) if kind == "launch"}
    launches = {(source, target) for source, target, kind in links if kind == "launch"}
    # A blocking call waits for its own work, which must not push it along.
    after = [(source, target, kind != "launch") for source, target, kind in links if (target, source) not in launches]
    after += [(work, call, False) for call, work in launched.items()]
    column = dict.fromkeys(events, 0)
    for _ in events:
        for source, target, step in after:
            column[target] = max(column[target], column[source] + step)
    used = sorted(set(column.values()))
    return {event: used.index(place) for event, place in column.items()}
