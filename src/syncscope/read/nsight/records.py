"""An export's tables as one table of spans, under the categories and names that Kineto gives the same records."""

import re
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.decoding.batch import COLUMNS, Batch, Detail, Label, intern
from syncscope.read.decoding.table import Table, collect
from syncscope.read.decoding.values import BAD_TIME, int_column, to_int, to_text
from syncscope.read.files.source import Progress
from syncscope.read.limits import Unreadable
from syncscope.read.nsight import nvtx
from syncscope.read.nsight.database import Database, Rows
from syncscope.trace import Ints

GRAPH = "CUDA graph"

_CUPTI = "CUPTI_ACTIVITY_KIND_"
_DIRECTIONS = dict(enumerate(["HtoD", "DtoH", "HtoA", "AtoH", "AtoA", "AtoD", "DtoA", "DtoD", "HtoH", "PtoP"], start=1))
_DIRECTIONS |= {11: "HtoD", 12: "DtoH", 13: "DtoD"}  # Migrations of unified memory
_MEMORY = dict(enumerate(["Pageable", "Pinned", "Device", "Array", "Managed", "Device Static", "Managed Static"]))
_SYNCS = {1: "Event Sync", 2: "Stream Wait Event", 3: "Stream Sync", 4: "Context Sync"}
_OVERHEADS = {
    2: "Driver Compiler",
    3: "Buffer Flush",
    4: "Instrumentation",
    5: "Resource",
    6: "Runtime Triggered Module Loading",
    7: "Lazy Function Loading",
    8: "Command Buffer Full",
}
# Kineto leaves these out too: they neither start work nor wait.
_IDLE_CALL = re.compile(r"cuda(?:[GS]etDevice|GetLastError|Event(?:Create\w*|Destroy))$")
_RANGES = (59, 60, 70, 71)  # Push-pop and start-end, also from the extension for traces
_LATEST_NS = 2**62
_NOTHING = Label("X", "", "", 0, 0)

_Described = tuple[Label, Detail]


@dataclass(frozen=True)
class Export:
    table: Table
    session_start_ns: int
    host_name: str | None
    gpu_names: dict[int, str]
    gpu_of: dict[tuple[int, int], int]  # By process and its own number for the device

    def device_names(self, pid: int) -> dict[int, str]:
        own = {device: gpu for (process, device), gpu in self.gpu_of.items() if process == pid}
        return {device: self.gpu_names[gpu] for device, gpu in own.items() if gpu in self.gpu_names} or self.gpu_names


def read_export(database: Database, progress: Progress | None) -> Export:
    strings = _strings(database)
    table = collect(_Records(database, strings).batches(progress), Damage())
    table.keep(table.by_label(lambda label: bool(label.category)))
    threads = database.rows("ThreadNames", ["globalTid", "nameId"])
    table.thread_names = {_thread(thread): strings.get(name, "")[:200] for thread, name in threads}
    starts = (to_int(start) or 0 for (start,) in database.rows("TARGET_INFO_SESSION_START_TIME", ["utcEpochNs"]))
    system = database.rows("TARGET_INFO_SYSTEM_ENV", ["name", "value"])
    gpus = ((to_int(gpu), to_text(name)) for gpu, name in database.rows("TARGET_INFO_GPU", ["id", "name"]))
    visible = (tuple(map(to_int, row)) for row in database.rows("TARGET_INFO_CUDA_DEVICE", ["pid", "cudaId", "gpuId"]))
    return Export(
        table=table,
        session_start_ns=next((start for start in starts if 0 < start < _LATEST_NS), 0),
        host_name=next((to_text(value) for name, value in system if name == "Hostname"), None),
        gpu_names={gpu: name for gpu, name in gpus if gpu is not None and name},
        gpu_of={(pid, device): gpu for pid, device, gpu in visible if pid and device is not None and gpu is not None},
    )


def _strings(database: Database) -> dict[object, str]:
    strings: dict[object, str] = {}
    size = 0
    for key, value in database.rows("StringIds", ["id", "value"]):
        strings[key] = to_text(value)
        size += len(strings[key]) + 150
        if size > limits.MAX_NAME_BYTES:
            raise Unreadable(f"its event names take more than the limit of {limits.MAX_NAME_BYTES / limits.GIB:g} GiB")
    return strings


def _thread(global_id: object) -> tuple[int, int]:
    """An id packs the machine, the process and the thread, with 24 bits for each of the last two."""
    number = to_int(global_id) or 0
    return number >> 24 & 0xFFFFFF, number & 0xFFFFFF


def _on_stream(category: str, name: str, process: object, device: object, stream: object) -> _Described:
    return Label("X", category, name, _thread(process)[0], 0), Detail(device=to_int(device) or 0, stream=to_int(stream))


class _Records:
    """Each method takes the columns that many rows of its table share."""

    def __init__(self, database: Database, strings: dict[object, str]) -> None:
        self._database, self._strings = database, strings

    def batches(self, progress: Progress | None) -> Iterator[Batch]:
        place = "globalPid deviceId streamId"
        sources = [
            self._spans(f"{_CUPTI}RUNTIME", "globalTid nameId", self._call),
            self._spans(f"{_CUPTI}KERNEL", f"{place} demangledName shortName", self._kernel),
            self._spans(f"{_CUPTI}GRAPH_TRACE", place, lambda *where: _on_stream("kernel", GRAPH, *where)),
            self._spans(f"{_CUPTI}MEMCPY", f"{place} copyKind srcKind dstKind srcDeviceId dstDeviceId", self._copy),
            self._spans(f"{_CUPTI}MEMSET", place, lambda *where: _on_stream("gpu_memset", "Memset (Device)", *where)),
            self._spans(f"{_CUPTI}OVERHEAD", "globalTid overheadType nameId", self._overhead),
            self._spans("PROFILER_OVERHEAD", "globalTid overheadType nameId", self._overhead),
            self._syncs(),
            self._ranges(),
        ]
        for done, source in enumerate(sources, start=1):
            yield from source
            if progress:
                progress(done / len(sources))

    def _spans(self, table: str, shared: str, describe: Callable[..., _Described]) -> Iterator[Batch]:
        for rows in self._database.scan(table, ["start", "end", "correlationId", "bytes", *shared.split()]):
            yield _batch(rows, describe)

    def _call(self, thread: object, name: object) -> _Described:
        text = re.sub(r"_v\d{4,5}$", "", self._strings.get(name, "unknown call"))
        return _NOTHING if _IDLE_CALL.match(text) else Label("X", "cuda_runtime", text, *_thread(thread)), Detail()

    def _kernel(self, process: object, device: object, stream: object, name: object, short: object) -> _Described:
        text = self._strings.get(name) or self._strings.get(short) or "kernel"
        return _on_stream("kernel", text, process, device, stream)

    def _copy(self, process: object, device: object, stream: object, *how: Any) -> _Described:
        kind, source, target, from_device, to_device = how
        memories = " -> ".join(_MEMORY.get(memory, "Unknown") for memory in (source, target))
        name = f"Memcpy {_DIRECTIONS.get(kind, 'Unknown')} ({memories})"
        label, detail = _on_stream("gpu_memcpy", name, process, device, stream)
        is_peer = _DIRECTIONS.get(kind) in ("PtoP", "DtoD")
        return label, detail._replace(
            from_device=to_int(from_device), to_device=to_int(to_device)
        ) if is_peer else detail

    def _overhead(self, thread: object, kind: Any, name: object) -> _Described:
        text = _OVERHEADS.get(kind) or self._strings.get(name, "")
        return Label("X", "overhead", text, _thread(thread)[0], 0), Detail()

    def _syncs(self) -> Iterator[Batch]:
        """A wait for an event is for that event's last record before it."""
        recorded = defaultdict(list)
        columns = ["globalPid", "eventId", "correlationId", "streamId"]
        for process, event, correlation, stream in self._database.rows(f"{_CUPTI}CUDA_EVENT", columns):
            recorded[process, event].append((to_int(correlation) or -1, to_int(stream) or -1))
        for records in recorded.values():
            records.sort()

        def with_record(
            start: Any, end: Any, correlation: Any, event: Any, process: Any, *rest: Any
        ) -> tuple[Any, ...]:
            records = recorded.get((process, event), []) if rest[-1] in (1, 2) else []
            before = bisect_left(records, (to_int(correlation) or -1,))
            record, stream = records[before - 1] if before else (-1, None)
            return start, end, correlation, record, process, *rest, stream

        def describe(process: object, device: object, stream: object, kind: Any, waits_on: int | None) -> _Described:
            label, detail = _on_stream("cuda_sync", _SYNCS.get(kind, ""), process, device, stream)
            return label, detail._replace(wait_on_stream=waits_on)

        columns = ["start", "end", "correlationId", "eventId", "globalPid", "deviceId", "streamId", "syncType"]
        for rows in self._database.scan(f"{_CUPTI}SYNCHRONIZATION", columns):
            yield _batch([with_record(*row) for row in rows], describe)

    def _ranges(self) -> Iterator[Batch]:
        def describe(thread: object, name: str, is_operator: bool) -> _Described:
            return Label("X", "cpu_op" if is_operator else "user_annotation", name, *_thread(thread)), Detail()

        columns = ["start", "end", "eventType", "globalTid", "endGlobalTid", "text", "textId"]
        for rows in self._database.scan("NVTX_EVENTS", columns):
            # A range that never ends, or ends on another thread, is no scope.
            rows = [row for row in rows if row[2] in _RANGES and row[1] is not None and row[4] in (None, row[3])]
            ranges = [nvtx.parse(to_text(text) or self._strings.get(key, "")) for *_, text, key in rows]
            spans = [(*row[:2], -1, -1, row[3], *each[:2]) for row, each in zip(rows, ranges, strict=True)]
            batch = _batch(spans, describe)
            batch.columns["sequence"] = np.array([each.sequence for each in ranges], np.int64)
            batch.columns["serial"] = np.array([each.serial for each in ranges], np.int64)
            yield batch


def _batch(rows: Rows, describe: Callable[..., _Described]) -> Batch:
    """Each row is a start, an end, a correlation id and an amount, and then the arguments of `describe`."""
    index, distinct = intern(lambda row: row[4:], rows)
    described = [describe(*shared) for shared in distinct]
    start, end = (_times([row[at] for row in rows]) for at in (0, 1))
    columns = {name: np.full(len(rows), 0 if name == "serial" else -1, dtype) for name, dtype in COLUMNS.items()}
    columns |= {
        "label": index,
        "detail": index,
        "start": start,
        "duration": np.where((start == BAD_TIME) | (end == BAD_TIME), BAD_TIME, end - start),
        "correlation": _integers([row[2] for row in rows]),
        "amount": _integers([row[3] for row in rows]),
    }
    return Batch([label for label, _ in described], [detail for _, detail in described], columns)


def _integers(values: list[Any]) -> Ints:
    return int_column([-1 if value is None else value for value in values])


def _times(values: list[Any]) -> Ints:
    times = int_column(values)
    return np.where((times != -1) & (times > -_LATEST_NS // 2) & (times < _LATEST_NS // 2), times, BAD_TIME)
