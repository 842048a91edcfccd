"""Sorts a trace's syncs into sites."""

from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.syncs.printing import printing_operators
from syncscope.diagnosis.syncs.site import Site
from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, Timetable, groups, pick
from syncscope.graph.attribution.code_locations import mix
from syncscope.graph.attribution.recorded_stacks import site_of_calls
from syncscope.graph.structure.threads import Duty
from syncscope.graph.waiting.expandable_segments import seem_to_unmap
from syncscope.graph.waiting.syncs import SyncKind
from syncscope.trace import Ints, Kind, Role

_OPS_BEFORE, _OPS_AFTER = 1, 8
_AT_ONCE_NS = 1_000_000


def find_sites(context: Context) -> Iterator[tuple[Site, Ints]]:
    """Syncs that are alike in all that a rule can see are described once."""
    graph = context.graph
    trace, syncs, work = graph.trace, graph.syncs, graph.work
    rows = np.flatnonzero(syncs.counted)
    if not len(rows):
        return
    call, kind = syncs.call[rows], syncs.kind[rows]
    op = graph.nesting.outer_op[call] if trace.profiler.runs_eagerly else np.full(len(rows), -1)
    forward = graph.forward_of(graph.backward_node(call))
    recorded = site_of_calls(trace, syncs.last_call[rows], graph.nesting)
    copy = pick(work.event, syncs.own_work[rows])
    direction, nbytes = pick(trace.role.astype(np.int16), copy, Role.NONE), pick(trace.nbytes, copy)
    background = graph.threads.duty[syncs.thread[rows]] == Duty.BACKGROUND
    on_compute = np.isin(pick(work.stream, syncs.awaited[rows]), graph.compute_streams)
    in_print = np.isin(op, printing_operators(graph))
    unmaps = seem_to_unmap(graph, rows)
    before, after = _neighbours(graph, np.where(op >= 0, op, call), syncs.end[rows])

    likeness = mix(context.places.path_hashes(call), context.places.path_hashes(forward))
    size_class = np.log2(np.maximum(nbytes, 1)).astype(np.int64)
    for column in (kind, recorded, direction, size_class, background, on_compute, in_print, *before, *after):
        likeness = mix(likeness, column.astype(np.int64))
    # One setting explains every blocking launch, so there is no need to describe each.
    likeness[kind == SyncKind.LAUNCH] = 0

    for _, members in sorted(groups(likeness), key=lambda group: group[1][0]):
        at = members[0]
        place = context.places.at(int(call[at]), int(forward[at]), int(recorded[at]))
        site = Site(
            kind=SyncKind(kind[at]),
            framework=trace.framework,
            keeps_folders=trace.profiler.keeps_folders,
            place=place,
            api=trace.name_of(syncs.last_call[rows[at]]),
            first_api=trace.name_of(call[at]),
            op=next((name for name in place.ops if name.startswith("aten::")), None),
            custom_op=place.custom_op,
            direction=Role(direction[at]),
            nbytes=int(nbytes[at]),
            previous_ops=tuple(trace.names[name] for name in before[:, at] if name >= 0),
            next_ops=tuple(trace.names[name] for name in after[:, at] if name >= 0),
            in_background=bool(background[at]),
            on_compute_stream=bool(on_compute[at]),
            in_print=bool(in_print[at]),
            unmaps=bool(
                kind[at] == SyncKind.STREAM
                and (place.calls("empty_cache", "_cuda_emptyCache") if place.stack else unmaps[at])
            ),
        )
        yield site, rows[members]


def _neighbours(graph: Graph, events: Ints, waited_until: Ints) -> tuple[Ints, Ints]:
    """The names of the operators before and after each event, one row for each distance."""
    trace, operators = graph.trace, graph.nesting.operators
    table = Timetable(operators, trace.lane[operators], operators)
    lane, ordered = trace.lane[events], table.items

    def at(position: Ints) -> Ints:
        found = pick(ordered, np.where(position < len(ordered), np.maximum(position, -1), -1))
        return np.where(pick(trace.lane, found) == lane, found, -1)

    previous, following = table.count_until(lane, events - 1) - 1, table.count_until(lane, events)
    before = [pick(trace.name, at(previous - distance)) for distance in range(_OPS_BEFORE)]
    scope = graph.nesting.nearest_to(events, trace.kind == Kind.ANNOTATION)
    step_end = pick(graph.steps.bounds[1:], graph.steps.at(trace.start[events]), NEVER)
    limit, free_since = np.minimum(pick(trace.end, scope, NEVER), step_end), np.maximum(trace.end[events], waited_until)
    after = []
    for distance in range(_OPS_AFTER):
        op = at(following + distance)
        op[(pick(trace.start, op, NEVER) >= limit) | (trace.start[op] - free_since > _AT_ONCE_NS)] = -1
        free_since = pick(trace.end, op, -NEVER)
        after.append(pick(trace.name, op))
    return np.array(before), np.array(after)
