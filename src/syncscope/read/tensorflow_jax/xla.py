"""Traces of the profiler that JAX and TensorFlow share."""

import re

import numpy as np

from syncscope.read.building import profilers, runtime
from syncscope.read.building.builder import DROPPED, TraceBuilder
from syncscope.read.building.cut_off import keep_until_work_ends
from syncscope.read.building.other_devices import unmodelled
from syncscope.read.damage import Damage
from syncscope.read.decoding import collectives
from syncscope.read.decoding.batch import Detail, Id, Label, Track
from syncscope.read.decoding.table import Table
from syncscope.read.tensorflow_jax import xla_waits
from syncscope.trace import Anomaly, Kind, Role, SourceFrame, Trace

_PLANE = re.compile(r"/(host|device):(\w+)(?::(\d{1,9}))?")
_STREAM = re.compile(r"Stream\s#(\d{1,18})")
_FRAME = re.compile(r"\$(.+):(\d{1,9}) (.*)", re.DOTALL)
_COPY = re.compile(r"Memcpy(?:[HDP]2[HDP]|[HDP]to[HDP]|Other)")
_BYTES = re.compile(r"(?:size|num_bytes):(\d{1,18})")
_JAX_SIGN = re.compile(r"Pjit|PjRt|jax\.Array|Jax|jit[_(]|\$pjit\.py")
_DATA_LOAD = re.compile(
    r"(?:EagerLocalExecute: )?(?:MultiDevice)?IteratorGetNext\w*(?:$|::DoCompute)"
    r"|\$(?:\w+_data_adapter|\w+_dataset_adapter|\w+_loader_adapter)\.py:\d+ (?:_get_iterator|get_\w+_iterator)$"
    r"|\$(?:epoch_iterator|iterator_ops|dataloader|data_loader|dataset_ops)\.py:\d+ __next__$"
)
_COMPILE = re.compile(
    r"(?:\$\w+\.py:\d+ )?(?:backend_compile\w*|lower_sharding_computation|trace_to_jaxpr\w*|_create_concrete_function)$"
    r"|(?:PjRt\w+|\w+Compiler)::Compile\w*|XlaCompile|PJRT_Client_Compile"
)
# Where no step is annotated: what opens a step of Keras's fit, and what closes one
_KERAS_STEPS = [
    (r"\$callback_list\.py:\d+ on_train_batch_begin$", r"\$callback_list\.py:\d+ on_train_batch_end$"),
    (r"(?:train_function|multi_step_on_iterator)$",) * 2,
    (r"EagerExecute: __inference_(?:train_function|multi_step_on_iterator|one_step_on_iterator)_\d+$",) * 2,
]
_PROFILER_THREAD = "Host Threads"


def is_xla(table: Table) -> bool:
    return any(_PLANE.search(name) for name in table.process_names.values())


def to_trace(source: str, table: Table, damage: Damage) -> Trace:
    planes = {pid: plane for pid, name in table.process_names.items() if (plane := _PLANE.search(name))}
    gpus = {pid: int(plane[3] or 0) for pid, plane in planes.items() if plane[2] == "GPU"}
    devices = {pid for pid, plane in planes.items() if plane[1] == "device" and plane[2] != "CPU"}
    streams = _streams(table, gpus)

    def kind_of(label: Label) -> int:
        if label.pid in devices:
            # The other rows of a device repeat its streams, grouped by operator, module or step.
            return _work_kind(label.name) if label.track in streams else DROPPED
        if label.name.startswith("$"):
            return Kind.FRAME
        if label.name == "BUFFER_FLUSH" or (
            label.name == "<UNKNOWN>" and table.thread_names.get(label.track, "").startswith(_PROFILER_THREAD)
        ):
            return Kind.OVERHEAD
        return Kind.OP

    others = {planes[label.pid][2] for label in table.labels if label.pid in devices - gpus.keys()} - {"CUSTOM"}
    builder = TraceBuilder.of(table, kind_of)
    builder.names = [_plain_name(name) for name in builder.names]
    _assign_roles(builder)
    builder.place_on_threads()
    work = np.flatnonzero(builder.on_gpu)
    builder.lane[work] = builder.by_label_and_detail(work, lambda label, _: builder.stream_lane(*streams[label.track]))
    _describe_copies(builder)
    runtime.reconcile_calls(builder)
    _mark_steps(builder)
    is_jax = any(_JAX_SIGN.search(label.name) for label in table.labels)
    if len(work):
        xla_waits.mark_waits(builder, is_jax)
    if damage.events_cut:
        keep_until_work_ends(builder)

    is_rocm = any(label.name.startswith(("hip", "__amd_rocclr")) for label in table.labels)
    vendor = "other" if others and not len(work) else "rocm" if is_rocm else "cuda" if len(work) else "none"
    if vendor == "other":
        builder.anomalies.append(unmodelled(f"a {min(others)} device"))
    elif gpus and not len(work) and not damage.events_cut:
        message = (
            "The trace lists GPUs but holds no work on them. Either they were idle, or the profiler could not use "
            "CUPTI: look for a CUPTI error in the program's log."
        )
        builder.anomalies.append(Anomaly("empty-gpu-planes", message, True, "it lists GPUs but holds no work on them"))
    builder.anomalies[:0] = damage.anomalies(bool(builder.on_gpu.any()))
    framework, profiler = ("jax", profilers.JAX) if is_jax else ("tensorflow", profilers.TENSORFLOW)
    return builder.finish(
        _source_frame, source=source, dialect="xla", profiler=profiler, framework=framework, vendor=vendor
    )


def _streams(table: Table, gpus: dict[Id, int]) -> dict[Track, tuple[int, int]]:
    """Device and stream of each row that is a stream. One that has lost its name still has correlation ids."""
    linked = {table.labels[label].track for label in np.flatnonzero(np.bincount(table.label[table.correlation >= 0]))}
    streams = {}
    for pid, tid in {label.track for label in table.labels if label.pid in gpus}:
        name = table.thread_names.get((pid, tid), "")
        if numbered := _STREAM.match(name):
            streams[pid, tid] = gpus[pid], int(numbered[1])
        elif (pid, tid) in linked and isinstance(tid, int) and not name:
            streams[pid, tid] = gpus[pid], tid
    return streams


def _work_kind(name: str) -> Kind:
    return Kind.COPY if _COPY.match(name) else Kind.MEMSET if name.startswith("Memset") else Kind.KERNEL


def _plain_name(name: str) -> str:
    """Without the graph's number in "cuGraphLaunch (CudaGraph:14)", so that one call has one name."""
    return name.partition(" ")[0] if name.startswith("cuGraphLaunch") else name


def _source_frame(name: str) -> SourceFrame | None:
    frame = _FRAME.fullmatch(name)
    return SourceFrame(frame[1], int(frame[2]), frame[3]) if frame else None


def _assign_roles(builder: TraceBuilder) -> None:
    table, kind = builder.table, builder.kind
    call = table.by_label(lambda label: runtime.call_role(label.name), np.uint8)
    is_call = (kind == Kind.OP) & ((table.correlation >= 0) | (call != Role.NONE))
    kind[is_call] = Kind.API
    builder.role[is_call] = np.where(call, call, table.by_label(_launch_role, np.uint8))[is_call]

    is_span = kind <= Kind.OP
    builder.role[is_span & table.by_label(lambda label: bool(_DATA_LOAD.match(label.name)))] = Role.DATA_LOAD
    builder.role[is_span & table.by_label(lambda label: bool(_COMPILE.match(label.name)))] = Role.COMPILE
    is_collective = table.by_label(lambda label: collectives.is_kernel(label.name))
    builder.role[(kind == Kind.KERNEL) & is_collective] = Role.COLLECTIVE
    builder.role[kind == Kind.OVERHEAD] = Role.PROFILER_STALL


def _launch_role(label: Label) -> Role:
    """On CUDA a call is named after the work that it starts."""
    if re.match(r"(?:cu|cuda|hip)[A-Z]\w*$", label.name):
        return Role.NONE
    return {Kind.COPY: Role.COPY_ASYNC, Kind.MEMSET: Role.FILL}.get(_work_kind(label.name), Role.LAUNCH)


def _describe_copies(builder: TraceBuilder) -> None:
    def size(_: Label, detail: Detail) -> int:
        found = _BYTES.search(detail.memcpy_details or detail.memset_details)
        return (int(found[1]) or -1) if found else -1

    table = builder.table
    described = np.flatnonzero(table.by_detail(lambda detail: bool(detail.memcpy_details or detail.memset_details)))
    table.amount[:] = -1
    table.amount[described] = builder.by_label_and_detail(described, size)
    copies = np.flatnonzero(builder.kind == Kind.COPY)
    builder.role[copies] = builder.by_label_and_detail(copies, lambda label, _: runtime.copy_direction(label.name))
    builder.host_memory[copies] = table.by_detail(lambda detail: runtime.host_memory(detail.memcpy_details), int)[
        copies
    ]
    for row in copies[builder.role[copies] == Role.PEER].tolist():
        destination = re.search(r"dest:(\d{1,9})", table.details[table.detail[row]].memcpy_details)
        device = builder.lane_at(builder.lane[row]).device
        if destination and device is not None:
            builder.peer_devices[row] = device, int(destination[1])


def _mark_steps(builder: TraceBuilder) -> None:
    table = builder.table
    is_numbered = table.by_detail(lambda detail: detail.step_num is not None)
    steps = builder.outermost(np.flatnonzero(is_numbered & (builder.kind == Kind.OP)))
    if len(steps):
        # Other threads can repeat a step's number for their share of it.
        time_by_lane = np.bincount(builder.lane[steps], weights=table.duration[steps])
        steps = steps[builder.lane[steps] == time_by_lane.argmax()]
        builder.kind[steps], builder.role[steps] = Kind.ANNOTATION, Role.STEP
        for label in set(table.label[steps].tolist()):  # xprof appends the number, and JAX does not.
            builder.names[label] = re.sub(r" \d+$", "", builder.names[label])
        return
    for opener, closer in _KERAS_STEPS:
        openers = builder.outermost(builder.rows_named(opener))
        if len(openers):
            lane = np.bincount(builder.lane[openers]).argmax()
            starts = table.start[openers[builder.lane[openers] == lane]]
            ends = np.append(starts[1:], builder.end(np.append(builder.rows_named(closer), openers)).max())
            builder.add(
                ["Keras step"] * len(starts), Kind.ANNOTATION, Role.STEP, np.full(len(starts), lane), starts, ends
            )
            return
