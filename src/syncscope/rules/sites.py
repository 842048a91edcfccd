"""Groups a trace's syncs by site, and has a rule explain each."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

import numpy as np

from syncscope.findings.report import NamedTime
from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, Timetable, groups, pick
from syncscope.graph.places import Place, mix
from syncscope.graph.recorded_sites import site_of_calls
from syncscope.graph.syncs import SyncKind
from syncscope.graph.threads import Duty
from syncscope.graph.totals import top_names
from syncscope.rules.base import Context, Diagnosis, Site, SyncRule
from syncscope.rules.related import path_note, related_operator
from syncscope.rules.tensor_print import printing_operators
from syncscope.trace import NS_PER_MS, Ints, Kind, Role

_OPS_BEFORE, _OPS_AFTER = 1, 8
_AT_ONCE_NS = 1_000_000
_KERNELS_SHOWN = 3


def diagnose_syncs(context: Context, rules: Sequence[SyncRule]) -> Iterator[Diagnosis]:
    found: dict[tuple[SyncRule, Hashable, str | None], list[tuple[Site, Ints]]] = {}
    for site, syncs in _sites(context):
        rule = next(rule for rule in rules if rule.matches(site))
        identity = rule.identity(site)
        related = related_operator(site) if identity is not None and not site.in_print else None
        found.setdefault((rule, identity, related), []).append((site, syncs))
    for (rule, identity, related), members in found.items():
        yield _diagnose(context, rule, members, related, has_place=identity is not None)


def _diagnose(
    context: Context, rule: SyncRule, members: list[tuple[Site, Ints]], related: str | None, has_place: bool
) -> Diagnosis:
    graph, syncs = context.graph, context.graph.syncs
    site, sample = max(members, key=lambda member: (len(member[1]), -member[1][0]))
    rows = np.sort(np.concatenate([rows for _, rows in members]))
    has_place = has_place or site.kind != SyncKind.LAUNCH
    finding = rule.finding(graph, syncs.call[rows], rule.advise(site, context, rows), site.place if has_place else None)
    finding.op = site.op if has_place and site.op else site.api
    finding.related_op = related
    finding.blocked_ms = int((syncs.end[rows] - syncs.start[rows]).sum()) / NS_PER_MS
    finding.waited_for = _waited_for(graph, rows)
    if has_place:
        finding.after_op = _last_launcher(graph, int(sample[0]))
        finding.module = _common_module([member.place for member, _ in members])
        finding.cause += path_note(site) if not site.in_print else ""
        if site.place.backward_of and site.kind != SyncKind.FREE:
            finding.cause += f" It happens in the backward pass of {site.place.backward_of}: change the forward code."
    return Diagnosis(finding, syncs.call[rows], rule.remedy(context, rows), rows)


def _sites(context: Context) -> Iterator[tuple[Site, Ints]]:
    """Syncs that are alike in all that a rule can see are described once."""
    graph = context.graph
    trace, syncs, work = graph.trace, graph.syncs, graph.work
    rows = np.flatnonzero(syncs.counted)
    if not len(rows):
        return
    call, kind = syncs.call[rows], syncs.kind[rows]
    op = graph.nesting.outer_op[call] if trace.framework == "torch" else np.full(len(rows), -1)
    forward = graph.forward_of(graph.backward_node(call))
    recorded = site_of_calls(trace, syncs.last_call[rows])
    copy = pick(work.event, syncs.own_work[rows])
    direction, nbytes = pick(trace.role.astype(np.int16), copy, Role.NONE), pick(trace.nbytes, copy)
    background = graph.threads.duty[syncs.thread[rows]] == Duty.BACKGROUND
    on_compute = np.isin(pick(work.stream, syncs.awaited[rows]), graph.compute_streams)
    in_print = np.isin(op, printing_operators(graph))
    before, after = _neighbours(graph, np.where(op >= 0, op, call), syncs.end[rows])

    likeness = mix(context.places.path_hashes(call), context.places.path_hashes(forward))
    size_class = np.log2(np.maximum(nbytes, 1)).astype(np.int64)
    for column in (kind, recorded, direction, size_class, background, on_compute, in_print, *before, *after):
        likeness = mix(likeness, column.astype(np.int64))
    # One setting explains every blocking launch, so there is no need to describe each.
    likeness[kind == SyncKind.LAUNCH] = 0

    for _, members in sorted(groups(likeness), key=lambda group: group[1][0]):
        at = members[0]
        site = Site(
            kind=SyncKind(kind[at]),
            framework=trace.framework,
            place=context.places.at(int(call[at]), int(forward[at]), int(recorded[at])),
            api=trace.name_of(syncs.last_call[rows[at]]),
            op=trace.name_of(op[at]) if op[at] >= 0 else None,
            direction=Role(direction[at]),
            nbytes=int(nbytes[at]),
            previous_ops=tuple(trace.names[name] for name in before[:, at] if name >= 0),
            next_ops=tuple(trace.names[name] for name in after[:, at] if name >= 0),
            in_background=bool(background[at]),
            on_compute_stream=bool(on_compute[at]),
            in_print=bool(in_print[at]),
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


def _last_launcher(graph: Graph, sync: int) -> str | None:
    call = graph.syncs.call[[sync]]
    op = graph.nesting.outer_op[call]
    row = graph.work.by_thread.last_until(
        graph.syncs.thread[[sync]], graph.trace.start[np.where(op >= 0, op, call)] - 1
    )
    launcher = int(pick(graph.nesting.outer_op, pick(graph.work.call, row))[0])
    return graph.trace.name_of(launcher) if launcher >= 0 and graph.trace.framework == "torch" else None


def _common_module(places: list[Place]) -> str | None:
    """Block_0 and Block_1 become Block_*."""
    paths = sorted({place.module for place in places if place.module})
    if len(paths) < 2:
        return next(iter(paths), None)
    depth = Counter(path.count(".") for path in paths).most_common(1)[0][0]
    levels = zip(*(path.split(".") for path in paths if path.count(".") == depth), strict=True)
    stems = [(set(names), {name.rstrip("0123456789") for name in names}) for names in levels]
    return ".".join(
        min(names) if len(names) == 1 else f"{min(stem)}*" if len(stem) == 1 else "*" for names, stem in stems
    )


def _waited_for(graph: Graph, rows: Ints) -> list[NamedTime]:
    """The work on the awaited stream that ran while the host was blocked."""
    work, syncs = graph.work, graph.syncs
    rows = rows[syncs.awaited[rows] >= 0]
    last = syncs.awaited[rows]
    first = work.by_stream_end.first_from(work.stream[last], syncs.start[rows] + 1)
    counts = np.where(first >= 0, np.maximum(last - first + 1, 0), 0)
    owner = np.repeat(np.arange(len(rows)), counts)
    running = first[owner] + np.arange(len(owner)) - (np.cumsum(counts) - counts)[owner]
    overlap = np.minimum(work.end[running], syncs.end[rows][owner]) - np.maximum(
        work.start[running], syncs.start[rows][owner]
    )
    return top_names(graph, work.event[running], np.maximum(overlap, 0), _KERNELS_SHOWN)
