"""A trace while a dialect works on it, and the last step that all dialects share."""

import re
from collections.abc import Callable
from typing import Any

import numpy as np
from msgspec import Struct, field
from numpy.typing import NDArray

from syncscope.findings.units import counted
from syncscope.read.building.duplicates import repeated_rows
from syncscope.read.building.spans import mend_times
from syncscope.read.decoding.batch import COLUMNS, Detail, Label, Track
from syncscope.read.decoding.shapes import operator_inputs
from syncscope.read.decoding.table import Table
from syncscope.read.limits import Unreadable
from syncscope.trace import Anomaly, Ints, Kind, Lane, Mask, MemorySamples, Role, SourceFrame, SyncRecords, Trace

DROPPED = 255  # In place of a Kind


class TraceBuilder(Struct):
    """Columns beside those of `table`, row for row. Rows whose kind ends up as DROPPED are left out."""

    table: Table
    kind: NDArray[np.uint8]
    role: NDArray[np.uint8]
    lane: NDArray[np.int32]
    host_memory: NDArray[np.uint8]
    anomalies: list[Anomaly]
    names: list[str]  # By label
    untimed: Ints  # The correlation ids of the calls and work that were dropped for their times
    lanes: dict[object, tuple[int, Lane]] = field(default_factory=dict)
    sync_records: SyncRecords = field(default_factory=lambda: SyncRecords(*[np.zeros(0, np.int64)] * 5))
    peer_devices: dict[int, tuple[int, int]] = field(default_factory=dict)  # By row

    @classmethod
    def of(cls, table: Table, kind_of: Callable[[Label], int]) -> "TraceBuilder":
        """Drop from the table the rows that are of no use or have no usable time, and start on the rest."""
        kind = table.by_label(kind_of, np.uint8)
        table.keep(kind != DROPPED)
        kind = kind[kind != DROPPED]
        is_usable, anomalies = mend_times(table, may_stay_open=kind == Kind.FRAME, is_serial=kind >= Kind.API)
        if len(table) and not is_usable.any():
            raise Unreadable("none of its events has a usable time")
        untimed = table.correlation[~is_usable & (kind >= Kind.API) & (kind <= Kind.MEMSET)]
        if len(repeats := repeated_rows(table, kind, is_usable)):
            is_usable[repeats] = False
            message = f"Dropped {counted(len(repeats), 'event')} that the file holds more than once."
            anomalies.append(Anomaly("duplicate-events", message))
        table.keep(is_usable)
        role, host_memory = np.zeros((2, len(table)), np.uint8)
        lane = np.full(len(table), -1, np.int32)
        names = [label.name for label in table.labels]
        return cls(table, kind[is_usable], role, lane, host_memory, anomalies, names, untimed[untimed >= 0])

    @property
    def on_host(self) -> Mask:
        return self.kind <= Kind.API

    @property
    def on_gpu(self) -> Mask:
        return (self.kind >= Kind.KERNEL) & (self.kind <= Kind.MEMSET)

    def end(self, rows: Ints | Mask) -> NDArray[np.int64]:
        return self.table.start[rows] + self.table.duration[rows]

    def thread_lane(self, track: Track) -> int:
        if track not in self.lanes:
            # Kineto's names repeat the id, and XLA's end in one that means nothing to a reader.
            name, tid = re.sub(r"/-?\d+$", "", self.table.thread_names.get(track, "")), track[1]
            label = name if name.startswith(f"thread {tid}") else f"thread {tid} ({name})" if name else f"thread {tid}"
            self.lanes[track] = len(self.lanes), Lane(label, thread=tid if isinstance(tid, int) else None)
        return self.lanes[track][0]

    def stream_lane(self, device: int, stream: int) -> int:
        key = "stream", device, stream
        if key not in self.lanes:
            self.lanes[key] = len(self.lanes), Lane(f"GPU {device} stream {stream}", device, stream)
        return self.lanes[key][0]

    def place_on_threads(self) -> None:
        table, on_host = self.table, self.on_host
        lane_of = np.full(len(table.labels), -1, np.int32)
        for index in np.flatnonzero(np.bincount(table.label[on_host], minlength=1)).tolist():
            lane_of[index] = self.thread_lane(table.labels[index].track)
        self.lane[on_host] = lane_of[table.label[on_host]]

    def by_label_and_detail(self, rows: Ints, value_of: Callable[..., object]) -> NDArray[np.int64]:
        """`value_of(label, detail)` for these rows, called once for each distinct pair."""
        table, width = self.table, len(self.table.details)
        pairs, index = np.unique(table.label[rows].astype(np.int64) * width + table.detail[rows], return_inverse=True)
        values = [value_of(table.labels[pair // width], table.details[pair % width]) for pair in pairs.tolist()]
        return np.array(values, np.int64)[index]

    def lane_at(self, index: int) -> Lane:
        return next(lane for number, lane in self.lanes.values() if number == index)

    def rows_named(self, pattern: str) -> Ints:
        """The host spans, other than API calls, whose name as written starts with a match."""
        matches = re.compile(pattern).match
        return np.flatnonzero(self.table.by_label(lambda label: bool(matches(label.name))) & (self.kind <= Kind.OP))

    def outermost(self, rows: Ints) -> Ints:
        """Those of these host spans that start inside no other of them, by lane and then by time."""
        table = self.table
        rows = rows[np.lexsort((self.kind[rows], -table.duration[rows], table.start[rows], self.lane[rows]))]
        kept, open_lane, open_until = [], -1, 0
        columns = (column.tolist() for column in (rows, self.lane[rows], table.start[rows], self.end(rows)))
        for row, lane, start, end in zip(*columns, strict=True):
            if lane != open_lane or start >= open_until:
                kept.append(row)
                open_lane, open_until = lane, end
        return np.array(kept, np.intp)

    def enclosing(self, rows: Ints, holders: Ints) -> Ints:
        """For each row, the index in `holders` of the span around it, or -1. `holders` comes from `outermost`."""
        if not len(holders):
            return np.full(len(rows), -1)
        starts = np.unique(self.table.start[holders])

        def place(spans: Ints) -> Ints:
            moment = np.searchsorted(starts, self.table.start[spans], "right")
            return self.lane[spans].astype(np.int64) * (len(starts) + 1) + moment

        found = np.searchsorted(place(holders), place(rows), "right") - 1
        is_inside = (self.lane[holders[found]] == self.lane[rows]) & (self.end(rows) <= self.end(holders[found]))
        return np.where(is_inside, found, -1)

    def add(
        self, names: list[str], kind: Kind, role: Role, lane: Ints, start: Ints, end: Ints, correlation: Ints | int = -1
    ) -> None:
        """Append spans that the file implies but does not hold. Of equal ones, the earlier is the outer."""
        table = self.table
        new = {name: len(self.names) + index for index, name in enumerate(dict.fromkeys(names))}
        table.labels += [Label("X", "", name, 0, 0) for name in new]
        self.names += new
        values = {"label": [new[name] for name in names], "detail": 0, "serial": np.arange(len(names))}
        values |= {"start": start, "duration": end - start, "correlation": correlation}
        own = {"kind": kind, "role": role, "lane": lane, "host_memory": 0}
        for owner, columns in [(table, dict.fromkeys(COLUMNS, -1) | values), (self, own)]:
            for column, value in columns.items():
                old = getattr(owner, column)
                setattr(owner, column, np.append(old, np.full(len(start), value, old.dtype)))

    def finish(self, frame_of: Callable[[str], SourceFrame | None], base_ns: int = 0, **facts: Any) -> Trace:
        """The trace, in an order that owes nothing to the file's. This empties the table, to spare memory."""
        table = self.table
        kept = np.flatnonzero(self.kind != DROPPED)
        if not len(kept):
            raise Unreadable("the trace holds no operators, calls or kernels; was the profiler active?")
        used = np.flatnonzero(np.bincount(table.label[kept])).tolist()
        names = sorted({self.names[label] for label in used})
        name_index = {name: index for index, name in enumerate(names)}
        name = np.array([name_index.get(name, -1) for name in self.names], np.int32)[table.label]
        lanes, lane_index = self._ordered_lanes(kept)
        lane = lane_index[self.lane]
        order = self._order(kept, name, lane)

        def take(column: str) -> Any:
            ordered = getattr(table, column)[order]
            setattr(table, column, np.zeros(0, COLUMNS[column]))
            return ordered

        kind, name, detail = self.kind[order], name[order], take("detail")
        start, end = take("start"), take("duration")
        is_rounded = not any((times[:size] % 1000).any() for size in (100, None) for times in (start, end))
        first = int(start[0])
        start -= first
        end += start

        def by_event(value_of: Callable[[Detail], object]) -> dict[int, Any]:
            values = list(map(value_of, table.details))
            is_given = np.array([value is not None for value in values])
            events = np.flatnonzero(is_given[detail]).tolist() if is_given.any() else []
            return {event: values[detail[event]] for event in events}

        samples = np.concatenate([np.zeros((0, 4), np.int64), *table.memory.values()])
        peers = np.flatnonzero(np.isin(order, list(self.peer_devices))) if self.peer_devices else np.zeros(0, int)
        frame_names = np.flatnonzero(np.bincount(name[kind == Kind.FRAME], minlength=1)).tolist()
        records = self.sync_records
        # ROCm can number its GPUs after the CPUs, and still list them from 0.
        if len(models := set(facts.get("device_names", {}).values())) == 1:
            facts["device_names"] |= {lane.device: min(models) for lane in lanes if lane.device is not None}
        return Trace(
            kind=kind,
            role=self.role[order],
            name=name,
            lane=lane[order],
            start=start,
            end=end,
            correlation=take("correlation").clip(min=-1),
            sequence=take("sequence").clip(min=-1),
            nbytes=take("amount").clip(min=-1),
            host_memory=self.host_memory[order],
            names=tuple(names),
            lanes=lanes,
            frames={index: frame for index in frame_names if (frame := frame_of(names[index]))},
            sync_records=SyncRecords(
                records.correlation,
                records.device,
                lane_index[records.lane],
                records.record_correlation,
                lane_index[records.record_lane],
            ),
            origin_ns=base_ns + first,
            resolution_ns=1000 if is_rounded else 1,
            peak_memory=_peaks(samples),
            memory=_samples_between(samples, first, first + int(end.max())),
            peer_devices={event: self.peer_devices[int(order[event])] for event in peers.tolist()},
            collectives=by_event(lambda each: each.collective),
            operator_inputs=by_event(lambda each: operator_inputs(*each.inputs) if each.inputs else None),
            anomalies=tuple(self.anomalies),
            **facts,
        )

    def _ordered_lanes(self, kept: Ints) -> tuple[tuple[Lane, ...], NDArray[np.int32]]:
        """Threads and then streams, each by id, and the new index for each old one. Index -1 stays -1."""
        is_used = np.zeros(len(self.lanes) + 1, bool)
        for column in (self.lane[kept], self.sync_records.lane, self.sync_records.record_lane):
            is_used[column] = True

        def rank(key: Any) -> tuple[object, ...]:
            return len(key), *((isinstance(part, str), part) for part in key)

        ordered = [self.lanes[key] for key in sorted(self.lanes, key=rank) if is_used[self.lanes[key][0]]]
        new_index = np.full(len(self.lanes) + 1, -1, np.int32)
        new_index[[index for index, _ in ordered]] = np.arange(len(ordered))
        return tuple(lane for _, lane in ordered), new_index

    def _order(self, kept: Ints, name: Ints, lane: Ints) -> Ints:
        table = self.table
        order = kept[np.argsort(table.start[kept], kind="stable")]
        # Few events share a start, so only those pay for the other keys.
        start = table.start[order]
        is_tied = np.zeros(len(order), bool)
        is_tied[1:] = start[1:] == start[:-1]
        is_tied[:-1] |= is_tied[1:].copy()
        tied = order[is_tied]
        # Of two operators or frames with the same span, the outer one has the lower serial.
        minor = [column[tied] for column in (table.correlation, lane, name, table.serial, self.kind)]
        order[is_tied] = tied[np.lexsort((*minor, -table.duration[tied], start[is_tied]))]
        return order


def _peaks(samples: NDArray[np.int64]) -> dict[int, int]:
    _, device, allocated, _ = samples.T
    return {index: int(allocated[device == index].max()) for index in sorted(set(device.tolist()))}


def _samples_between(samples: NDArray[np.int64], first: int, last: int) -> MemorySamples:
    samples = samples[(samples[:, 0] >= first) & (samples[:, 0] <= last)]
    time, device, allocated, reserved = samples[np.lexsort(samples.T[::-1])].T
    return MemorySamples(time - first, device, allocated, reserved)
