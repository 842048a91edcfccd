"""Timelines of TensorFlow 1, which list operators and kernels with nothing to link them."""

import re

import numpy as np

from syncscope.read.building import profilers, runtime
from syncscope.read.building.builder import DROPPED, TraceBuilder
from syncscope.read.damage import Damage
from syncscope.read.decoding.batch import Label
from syncscope.read.decoding.table import Table
from syncscope.trace import Anomaly, Kind, Trace

_STREAM = re.compile(r"gpu:(\d{1,9})/stream:(\d{1,9})", re.IGNORECASE)
_REPEATED_ROW = re.compile(r"/(?:stream:all|memcpy)")


def is_tf1(table: Table) -> bool:
    return any(label.category == "op" for label in table.labels) and any(
        name.endswith(" Compute") for name in table.process_names.values()
    )


def to_trace(source: str, table: Table, damage: Damage) -> Trace:
    rows = table.process_names
    streams = {pid: (int(found[1]), int(found[2])) for pid, name in rows.items() if (found := _STREAM.search(name))}

    def kind_of(label: Label) -> int:
        if label.category != "op" or _REPEATED_ROW.search(rows.get(label.pid, "")):
            return DROPPED
        if label.pid not in streams:
            return Kind.OP
        return Kind.COPY if label.name.startswith("MEMCPY") else Kind.KERNEL

    table.thread_names = {label.track: rows.get(label.pid, "").removesuffix(" Compute") for label in table.labels}
    builder = TraceBuilder.of(table, kind_of)
    builder.place_on_threads()
    work, copies = np.flatnonzero(builder.on_gpu), np.flatnonzero(builder.kind == Kind.COPY)
    builder.lane[work] = builder.by_label_and_detail(work, lambda label, _: builder.stream_lane(*streams[label.pid]))
    builder.role[copies] = builder.by_label_and_detail(copies, lambda label, _: runtime.copy_direction(label.name))
    message = (
        "A TensorFlow 1 timeline records no launches or waits. The report has the GPU's busy time, but no syncs and "
        "no speedups. Record with tf.profiler.experimental."
    )
    reason = "a TensorFlow 1 timeline records no launches or waits"
    builder.anomalies[:0] = [
        *damage.anomalies(bool(builder.on_gpu.any())),
        Anomaly("tf1-timeline", message, True, reason),
    ]
    vendor = "cuda" if len(work) else "none"
    return builder.finish(
        lambda _: None,
        source=source,
        dialect="legacy",
        profiler=profilers.TENSORFLOW,
        framework="tensorflow",
        vendor=vendor,
    )
