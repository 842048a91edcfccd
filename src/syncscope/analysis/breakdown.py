"""The report's tables: steps, regions, transfers and devices."""

from collections import defaultdict
from typing import Literal

import numpy as np

from syncscope.analysis.prediction import Diagnoses, to_ms
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import finding_of_syncs
from syncscope.findings.report import Device, IdleShare, NamedTime, Region, StepReport, Traffic, Transfer
from syncscope.graph import Graph
from syncscope.graph.arrays import Timetable, groups, pick
from syncscope.graph.attribution.time_by_name import top_names
from syncscope.graph.spans import Spans
from syncscope.graph.waiting.copy_times import copy_times
from syncscope.replay.idle import CAUSES
from syncscope.trace import HostMemory, Ints, Kind, Role

_ROWS = 15
_DIRECTIONS: dict[int, Literal["to-device", "to-host", "on-device", "peer"]] = {
    Role.TO_DEVICE: "to-device",
    Role.TO_HOST: "to-host",
    Role.ON_DEVICE: "on-device",
    Role.PEER: "peer",
}
_MEMORIES: dict[int, Literal["pageable", "pinned", "unknown"]] = {
    HostMemory.UNKNOWN: "unknown",
    HostMemory.PAGEABLE: "pageable",
    HostMemory.PINNED: "pinned",
}


def idle_and_steps(context: Context, diagnoses: Diagnoses) -> tuple[list[IdleShare], list[StepReport]]:
    graph, idle, bounds = context.graph, context.idle, context.graph.steps.bounds
    owner, ids = finding_of_syncs(graph, diagnoses)

    # A gap that crosses a step's boundary counts in both steps.
    cuts = np.sort(np.concatenate([idle.start, idle.end, bounds]), kind="stable")
    gap = np.searchsorted(idle.start, cuts[:-1], side="right") - 1
    kept = (pick(idle.end, gap) > cuts[:-1]) & (np.diff(cuts) > 0)
    gap, step, length = gap[kept], graph.steps.at(cuts[:-1][kept]), np.diff(cuts)[kept]
    charged = pick(owner, idle.sync[gap]) * len(CAUSES) + idle.cause[gap]
    keys, index = np.unique(charged * len(bounds) + step, return_inverse=True)

    totals: dict[int, float] = defaultdict(float)
    by_step: list[dict[int, float]] = [{} for _ in range(len(graph.steps))]
    for key, ns in zip(keys.tolist(), np.bincount(index, length).tolist(), strict=True):
        totals[key // len(bounds)] += ns
        by_step[key % len(bounds)][key // len(bounds)] = ns

    def shares(times: dict[int, float]) -> list[IdleShare]:
        ordered = sorted(times.items(), key=lambda item: -item[1])
        return [
            IdleShare(cause=CAUSES[key % len(CAUSES)], ms=to_ms(ns), finding=ids[key // len(CAUSES)])
            for key, ns in ordered
        ]

    busy = graph.work.busy.within(bounds[:-1], bounds[1:])
    syncs = graph.steps.count(graph.syncs.start[graph.syncs.counted])
    periods = np.diff(graph.finished).tolist()
    columns = zip(bounds.tolist(), np.diff(bounds).tolist(), busy.tolist(), syncs.tolist(), strict=False)
    return shares(totals), [
        StepReport(
            start_ms=to_ms(start),
            duration_ms=to_ms(length),
            period_ms=to_ms(periods[step]) if step and step in graph.steps.steady else None,
            gpu_busy_ms=to_ms(working),
            host_syncs=count,
            idle=shares(by_step[step]),
        )
        for step, (start, length, working, count) in enumerate(columns)
    ]


def regions(context: Context) -> list[Region]:
    graph, trace, work = context.graph, context.graph.trace, context.graph.work
    events = np.flatnonzero(graph.trace.is_region)
    start, end = trace.start[events], trace.end[events]

    def team(lanes: Ints) -> Ints:
        """A region around backward() causes what the autograd thread launches."""
        return np.where(graph.threads.in_foreground(lanes), 0, lanes + 1)

    table = Timetable(work.linked, team(work.thread[work.linked]), work.launched[work.linked])
    so_far = np.concatenate([[0], np.cumsum((work.end - work.start)[table.items])])
    teams = team(trace.lane[events])
    gpu = so_far[table.count_until(teams, end)] - so_far[table.count_until(teams, start - 1)]
    blocked = graph.blocked.within(start, end) * (teams == 0)
    totals: dict[str, Ints] = defaultdict(lambda: np.zeros(4, dtype=np.int64))
    for name, rows in groups(trace.name[events]):
        totals[context.places.labels[name]] += [
            len(rows),
            (end - start)[rows].sum(),
            blocked[rows].sum(),
            gpu[rows].sum(),
        ]
    found = [
        Region(name=name, count=int(count), host_ms=to_ms(host), blocked_ms=to_ms(waiting), gpu_ms=to_ms(caused))
        for name, (count, host, waiting, caused) in totals.items()
    ]
    return sorted(found, key=lambda region: (-max(region.host_ms, region.gpu_ms), region.name))


def transfers(context: Context) -> list[Transfer]:
    graph, trace, work = context.graph, context.graph.trace, context.graph.work
    rows = np.flatnonzero(np.isin(trace.role[work.event], list(_DIRECTIONS)))
    if not len(rows):
        return []
    events, times = work.event[rows], copy_times(graph, rows)
    scope = pick(trace.name, graph.nesting.nearest_to(work.call[rows], graph.trace.is_region))
    shared = np.isin(work.stream[rows], graph.compute_streams)
    kinds = ((scope * 256 + trace.role[events]) * 4 + trace.host_memory[events]) * 4 + times.blocking * 2 + shared
    found = []
    for _, members in groups(kinds):
        first = members[0]
        nbytes, copying = int(times.nbytes[members].sum()), int(times.copying[members].sum())
        transfer = Transfer(
            direction=_DIRECTIONS[trace.role[events[first]]],
            memory=_MEMORIES[trace.host_memory[events[first]]],
            scope=context.places.labels[scope[first]] if scope[first] >= 0 else None,
            blocking=bool(times.blocking[first]),
            on_compute_stream=bool(shared[first]),
            count=len(members),
            bytes=nbytes,
            host_ms=to_ms(times.host[members].sum()),
            waiting_ms=to_ms(times.waiting[members].sum()),
            staging_ms=to_ms(times.staging[members].sum()),
            copy_ms=to_ms(copying),
            gb_per_s=round(nbytes / copying, 3) if nbytes and copying else None,
        )
        found.append(transfer)
    return sorted(found, key=lambda each: (-max(each.host_ms, each.copy_ms), each.direction, each.scope or ""))


def devices(graph: Graph) -> list[Device]:
    work, trace, steps = graph.work, graph.trace, graph.steps.span(range(len(graph.steps)))
    busy = {device: work.spans(rows) for device, rows in groups(work.device)}
    window = steps | Spans.between(int(work.start.min()), int(work.end.max())) if len(work) else steps
    memory = trace.peak_memory
    if len(busy) == len(memory) == 1:
        # ROCm numbers a device differently in its kernels and in the allocator's events.
        memory = dict(zip(busy, memory.values(), strict=True))
    return [
        Device(
            index=device,
            name=trace.device_names.get(device) or None,
            busy_ms=to_ms(busy[device].total if device in busy else 0),
            idle_ms=to_ms((window - busy[device] if device in busy else window).total),
            peak_memory_bytes=memory.get(device),
        )
        for device in sorted({*busy, *memory})
    ]


def traffic(graph: Graph) -> list[Traffic]:
    trace, work = graph.trace, graph.work
    rows = np.flatnonzero(np.isin(trace.role[work.event], list(_DIRECTIONS)))
    events, role = work.event[rows], trace.role[work.event[rows]]
    source = np.where(role == Role.TO_DEVICE, -1, work.device[rows])
    destination = np.where(role == Role.TO_HOST, -1, work.device[rows])
    for at in np.flatnonzero(role == Role.PEER):
        source[at], destination[at] = trace.peer_devices.get(int(events[at]), (source[at], -2))

    def place(device: int) -> str:
        return {-1: "host", -2: "another gpu"}.get(device, f"gpu{device}")

    return [
        Traffic(
            source=place(int(source[members[0]])),
            destination=place(int(destination[members[0]])),
            count=len(members),
            bytes=int(trace.nbytes[events[members]].clip(min=0).sum()),
        )
        for _, members in groups(source.astype(np.int64) * (1 << 32) + destination)
    ]


def top_operators(graph: Graph) -> list[NamedTime]:
    events = np.flatnonzero(graph.trace.kind == Kind.OP)
    return top_names(graph, events, graph.nesting.own_time()[events], _ROWS)


def top_kernels(graph: Graph) -> list[NamedTime]:
    return top_names(graph, graph.work.event, graph.work.end - graph.work.start, _ROWS)
