"""Replays event by event: the critical path of a step, and when everything would happen after a fix."""

from collections.abc import Collection

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import groups
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.structure.edge_kinds import Link
from syncscope.replay.costs import Edit
from syncscope.replay.model import Replay
from syncscope.replay.script import write_script
from syncscope.replay.wiring import wire
from syncscope.trace import Ints


class Segment(Struct, frozen=True):
    """A stretch of the critical path. It ends when `event` does, and `link` is what that had to wait for."""

    link: Link
    event: int  # -1 where it ends at a step's boundary
    start: int
    end: int
    on_gpu: bool


class Timeline(Struct, frozen=True):
    events: Ints
    start: Ints
    end: Ints


def critical_path(graph: Graph, collectives: Collectives, step: int) -> list[Segment]:
    """As recorded: from the step's start until its host work and all the GPU work that it launched are done."""
    script = write_script(graph, collectives, range(step, step + 1))
    wiring = wire(script, [], None, Edit(), loops=False, folds=False)
    program = wiring.program
    time = program.first_lap(np.zeros(0, dtype=bool))
    event, on_gpu = np.full(program.nodes, -1), np.zeros(program.nodes, dtype=bool)
    event[wiring.host_node], event[wiring.device_node] = script.host.event, graph.work.event[script.device.work]
    on_gpu[wiring.device_node] = True

    path: list[Segment] = []
    end = round(time.max())
    for edge in program.binding_edges(np.zeros(0, dtype=bool)):
        node, start = program.target[edge], min(round(time[program.source[edge]]), end)
        if start < end:
            times = script.origin_ns + start, script.origin_ns + end
            path.append(Segment(Link(program.link[edge]), int(event[node]), *times, bool(on_gpu[node])))
        end = start
    return path[::-1]


def predicted_timeline(replay: Replay, fixes: Collection[str]) -> Timeline:
    """The events of the replayed steps, on the trace's own clock and starting where those steps start."""
    script, trace = replay.script, replay.script.graph.trace
    host, device = script.host, script.device
    applied, wiring = replay.scenarios([fixes])[0], replay.one_pass(fixes)
    time = wiring.program.first_lap(applied)
    is_fixed = np.append(applied, False)[wiring.row_fix]
    finish = time[wiring.host_node]
    work_end = time[wiring.device_node]
    duration = np.where(is_fixed[device.host_row], wiring.fixed.duration, wiring.now.duration)
    # A row begins once its gap is over; any further time is waiting inside the call.
    free = np.where(host.waker >= 0, finish[host.waker], np.where(host.previous >= 0, finish[host.previous], 0))
    begin = np.minimum(free + np.where(is_fixed, wiring.fixed.gap, wiring.now.gap), finish)

    window = script.graph.steps.span(script.steps)
    inside = np.flatnonzero(trace.on_host & window.holds(trace.start))
    rows_of = dict(groups(host.thread))
    parts = [(script.graph.work.event[device.work], work_end - duration, work_end)]
    for thread, members in groups(trace.lane[inside]):
        if thread in rows_of:
            rows, events = rows_of[thread], inside[members]
            recorded = np.column_stack([host.begin[rows], host.finish[rows]]).ravel()
            replayed = np.maximum.accumulate(np.column_stack([begin[rows], finish[rows]]).ravel())
            start, end = (np.interp(times[events], recorded, replayed) for times in (trace.start, trace.end))
            parts.append((events, start, end))
    events, start, end = (np.concatenate(column) for column in zip(*parts, strict=True))
    return Timeline(
        events, script.origin_ns + start.round().astype(np.int64), script.origin_ns + end.round().astype(np.int64)
    )
