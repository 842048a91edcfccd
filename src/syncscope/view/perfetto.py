"""A trace in Chrome's format, with the findings, the idle time and the critical path on tracks of their own."""

from collections.abc import Iterable, Iterator
from contextlib import nullcontext, suppress
from functools import cached_property
from gzip import GzipFile
from itertools import chain, groupby, islice
from pathlib import Path

import msgspec
import numpy as np

from syncscope.analysis.study import Study
from syncscope.diagnosis.rule import finding_of_syncs
from syncscope.errors import SyncscopeError
from syncscope.findings.report import frame_of, ranked
from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, groups, pick
from syncscope.replay.idle import CAUSES
from syncscope.support.atomic_write import replacing
from syncscope.trace import Ints, Kind
from syncscope.view.lines import Times, lane_label, recorded_times
from syncscope.view.packing import Json

_MARKS, _HOST, _FIRST_GPU = 1, 2, 3  # Process ids
_CRITICAL_STEPS = 200
_Mark = tuple[int, int, str, Json]  # Start, end, name and notes


def write_perfetto(study: Study, path: Path) -> None:
    """Compressed if the name ends in .gz."""
    times = recorded_times(study.graph)
    tracks = _Tracks(study, times)
    events = chain(tracks.findings(), tracks.idle(), tracks.critical_path(), tracks.recorded(), tracks.launches())
    with replacing(path) as plain, GzipFile("", "wb", 3, plain) if path.suffix == ".gz" else nullcontext(plain) as file:
        opening = b'{"displayTimeUnit":"ms","traceEvents":[\n'
        while batch := list(islice(events, 10_000)):
            file.write(opening + msgspec.json.encode(batch)[1:-1])
            opening = b",\n"
        file.write(b"\n]}\n")


class _Tracks:
    def __init__(self, study: Study, times: Times) -> None:
        self._study, self._trace, self._times = study, study.trace, times
        self._zero = min(0, int(times.start.min()))  # Perfetto drops events at negative times.
        self._thread, self._extra_rows = _threads_without_overlap(study.graph)
        self._threads = len(self._trace.lanes) + len(self._extra_rows)
        devices = sorted({lane.device for lane in self._trace.lanes if lane.device is not None})
        self._pids = {None: _HOST} | {device: _FIRST_GPU + number for number, device in enumerate(devices)}

    def findings(self) -> Iterator[Json]:
        yield _naming("process", _MARKS, 0, "syncscope")
        syncs = self._study.graph.syncs
        for finding in ranked(self._study.report.findings):
            diagnosis = self._study.diagnosis(finding.id)
            if len(diagnosis.syncs):
                start, end = syncs.start[diagnosis.syncs], syncs.end[diagnosis.syncs]
            else:
                start, end = self._times.start[diagnosis.events], self._times.end[diagnosis.events]
            frame = frame_of(finding)
            notes = {field: getattr(finding, field) for field in ("id", "rule", "cause", "fix", "predicted_speedup")}
            notes["place"] = f"{frame.file}:{frame.line} in {frame.function}" if frame else finding.op
            marks = [
                (first, last, finding.title, notes) for first, last in zip(start.tolist(), end.tolist(), strict=True)
            ]
            yield from self._track(f"Finding: {finding.title}", "finding", sorted(marks, key=lambda mark: mark[0]))

    def idle(self) -> Iterator[Json]:
        idle = self._study.idle
        owner, ids = finding_of_syncs(self._study.graph, self._study.diagnoses)
        columns = (column.tolist() for column in (idle.start, idle.end, idle.cause, pick(owner, idle.sync)))
        gaps = zip(*columns, strict=True)
        marks = ((start, end, CAUSES[cause], {"finding": ids[number]}) for start, end, cause, number in gaps)
        return self._track("GPU idle, by cause", "idle", marks)

    def critical_path(self) -> Iterator[Json]:
        return self._track("Critical path", "critical_path", self._critical_marks())

    def _critical_marks(self) -> Iterator[_Mark]:
        for step in range(min(len(self._study.graph.steps), _CRITICAL_STEPS)):
            with suppress(SyncscopeError):  # A trace that cannot be replayed has no critical path.
                for (on_gpu, event), alike in groupby(self._study.critical_path(step), lambda s: (s.on_gpu, s.event)):
                    parts = list(alike)
                    name = self._trace.name_of(event) if event >= 0 else "end of the step"
                    notes = {"step": self._study.report.first_step + step, "waits_for": parts[-1].link.name.lower()}
                    yield parts[0].start, parts[-1].end, f"{'GPU' if on_gpu else 'Host'}: {name}", notes

    def recorded(self) -> Iterator[Json]:
        trace = self._trace
        for device, pid in self._pids.items():
            yield _naming("process", pid, 0, "Host" if device is None else f"GPU {device}")
        for number, lane in enumerate(trace.lanes):
            yield _naming("thread", self._pids[lane.device], number + 1, lane_label(self._study.graph, number))
        for number, stream in enumerate(self._extra_rows, start=len(trace.lanes) + 1):
            label = f"{lane_label(self._study.graph, stream)}, overlapping"
            yield _naming("thread", self._pids[trace.lanes[stream].device], number, label)
        events = np.flatnonzero(self._times.shown)
        kinds = [kind.name.lower() for kind in Kind]
        for chunk in _chunks(events):
            columns = (trace.name, trace.kind, trace.nbytes, self._times.start, self._nested_ends)
            for place, name, kind, nbytes, start, end in zip(
                self._places(chunk), *(column[chunk].tolist() for column in columns), strict=True
            ):
                span = self._span(trace.names[name], kinds[kind], start, end) | place
                yield span | {"args": {"bytes": nbytes}} if nbytes >= 0 else span

    def launches(self) -> Iterator[Json]:
        """An arrow from each call to its work."""
        work = self._study.graph.work
        for phase, events in (("s", work.call[work.linked]), ("f", work.event[work.linked])):
            arrow = {"ph": phase, "name": "launch", "cat": "launch", "bp": "e"}
            ends = chain.from_iterable(
                zip(self._places(chunk), self._times.start[chunk].tolist(), strict=True) for chunk in _chunks(events)
            )
            for number, (place, start) in enumerate(ends, start=1):
                yield {**arrow, "id": number, "ts": self._us(start), **place}

    @cached_property
    def _nested_ends(self) -> Ints:
        """Perfetto drops slices that overlap without nesting, as a label and the `__enter__` that opens it do."""
        nesting, start, end = self._study.graph.nesting, self._times.start, self._ends_before_siblings()
        for _, events in groups(nesting.depths()):
            inner = events[nesting.parent[events] >= 0]
            end[inner] = np.maximum(np.minimum(end[inner], end[nesting.parent[inner]]), start[inner])
        return end

    def _ends_before_siblings(self) -> Ints:
        host = np.flatnonzero(self._times.shown & self._trace.on_host).astype(np.int32)
        earlier, later = self._study.graph.nesting.neighbours(host)
        end = self._times.end.copy()
        end[earlier] = np.minimum(end[earlier], self._times.start[later])
        return end

    def _places(self, events: Ints) -> Iterator[Json]:
        lanes, pairs = (
            self._trace.lanes,
            zip(self._trace.lane[events].tolist(), self._thread[events].tolist(), strict=True),
        )
        return ({"pid": self._pids[lanes[lane].device], "tid": thread + 1} for lane, thread in pairs)

    def _track(self, title: str, category: str, marks: Iterable[_Mark]) -> Iterator[Json]:
        """Marks come in time order. Where they overlap, the later one gives way."""
        self._threads += 1
        place = {"pid": _MARKS, "tid": self._threads}
        reached = self._zero
        for number, (start, end, name, notes) in enumerate(marks):
            if not number:
                yield _naming("thread", _MARKS, place["tid"], title)
            if end >= reached:
                yield self._span(name, category, max(start, reached), end) | place | {"args": notes}
                reached = end

    def _span(self, name: str, category: str, start: int, end: int) -> Json:
        return {"ph": "X", "name": name, "cat": category, "ts": self._us(start), "dur": (end - start) / 1000}

    def _us(self, ns: int) -> float:
        return (ns - self._zero) / 1000


def _threads_without_overlap(graph: Graph) -> tuple[Ints, list[int]]:
    """Each event's thread, and the stream of each thread beyond the lanes.

    A kernel can start before the one ahead of it ends, and Perfetto drops it unless it has a row to itself.
    """
    work, thread = graph.work, graph.trace.lane.copy()
    extra: list[int] = []
    for stream, rows in groups(work.stream):
        if not (work.start[rows[1:]] < work.end[rows[:-1]]).any():
            continue
        free_at = {stream: -NEVER}
        for event, start, end in zip(
            *(column[rows].tolist() for column in (work.event, work.start, work.end)), strict=True
        ):
            row = next((row for row, time in free_at.items() if time <= start), None)
            if row is None:
                row = len(graph.trace.lanes) + len(extra)
                extra.append(stream)
            thread[event], free_at[row] = row, end
    return thread, extra


def _chunks(events: Ints) -> list[Ints]:
    return np.array_split(events, len(events) // 10_000 + 1)


def _naming(what: str, pid: int, tid: int, name: str) -> Json:
    return {"ph": "M", "name": f"{what}_name", "pid": pid, "tid": tid, "args": {"name": name}}
