"""Traces of torch.profiler, from torch 1.8 on, and of the autograd profiler before it."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np

from syncscope.errors import SyncscopeError
from syncscope.findings.units import counted
from syncscope.read.building import other_devices, profilers, runtime
from syncscope.read.building.builder import DROPPED, TraceBuilder
from syncscope.read.building.cut_off import keep_timed_part, keep_whole_part
from syncscope.read.damage import Damage, Repair
from syncscope.read.decoding import collectives
from syncscope.read.decoding.batch import Detail, Label
from syncscope.read.decoding.table import Table
from syncscope.read.decoding.values import to_int, to_text
from syncscope.read.limits import Unreadable
from syncscope.read.pytorch import driver_syncs, old_torch, torch_names
from syncscope.support.lookups import look_up
from syncscope.trace import Anomaly, Ints, Kind, Recording, Role, SyncRecords, Trace

_SYNC_RECORD = 254  # In place of a Kind, until the records have been moved to their own table
_KINDS: dict[str, int] = {
    "python_function": Kind.FRAME,
    "user_annotation": Kind.ANNOTATION,
    **dict.fromkeys(["cpu_op", "operator"], Kind.OP),
    **dict.fromkeys(["cuda_runtime", "runtime", "cuda_driver"], Kind.API),
    **dict.fromkeys(["xpu_runtime", "npu_runtime", "mtia_runtime", "privateuse1_runtime", "glow_runtime"], Kind.API),
    **dict.fromkeys(["kernel", "npu_kernel", "mtia_ccp_events"], Kind.KERNEL),
    **dict.fromkeys(["gpu_memcpy", "memcpy"], Kind.COPY),
    **dict.fromkeys(["gpu_memset", "memset"], Kind.MEMSET),
    "overhead": Kind.OVERHEAD,
    "cuda_sync": _SYNC_RECORD,
}
_OVERHEADS = {
    "Command Buffer Full": Role.QUEUE_FULL,
    "Driver Compiler": Role.COMPILE,
    **dict.fromkeys(["Lazy Function Loading", "Runtime Triggered Module Loading"], Role.LAZY_LOAD),
    **dict.fromkeys(["Activity Buffer Request", "Buffer Flush", "Instrumentation", "Resource"], Role.PROFILER_STALL),
}
_LEGACY_HOST = "CPU functions"
_LATEST_BASE_NS = 2**62
_NO_STREAM = (None, -1, 2**32 - 1)


def is_kineto(table: Table) -> bool:
    return any(_kind(label) != DROPPED for label in table.labels)


def to_trace(source: str, table: Table, metadata: Mapping[str, Any], damage: Damage) -> Trace:
    counter_ranges = int(table.by_label(lambda label: label.category == "cuda_profiler_range").sum())
    other_devices.relabel_ascend(table)
    builder = start_trace(table, damage)
    old_torch.add_frames(builder)
    if damage.events_cut:
        keep_whole_part(builder)
    keep_timed_part(builder)

    is_legacy = any(label.pid == _LEGACY_HOST for label in table.labels)
    if is_legacy:
        message = (
            "This trace comes from the legacy autograd profiler, which records operators but no CUDA calls or "
            "kernels, so syncs and GPU time are unknown. Record with torch.profiler."
        )
        builder.anomalies.append(Anomaly("legacy-profiler", message, True, "the legacy profiler records no GPU work"))
    if counter_ranges:
        message = (
            f"The profiler collected hardware counters for {counted(counter_ranges, 'kernel')} in place of their "
            "times, which also slows every launch. Record without profiler_metrics."
        )
        builder.anomalies.append(Anomaly("counter-mode", message, True, "it holds counters in place of kernel times"))
    device_names = _device_names(metadata)
    vendor = _vendor(builder, device_names, damage.events_cut)
    recording = _recording(metadata["syncscope"], builder) if "syncscope" in metadata else None
    builder.anomalies[:0] = damage.anomalies(bool(builder.on_gpu.any()))
    base_ns = _natural(metadata.get("baseTimeNanoseconds")) or 0
    job = _mapping(metadata.get("distributedInfo"))
    return builder.finish(
        torch_names.source_frame,
        base_ns=base_ns if base_ns < _LATEST_BASE_NS else 0,
        source=source,
        dialect="legacy" if is_legacy else "kineto",
        profiler=profilers.KINETO,
        framework="torch",
        vendor=vendor,
        rank=_natural(job.get("rank")),
        world_size=_natural(job.get("world_size")) or None,
        backend=to_text(job.get("backend")) or None,
        host_name=to_text(metadata.get("host_name")) or None,
        device_names=device_names,
        device_bytes=min(
            filter(None, (_natural(each.get("totalGlobalMem")) for each in _devices(metadata))), default=None
        ),
        has_calling_lines=not any(label.category == "python_function" for label in table.labels),
        has_shapes=table.has_shapes or to_int(metadata.get("record_shapes")) == 1,
        recording=recording,
    )


def start_trace(table: Table, damage: Damage) -> TraceBuilder:
    """Roles, lanes and links, for any table that has Kineto's categories and names."""
    builder = TraceBuilder.of(table, _kind)
    _restore_paths(builder, damage)
    old_torch.find_annotations(builder)
    _assign_roles(builder)
    builder.place_on_threads()
    _join_calls_to_operators(builder)
    _place_on_streams(builder)
    records = _take_sync_records(builder)
    if not damage.events_cut:
        driver_syncs.restore_calls(builder, records, builder.sync_records.lane)
    runtime.reconcile_calls(builder)
    return builder


def _kind(label: Label) -> int:
    if label.pid == _LEGACY_HOST:
        return Kind.OP
    if label.category == "mtia_ccp_events" and label.name.startswith("event_"):
        return DROPPED
    return _KINDS.get(label.category, DROPPED)


def _restore_paths(builder: TraceBuilder, damage: Damage) -> None:
    written = builder.names
    builder.names = [torch_names.with_backslashes_restored(name) for name in written]
    if builder.names != written:
        is_restored = np.array([old != new for old, new in zip(written, builder.names, strict=True)])
        damage.repairs[Repair.BACKSLASH] += int(is_restored[builder.table.label].sum())


def _assign_roles(builder: TraceBuilder) -> None:
    table, prefix = builder.table, torch_names.EVALUATE_NODE
    nodes = {label.name.removeprefix(prefix) for label in table.labels if label.name.startswith(prefix)}

    def role(label: Label) -> Role:
        kind, name = _kind(label), label.name
        if kind == Kind.FRAME:
            return torch_names.frame_role(name)
        if kind == Kind.OP and (name in nodes or torch_names.is_autograd_node(name)):
            return Role.BACKWARD
        if kind in (Kind.OP, Kind.ANNOTATION):
            return torch_names.span_role(name)
        if kind == Kind.API:
            return runtime.call_role(name) or other_devices.call_role(name)
        if kind == Kind.KERNEL:
            return Role.COLLECTIVE if collectives.is_kernel(name) else Role.NONE
        if kind == Kind.COPY:
            return runtime.copy_direction(name)
        return _OVERHEADS.get(name, Role.NONE) if kind == Kind.OVERHEAD else Role.NONE

    builder.role = table.by_label(role, np.uint8)
    copies = np.flatnonzero(builder.kind == Kind.COPY)
    builder.host_memory[copies] = builder.by_label_and_detail(copies, lambda label, _: runtime.host_memory(label.name))
    for row in copies[table.by_detail(lambda detail: detail.from_device != detail.to_device)[copies]].tolist():
        detail = table.details[table.detail[row]]
        if detail.from_device is not None and detail.to_device is not None:
            builder.role[row] = Role.PEER
            builder.peer_devices[row] = detail.from_device, detail.to_device


def _join_calls_to_operators(builder: TraceBuilder) -> None:
    """Some versions give API calls the pthread id, and the operators around them the system's thread id."""
    table, lane = builder.table, builder.lane
    is_scope = (builder.kind == Kind.OP) | (builder.kind == Kind.ANNOTATION)
    has_scopes = np.bincount(lane[is_scope], minlength=len(builder.lanes) + 1) > 0
    strays = np.flatnonzero((builder.kind == Kind.API) & ~has_scopes[lane])
    # A call outside any operator can carry its own correlation as a false External id.
    calls = strays[(table.serial[strays] > 0) & (table.serial[strays] != table.correlation[strays])]
    if not len(calls):
        return
    scopes = np.flatnonzero(is_scope)
    found = look_up(table.serial[scopes], scopes, table.serial[calls])
    calls, scopes = calls[found >= 0], found[found >= 0]
    is_inside = (table.start[scopes] <= table.start[calls]) & (builder.end(calls) <= builder.end(scopes) + 1000)
    calls, scopes = calls[is_inside], scopes[is_inside]

    # Calls between operators have no id. They follow the others, if those all go to one thread.
    lowest, highest = np.full(len(builder.lanes), len(builder.lanes)), np.full(len(builder.lanes), -1)
    np.minimum.at(lowest, lane[calls], lane[scopes])
    np.maximum.at(highest, lane[calls], lane[scopes])
    followers = strays[(lowest == highest)[lane[strays]]]
    lane[followers] = highest[lane[followers]]
    lane[calls] = lane[scopes]


def _device(label: Label, detail: Detail) -> int:
    return next((d for d in (detail.device, detail.in_device, label.pid) if isinstance(d, int) and 0 <= d < 2**31), 0)


def _place_on_streams(builder: TraceBuilder) -> None:
    def lane(label: Label, detail: Detail) -> int:
        stream = detail.stream
        if stream is None:
            digits = re.search(r"[0-9]{1,18}", str(label.tid))  # 7 or "stream 7"
            stream = int(digits[0]) if digits else 0
        return builder.stream_lane(_device(label, detail), stream)

    rows = np.flatnonzero(builder.on_gpu)
    builder.lane[rows] = builder.by_label_and_detail(rows, lane)


def _take_sync_records(builder: TraceBuilder) -> Ints:
    def lane(label: Label, detail: Detail, stream: int | None) -> int:
        return -1 if stream is None or stream in _NO_STREAM else builder.stream_lane(_device(label, detail), stream)

    table = builder.table
    rows = np.flatnonzero(builder.kind == _SYNC_RECORD)
    rows = rows[np.lexsort((table.start[rows], table.correlation[rows]))]
    builder.sync_records = SyncRecords(
        correlation=table.correlation[rows],
        device=builder.by_label_and_detail(rows, _device),
        lane=builder.by_label_and_detail(rows, lambda label, detail: lane(label, detail, detail.stream)),
        record_correlation=np.maximum(table.amount[rows], -1),
        record_lane=builder.by_label_and_detail(rows, lambda label, detail: lane(label, detail, detail.wait_on_stream)),
    )
    builder.kind[rows] = DROPPED
    return rows


def _vendor(builder: TraceBuilder, device_names: Mapping[int, str], is_cut: bool) -> str:
    labels = builder.table.labels
    calls = {label.name[:2] for label in labels if _kind(label) == Kind.API and label.category[:3] in ("cud", "run")}
    if calls:
        return "rocm" if "hi" in calls else "cuda"
    if other := other_devices.describe(builder, device_names.values(), is_cut):
        builder.anomalies.append(other)
        return "other"
    return "cuda" if builder.on_gpu.any() else "none"


def _recording(value: object, builder: TraceBuilder) -> Recording | None:
    from syncscope.read.pytorch.recorded import parse_recording

    try:
        recording = parse_recording(value)
    except SyncscopeError as error:
        raise Unreadable(str(error)) from None
    if recording is None:
        message = "What syncscope's recorder added to this trace is damaged, so exact lines are not available."
        builder.anomalies.append(Anomaly("damaged-recording", message))
    return recording


def _mapping(value: object) -> Mapping[str, object]:
    return value if isinstance(value, dict) else {}


def _natural(value: object) -> int | None:
    number = to_int(value)
    return number if number is not None and number >= 0 else None


def _devices(metadata: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    listed = metadata.get("deviceProperties") or metadata.get("computeProperties")
    return [_mapping(each) for each in (listed if isinstance(listed, list) else [])]


def _device_names(metadata: Mapping[str, Any]) -> dict[int, str]:
    named = ((to_int(device.get("id")), to_text(device.get("name"))) for device in _devices(metadata))
    return {index: name for index, name in named if index is not None and name}
