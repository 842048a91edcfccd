"""How long each row takes: as recorded, without the profiler, under an edit, and once a finding is fixed."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from msgspec import Struct, field

from syncscope.graph import Graph
from syncscope.graph.arrays import NONE, look_up, pick
from syncscope.graph.spans import Spans
from syncscope.graph.structure.host_rows import Row
from syncscope.replay.engine import Floats
from syncscope.replay.script import Script
from syncscope.trace import HostMemory, Ints, Role

# However many events a stretch of host time holds, some of it is the program's own.
_MOST_OVERHEAD = 0.8
# The most host time that goes with a small operator. A longer gap before its launch holds other work.
_SMALL_OPERATOR_NS = 60_000
# The median from one kernel to the next inside a CUDA graph, in four recordings from an H200.
_GAP_IN_GRAPH_NS = 450
# Pinned bandwidth in GB/s by PCIe generation, for traces with no large pinned copy of their own.
_PINNED_RATES = ((r"\bG?[HB][12]\d0\b|H800|MI3\d\d|RTX 50", 50.0), (r"\b[AL]\d+|MI[12]\d\d|RTX (A|[34]0)|PG509", 24.0))
_OLDEST_PINNED_RATE = 12.0


class Factors(NamedTuple):
    likely: float
    worst: float
    best: float


class Edit(Struct, frozen=True):
    """Durations that change. A factor multiplies a duration."""

    host: Sequence[tuple[Spans, float]] = ()
    work: Sequence[tuple[Ints, float]] = ()
    queue_depth: int | None = None
    graphed: Sequence[Ints] = ()  # Rows of the work that a CUDA graph launches
    collectives: Sequence[tuple[Ints, float | Floats]] = ()  # By their order of issue, on the GPU or in gloo

    def __add__(self, other: "Edit") -> "Edit":
        depth, graphed = other.queue_depth or self.queue_depth, [*self.graphed, *other.graphed]
        collectives = [*self.collectives, *other.collectives]
        return Edit([*self.host, *other.host], [*self.work, *other.work], depth, graphed, collectives)

    def collective_factors(self, count: int) -> Floats:
        factors = np.ones(count)
        for which, factor in self.collectives:
            factors[which] *= factor
        return factors


class Estimate(Struct, frozen=True):
    """An edit whose factors are known only roughly."""

    likely: Edit
    worst: Edit
    best: Edit

    @classmethod
    def of(
        cls,
        host: Sequence[tuple[Spans, Factors]] = (),
        work: Sequence[tuple[Ints, Factors]] = (),
        collectives: Sequence[tuple[Ints, Factors]] = (),
    ) -> "Estimate":
        likely, worst, best = (
            Edit(
                [(spans, each[at]) for spans, each in host],
                [(rows, each[at]) for rows, each in work],
                collectives=[(which, each[at]) for which, each in collectives],
            )
            for at in range(3)
        )
        return cls(likely, worst, best)


class Remedy(Struct, frozen=True):
    """What fixing one finding changes. One program switches all but `estimate`, which needs a program of its own."""

    syncs: Ints = field(default_factory=lambda: NONE)  # These stop blocking
    drops_copy: bool = False  # Their copies and operators go too; otherwise the copies become pinned
    calls: Ints = field(default_factory=lambda: NONE)  # API calls that go
    launches: Ints = field(default_factory=lambda: NONE)  # Calls that go with their operators and their GPU work
    host: Spans | None = None  # Time of the step's threads that goes
    skipped: Spans | None = None  # Code that no longer runs: its host time goes, and so does the work that it launches
    off_stream: Ints = field(default_factory=lambda: NONE)  # Rows of the work that move to a stream of their own
    deep_queue: bool = False
    loader_ns: float | None = None  # The least time in which the loader delivers a step's batches once it is fixed
    estimate: Estimate | None = None

    @property
    def switches_costs(self) -> bool:
        return (
            self.host is not None
            or self.skipped is not None
            or any(map(len, (self.syncs, self.calls, self.launches, self.off_stream)))
        )


class Costs(Struct, frozen=True):
    gap: Floats  # By host row
    call: Floats
    duration: Floats  # By device row
    after_launch: Floats
    after_previous: Floats


def current_costs(script: Script, overhead_scale: float | None, edit: Edit) -> Costs:
    """A scale of None leaves the profiler's time in."""
    host, device, overhead = script.host, script.device, script.overhead
    gap, call = (host.begin - host.free_since).astype(float), script.call_ns.astype(float)
    after_launch = device.after_launch.astype(float)
    if overhead_scale is not None:
        after_launch -= device.backlog
        gap, call = gap - overhead.stall_gap, np.maximum(call - overhead.stall_call, 0)
        gap -= np.minimum(overhead_scale * overhead.gap, _MOST_OVERHEAD * gap)
        call -= np.minimum(overhead_scale * overhead.call, _MOST_OVERHEAD * call)
    for spans, factor in edit.host:
        in_gap, in_call = _shares(script, spans)
        gap, call = gap * (1 + (factor - 1) * in_gap), call * (1 + (factor - 1) * in_call)
    duration = device.duration.astype(float)
    for rows, factor in edit.work:
        chosen = np.zeros(len(script.graph.work), dtype=bool)
        chosen[rows] = True
        duration[chosen[device.work]] *= factor
    if edit.collectives:
        collectives, done = script.collectives, host.kind == Row.DONE
        factors, numbers = np.append(edit.collective_factors(len(collectives)), 1), np.arange(len(collectives))
        duration *= factors[look_up(collectives.work, numbers, device.work)]
        gap[done] *= factors[look_up(collectives.event, numbers, host.event[done])]
    after_previous = device.after_previous.astype(float)
    for rows in edit.graphed:
        inside = np.isin(device.work, rows, kind="table")
        after_previous[inside] = np.minimum(after_previous[inside], _GAP_IN_GRAPH_NS)
    return Costs(gap, call, duration, after_launch, after_previous)


def _shares(script: Script, spans: Spans) -> tuple[Floats, Floats]:
    """How much of each row's gap and call lies in the spans."""
    host = script.host
    counts = script.does_the_step
    in_gap = spans.within(host.free_since, host.begin) / np.maximum(host.begin - host.free_since, 1)
    in_call = spans.within(host.begin, host.finish) / np.maximum(host.finish - host.begin, 1)
    return in_gap * counts, in_call * counts * (host.kind != Row.RETURN)


def fixed_costs(script: Script, now: Costs, remedies: Sequence[Remedy]) -> tuple[Costs, Ints]:
    """The costs with every remedy applied, and the one remedy that each host row answers to."""
    graph, host, device = script.graph, script.host, script.device
    fix = np.full(len(host), -1)
    if not any(remedy.switches_costs for remedy in remedies):
        return now, fix
    gap, call = now.gap.copy(), now.call.copy()
    for number, remedy in enumerate(remedies):
        if remedy.host is not None:
            in_gap, in_call = _shares(script, remedy.host)
            new_gap, new_call = now.gap * (1 - in_gap), now.call * (1 - in_call)
            better = (new_gap + new_call < gap + call) & (host.sync < 0)
            gap[better], call[better], fix[better] = new_gap[better], new_call[better], number

    def claim(rows: Ints, owner: Ints) -> Ints:
        rows, owner = rows[rows >= 0], owner[rows >= 0]
        fix[rows], gap[rows], call[rows] = owner, now.gap[rows], now.call[rows]
        return rows

    calls, owner = _gather([remedy.calls for remedy in remedies])
    call[claim(host.of_calls(calls), owner)] = 0
    launches, owner = _gather([remedy.launches for remedy in remedies])
    unlaunched = claim(host.of_calls(launches), owner)
    gap[unlaunched], call[unlaunched] = np.maximum(gap[unlaunched] - _SMALL_OPERATOR_NS, 0), 0
    moved, owner = _gather([remedy.off_stream for remedy in remedies])
    moved = device.rows_of(moved)
    claim(pick(device.host_row, moved), owner)

    syncs, owner = _gather([remedy.syncs for remedy in remedies])
    issue = host.issues(syncs)
    syncs, owner, issue = syncs[issue >= 0], owner[issue >= 0], issue[issue >= 0]
    claim(issue, owner)
    call[claim(issue + 1, owner)] = script.unexplained_ns[issue + 1]
    drops = np.array([remedy.drops_copy for remedy in remedies], dtype=bool)[owner]
    call[issue[drops]] = 0
    recorded_gap = np.maximum(host.begin - host.free_since, 1)[issue[drops]]
    gap[issue[drops]] *= 1 - np.minimum(_operator_time_around(graph, syncs[drops]) / recorded_gap, 1)

    for number, remedy in enumerate(remedies):
        if remedy.skipped is not None:
            in_gap, in_call = _shares(script, remedy.skipped)
            own_rows = np.flatnonzero((in_gap + in_call > 0) & ((fix == number) | ((fix < 0) & (host.sync < 0))))
            gap[own_rows] = np.minimum(gap, now.gap * (1 - in_gap))[own_rows]
            call[own_rows] = np.minimum(call, now.call * (1 - in_call))[own_rows]
            fix[own_rows] = number
            unlaunched = np.append(unlaunched, own_rows[in_call[own_rows] > 0.5])

    duration, after_launch, after_previous = now.duration.copy(), now.after_launch.copy(), now.after_previous.copy()
    own = device.rows_of(graph.syncs.own_work[syncs])
    gone, own = np.concatenate([own[drops & (own >= 0)], moved[moved >= 0]]), own[own >= 0]
    gone = np.append(gone, np.flatnonzero(np.isin(device.host_row, unlaunched)))
    duration[own] = np.minimum(duration[own], pinned_ns(graph, device.work[own]))
    after_launch[own] = np.minimum(after_launch[own], device.usual_latency)
    after_previous[own] = np.minimum(after_previous[own], 2_000)
    duration[gone], after_previous[gone] = 0, np.minimum(after_previous[gone], 0)
    return Costs(gap, call, duration, after_launch, after_previous), fix


def _gather(members: list[Ints]) -> tuple[Ints, Ints]:
    """All members in one array, and the list that each came from."""
    return np.concatenate([NONE, *members]), np.repeat(np.arange(len(members)), [len(each) for each in members])


def _operator_time_around(graph: Graph, syncs: Ints) -> Ints:
    """The rest of an operator that does nothing but this copy, such as `aten::item`."""
    trace, call, work = graph.trace, graph.syncs.call[syncs], graph.work
    op, thread = graph.nesting.outer_op[call], graph.syncs.thread[syncs]
    first, last = work.by_thread.first_from(thread, trace.start[op]), work.by_thread.last_until(thread, trace.end[op])
    around = trace.end[op] - trace.start[op] - (graph.syncs.end[syncs] - graph.syncs.start[syncs])
    return np.where((op >= 0) & (first == last), around, 0)


def pinned_ns(graph: Graph, rows: Ints) -> Floats:
    """How long these copies would take from pinned memory."""
    trace, work = graph.trace, graph.work
    nbytes = trace.nbytes[work.event[rows]]
    pageable = (trace.host_memory[work.event[rows]] == HostMemory.PAGEABLE) & (nbytes > 0)
    time: Floats = np.minimum(
        work.end[rows] - work.start[rows], np.where(pageable, nbytes / _pinned_rate(graph) + 1_000, np.inf)
    )
    return time


def _pinned_rate(graph: Graph) -> float:
    """GB/s, which is bytes per nanosecond."""
    trace = graph.trace
    copies = trace.with_role(Role.TO_DEVICE, Role.TO_HOST)
    copies = copies[(trace.host_memory[copies] == HostMemory.PINNED) & (trace.nbytes[copies] >= 1 << 20)]
    if time := int((trace.end[copies] - trace.start[copies]).sum()):
        return float(trace.nbytes[copies].sum() / time)
    names = " ".join(trace.device_names.values())
    return next((rate for pattern, rate in _PINNED_RATES if re.search(pattern, names)), _OLDEST_PINNED_RATE)
