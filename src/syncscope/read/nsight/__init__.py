"""SQLite exports of Nsight Systems. They hold CUPTI's records, as Kineto does, and NVTX in place of operators."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from msgspec.structs import replace

from syncscope.read import limits
from syncscope.read.building import profilers
from syncscope.read.building.builder import DROPPED, TraceBuilder
from syncscope.read.damage import Damage
from syncscope.read.decoding.values import BAD_TIME
from syncscope.read.files.source import Progress
from syncscope.read.files.unpack import Blocks
from syncscope.read.limits import Unreadable
from syncscope.read.nsight import nvtx
from syncscope.read.nsight.database import open_export
from syncscope.read.nsight.records import GRAPH, Export, read_export
from syncscope.read.parts import Part
from syncscope.read.pytorch import kineto
from syncscope.trace import Anomaly, Kind, Mask, Role, Trace

_ASSUMED = (
    "The host time that Nsight Systems adds has not been measured, so times are taken as recorded, less the profiler's "
    "own pauses. "
)
_WITH_CALLS = Anomaly(
    "assumed-overhead", _ASSUMED + "A step that is limited by the host is a little faster without it."
)
_WITH_OPERATORS = Anomaly(
    "assumed-overhead",
    _ASSUMED + "emit_nvtx() slows every operator, so the host may look like the limit where it is not.",
    lowers_confidence=True,
)
_WHOLE_GRAPHS = Anomaly(
    "whole-graphs",
    "Each CUDA graph was recorded as one piece of work, so gaps inside it count as busy. To see its kernels, record "
    "with --cuda-graph-trace=node.",
)
_HIDDEN_WAITS = Anomaly(
    "hidden-waits",
    "JAX and TensorFlow wait for the GPU without a CUDA call, which Nsight Systems cannot show. To find their syncs, "
    "record with their own profiler.",
    lowers_confidence=True,
)


def read_parts(source: str, head: bytes, blocks: Blocks, damage: Damage, progress: Progress | None) -> Iterator[Part]:
    """One for each process that used a GPU."""
    with open_export(source, head, blocks, damage) as database:
        export = read_export(database, progress)
    table = export.table
    for categories in (("kernel", "gpu_memcpy", "gpu_memset"), ("cuda_runtime",), ("cpu_op", "user_annotation")):
        if pids := sorted({int(label.pid) for label in table.labels if label.category in categories}):
            break
    else:
        raise Unreadable("the export holds no CUDA activity; record with `nsys profile --trace=cuda,nvtx`")
    if len(pids) > limits.MAX_PARTS:
        raise Unreadable(f"it holds more than the limit of {limits.MAX_PARTS:,} processes")
    process = table.by_label(lambda label: label.pid, np.int64)
    for pid in pids:
        yield Part(f"pid{pid}" if len(pids) > 1 else "", partial(_to_trace, export, process == pid, pid))


def _to_trace(export: Export, rows: Mask, pid: int, source: str) -> Trace:
    table = export.table.part(rows)
    # The clock starts with the session, and a capture can start hours later: zero is no lost time.
    is_timed = table.start != BAD_TIME
    first = int(table.start[is_timed].min()) - 1000 if is_timed.any() else 0
    table.start[is_timed] -= first
    builder = kineto.start_trace(table, Damage())
    _drop_inner_calls(builder)
    nvtx.mark_steps(builder)

    is_xla = any(nvtx.XLA_RANGE.match(label.name) for label in table.labels)
    builder.anomalies.append(_WITH_OPERATORS if (builder.kind == Kind.OP).any() else _WITH_CALLS)
    if any(label.name == GRAPH for label in table.labels):
        builder.anomalies.append(_WHOLE_GRAPHS)
    if is_xla:
        builder.anomalies.append(_HIDDEN_WAITS)
    return builder.finish(
        lambda _: None,
        base_ns=export.session_start_ns + first,
        source=source,
        dialect="nsight",
        profiler=replace(profilers.NSIGHT, runs_eagerly=not is_xla),
        framework="jax" if is_xla else "torch",
        vendor="cuda",
        host_name=export.host_name,
        device_names=export.device_names(pid),
    )


def _drop_inner_calls(builder: TraceBuilder) -> None:
    """A runtime call can be recorded with the driver call that it makes, and would wait twice."""
    calls = np.flatnonzero((builder.kind == Kind.API) & (builder.role != Role.NONE))
    is_driver = builder.table.by_label(lambda label: not label.name.startswith("cuda"))[calls]
    inner, outer = calls[is_driver], builder.outermost(calls[~is_driver])
    holder = builder.enclosing(inner, outer)
    inner, holder = inner[holder >= 0], outer[holder[holder >= 0]]
    # The work can carry the id of either call.
    is_linked = np.isin(builder.table.correlation[inner], builder.table.correlation[builder.on_gpu])
    builder.table.correlation[holder[is_linked]] = builder.table.correlation[inner[is_linked]]
    builder.kind[inner] = DROPPED
