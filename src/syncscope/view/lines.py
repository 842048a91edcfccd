"""Sorts a trace's events into the timeline's groups and lines."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from dataclasses import dataclass, field

import numpy as np

from syncscope.analysis.study import Study
from syncscope.diagnosis.rule import finding_of_syncs
from syncscope.graph import Graph
from syncscope.graph.arrays import distinct, groups, pick
from syncscope.replay.idle import CAUSES
from syncscope.trace import Ints, Kind, Mask, Role, Trace
from syncscope.view.detail import Slices
from syncscope.view.host_work import long_host_gaps, unseen_host_work

# For each kind of host event: its style, its label, and how many of its levels show at first.
_HOST_LINES = {
    Kind.FRAME: ("frame", "Python", 0),
    Kind.ANNOTATION: ("label", "Labels", 2),
    Kind.OP: ("operator", "Operators", 1),
    Kind.API: ("call", "GPU calls", 1),
}
_IDLE_NAMES = {
    "sync": "after a sync",
    "launch-queue": "after a full launch queue",
    "input": "waiting for data",
    "host-work": "waiting for host work",
    "launch-latency": "between launches",
    "communication": "waiting for communication",
    "requests": "no request to serve",
    "unknown": "cause unknown",
}
_FIRST_THREADS = 3
_FIRST_STREAMS = 4
_MOST_PREDICTED_LAYERS = 200  # With more findings, a prediction's waits share one layer
_GPU_STYLES = ("kernel", "copy", "collective")


@dataclass(frozen=True)
class Times:
    """When each of the trace's events happens, as recorded or as predicted; `shown` picks those to draw."""

    start: Ints
    end: Ints
    shown: Mask


@dataclass
class Line:
    label: str
    layers: list[Slices]
    detail: bool = False  # Hidden until the reader asks for all rows


@dataclass
class Group:
    label: str
    lines: list[Line] = field(default_factory=list)
    on_gpu: bool = False
    detail: bool = False


def recorded_times(graph: Graph) -> Times:
    trace, work = graph.trace, graph.work
    start, end = trace.start.copy(), trace.end.copy()
    start[work.event], end[work.event] = work.start, work.end  # On the host's clock
    return Times(start, end, (trace.lane >= 0) & (trace.role != Role.SITE_MARK))


def lane_label(graph: Graph, lane: int) -> str:
    found = graph.trace.lanes[lane]
    if found.device is not None:
        return f"GPU {found.device}, stream {found.stream}"
    return "Host, main thread" if lane == graph.threads.main else f"Host, {found.label}"


def gpu_style(trace: Trace, events: Ints) -> Ints:
    """Indexes into the styles of GPU work."""
    return np.where(trace.role[events] == Role.COLLECTIVE, 2, trace.kind[events] != Kind.KERNEL)


def style_of(trace: Trace, event: int) -> str:
    kind = Kind(trace.kind[event])
    return _HOST_LINES[kind][0] if kind in _HOST_LINES else _GPU_STYLES[gpu_style(trace, np.array([event]))[0]]


class Arranger:
    """Names beyond the trace's own, such as "Step 3", are appended to `names`."""

    def __init__(self, study: Study) -> None:
        self._study, self._graph, self._trace = study, study.graph, study.trace
        self.names = list(self._trace.names)
        self._level = _levels(study.graph)
        self._finding_of_sync, self._ids = finding_of_syncs(study.graph, study.diagnoses)
        self._lanes, self._minor = self._rank_lanes()

    def arrange(self, times: Times, fixed: Collection[str] | None = None) -> list[Group]:
        """With `fixed`, the times are a prediction: it gets the main rows only, and no causes of idle time."""
        marks = self._marks(times, fixed)
        events = np.flatnonzero(times.shown & (self._trace.role != Role.STEP))
        by_lane = {lane: events[rows] for lane, rows in groups(self._trace.lane[events])}
        arranged = [Group("", list(self._steps(times)))]
        devices: dict[int, Group] = {}
        for lane in filter(by_lane.__contains__, self._lanes):
            device, minor = self._trace.lanes[lane].device, lane in self._minor
            if device is None:
                lines = [*self._host_lines(by_lane[lane], times), *marks[lane]]
                arranged.append(Group(lane_label(self._graph, lane), lines, detail=minor))
            else:
                title = ", ".join(filter(None, [f"GPU {device}", self._trace.device_names.get(device)]))
                group = devices.setdefault(device, Group(title, on_gpu=True))
                group.lines += [self._stream_line(lane, by_lane[lane], times), *marks[lane]]
        arranged += devices.values()
        if fixed is None:
            return [*arranged, Group("", list(self._idle()))]
        return [
            Group(group.label, [line for line in group.lines if not line.detail], group.on_gpu)
            for group in arranged
            if not group.detail
        ]

    def _rank_lanes(self) -> tuple[list[int], set[int]]:
        """The lanes in order, and those that are hidden at first."""
        trace, threads = self._trace, self._graph.threads
        active = (trace.lane >= 0) & (trace.kind != Kind.FRAME)
        count = np.bincount(trace.lane[active], minlength=len(trace.lanes))
        time = np.bincount(trace.lane[active], (trace.end - trace.start)[active], len(trace.lanes))
        by_device: dict[int | None, list[int]] = defaultdict(list)
        for lane, each in enumerate(trace.lanes):
            by_device[each.device].append(lane)
        hosts = sorted(by_device.pop(None, []), key=lambda lane: (lane != threads.main, -count[lane]))
        order, minor = list(hosts), {lane for lane in hosts[1:] if not count[lane]} | set(hosts[_FIRST_THREADS:])
        for _, streams in sorted(by_device.items()):
            streams.sort(key=lambda lane: -time[lane])
            order += streams
            minor.update(streams[_FIRST_STREAMS:])
        for diagnosis in self._study.diagnoses.values():
            minor.difference_update(trace.lane[diagnosis.events[:1]].tolist())
        return order, minor

    def _slices(self, style: str, events: Ints, times: Times, finding: str | None = None) -> Slices:
        events = events[np.argsort(times.start[events], kind="stable")]
        return Slices(style, times.start[events], times.end[events], self._trace.name[events], finding)

    def _named(self, *names: str) -> Ints:
        self.names += names
        return np.arange(len(self.names) - len(names), len(self.names))

    def _steps(self, times: Times) -> Iterator[Line]:
        trace, steps = self._trace, self._graph.steps
        main = np.flatnonzero(times.shown & trace.on_host & (trace.lane == self._graph.threads.main))
        if steps.source == "none" or not len(main):
            return
        # A boundary moves with the events around it.
        recorded = np.concatenate([trace.start[main], trace.end[main]])
        order = np.argsort(recorded, kind="stable")
        shift = np.concatenate([times.start[main], times.end[main]]) - recorded
        bounds = np.clip(steps.bounds, recorded.min(), recorded.max())
        bounds = np.maximum.accumulate(bounds + np.interp(bounds, recorded[order], shift[order]).astype(np.int64))
        shown = np.flatnonzero(np.bincount(steps.at(trace.start[main]) + 1, minlength=len(steps) + 1)[1:])
        if len(shown):
            names = self._named(*(f"Step {self._study.report.first_step + step:,}" for step in shown))
            yield Line("Steps", [Slices("step", bounds[shown], bounds[shown + 1], names)])

    def _host_lines(self, events: Ints, times: Times) -> Iterator[Line]:
        for kind, (style, label, first_levels) in _HOST_LINES.items():
            alike = events[self._trace.kind[events] == kind]
            for number, (_, rows) in enumerate(groups(self._level[alike])):
                yield Line("" if number else label, [self._slices(style, alike[rows], times)], number >= first_levels)

    def _stream_line(self, lane: int, events: Ints, times: Times) -> Line:
        by_style = groups(gpu_style(self._trace, events))
        layers = [self._slices(_GPU_STYLES[style], events[rows], times) for style, rows in by_style]
        return Line(f"Stream {self._trace.lanes[lane].stream}", layers, lane in self._minor)

    def _marks(self, times: Times, fixed: Collection[str] | None) -> dict[int, list[Line]]:
        """For each lane, a line of the waits on it and a line of the other findings."""
        trace, syncs, is_recorded = self._trace, self._graph.syncs, fixed is None
        fixed = set(fixed or ())
        layers: dict[tuple[int, str], list[Slices]] = defaultdict(list)
        rows = np.flatnonzero(syncs.counted & times.shown[syncs.call] & times.shown[syncs.last_call])
        rows = rows[~np.array([key in fixed for key in self._ids])[self._finding_of_sync[rows]]]
        owner = self._finding_of_sync[rows]
        if not is_recorded and len(self._ids) > _MOST_PREDICTED_LAYERS:
            owner = np.full(len(rows), -1)
        for number, members in groups(owner):
            for lane, on_lane in groups(syncs.thread[rows[members]]):
                call, last = (calls[rows[members[on_lane]]] for calls in (syncs.call, syncs.last_call))
                name = trace.name[np.where((outer := self._graph.nesting.outer_op[call]) >= 0, outer, last)]
                waits = Slices("wait", times.start[call], times.end[last], name, self._ids[number])
                layers[lane, "Blocked"].append(waits)
        unseen = unseen_host_work(self._study) if is_recorded else None
        for finding, diagnosis in self._study.diagnoses.items():
            if finding == unseen:
                gaps = long_host_gaps(self._study)
                marks = Slices("mark", gaps.start, gaps.end, self._named("Host work").repeat(len(gaps)), finding)
                layers[self._graph.threads.main, "Finding"].append(marks)
            elif not len(diagnosis.syncs) and finding not in fixed:
                events = distinct(diagnosis.events[times.shown[diagnosis.events]])
                label, style = ("Blocked", "wait") if diagnosis.rule.category == "launch-queue" else ("Finding", "mark")
                for lane, on_lane in groups(trace.lane[events]):
                    layers[lane, label].append(self._slices(style, events[on_lane], times, finding))
        lines: dict[int, list[Line]] = defaultdict(list)
        for (lane, label), members_of_line in layers.items():
            lines[lane].append(Line(label, members_of_line))
        return lines

    def _idle(self) -> Iterator[Line]:
        idle = self._study.idle
        finding = pick(self._finding_of_sync, idle.sync)
        names = self._named(*(_IDLE_NAMES[cause] for cause in CAUSES))
        layers = [
            Slices(
                f"idle-{CAUSES[key % len(CAUSES)]}",
                idle.start[rows],
                idle.end[rows],
                names[idle.cause[rows]],
                self._ids[key // len(CAUSES)],
            )
            for key, rows in groups(finding * len(CAUSES) + idle.cause)
        ]
        if layers:
            yield Line("GPU idle", layers)


def _levels(graph: Graph) -> Ints:
    """How many events of its own kind enclose each host event."""
    trace, nesting = graph.trace, graph.nesting
    above = np.full(len(trace), -1)
    for kind in (Kind.FRAME, Kind.ANNOTATION, Kind.OP):
        alike = (trace.kind == kind) & (trace.role != Role.STEP)
        above[alike] = nesting.nearest_to(nesting.parent[alike], alike)
    level = np.zeros(len(trace), dtype=np.int32)
    inner, outer = np.arange(len(trace)), above
    while len(inner := inner[outer >= 0]):
        level[inner] += 1
        outer = above[outer[outer >= 0]]
    return level
