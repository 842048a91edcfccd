"""Accelerators other than CUDA's and ROCm's: which one a trace comes from, and what it shows all the same."""

import re
from collections.abc import Iterable

import numpy as np
from msgspec.structs import replace

from syncscope.findings.units import counted, ms
from syncscope.read.building.builder import TraceBuilder
from syncscope.read.decoding.batch import Label
from syncscope.read.decoding.table import Table
from syncscope.trace import NS_PER_MS, Anomaly, Ints, Kind, Role

_APPLE = "an Apple GPU (MPS)"
_BY_CATEGORY = {
    "npu": "an Ascend NPU",
    "xpu": "an Intel GPU (XPU)",
    "hpu": "an Intel Gaudi (HPU)",
    "mtia": "an MTIA device",
    "glow": "a Glow device",
    "privateuse1": "a custom device",
}
_BY_NAME = [
    (re.compile(r"aten::\w*(?<![a-z])mps(?![a-z])"), _APPLE),
    (re.compile(r"npu::|aclnn[A-Z]"), _BY_CATEGORY["npu"]),
    (re.compile(r"torch_ipex::\w*xpu|aten::\w*_xpu\b|Intel\(R\).*(?:GPU|Graphics|Arc)"), _BY_CATEGORY["xpu"]),
]
_WAITS = [
    (Role.STREAM_SYNC, re.compile(r"aclrtSynchronizeStream\w*|(?:ur|pi)QueueFinish|zeCommand\w+Synchronize")),
    (Role.DEVICE_SYNC, re.compile(r"aclrtSynchronizeDevice\w*")),
    (Role.EVENT_SYNC, re.compile(r"aclrtSynchronizeEvent\w*|urEventWait|piEventsWait|ze\w+HostSynchronize")),
]
_ASCEND_CALL = "AscendCL@"
_ASCEND_NO_WORK = re.compile(r"(?i)(?:event|notify)[_ ](?:wait|record|reset)|profiling_|place_holder")
_READ = "aten::_local_scalar_dense"
_SLOW_READ_NS = 200_000  # Reading a number that is on the host takes about a microsecond.


def call_role(name: str) -> Role:
    return next((role for role, pattern in _WAITS if pattern.fullmatch(name)), Role.NONE)


def relabel_ascend(table: Table) -> None:
    """torch_npu writes calls and device work with no category, each under a made-up process."""
    devices = {pid for pid, name in table.process_names.items() if name == "Ascend Hardware"}
    if not devices and not any(label.name.startswith(_ASCEND_CALL) for label in table.labels):
        return
    host = next((label.pid for label in table.labels if label.category == "cpu_op"), 0)

    def relabelled(label: Label) -> Label:
        if label.name.startswith(_ASCEND_CALL):
            return label._replace(category="npu_runtime", name=label.name.removeprefix(_ASCEND_CALL), pid=host)
        if label.pid in devices and not _ASCEND_NO_WORK.match(label.name):
            return label._replace(category="npu_kernel", pid=0)
        return label

    table.labels = list(map(relabelled, table.labels))


def describe(builder: TraceBuilder, device_names: Iterable[str], is_cut: bool) -> Anomaly | None:
    """For a trace with no CUDA or HIP calls. None unless it comes from another accelerator."""
    labels, device_names = builder.table.labels, list(device_names)
    prefixes = {label.category.partition("_")[0] for label in labels}
    names = [*device_names, *(label.name for label in labels if label.category == "cpu_op")]
    device = next((device for prefix, device in _BY_CATEGORY.items() if prefix in prefixes), None)
    device = device or next((device for sign, device in _BY_NAME if any(map(sign.match, names))), None)
    lacks_calls = not is_cut and not (builder.kind == Kind.API).any() and not builder.on_gpu.any()
    if lacks_calls and (device or not device_names):
        _add_slow_reads(builder, is_device_known=device is not None)
    waits = np.flatnonzero(np.isin(builder.role, [role for role, _ in _WAITS]))
    if device:
        return unmodelled(device, _waiting(builder, waits))
    if lacks_calls and len(waits):
        guess = unmodelled(f"a device that the profiler did not record, such as {_APPLE}", _waiting(builder, waits))
        return replace(
            guess, message=f"{guess.message} On an NVIDIA or AMD GPU, switch on the profiler's GPU activity."
        )
    return None


def _add_slow_reads(builder: TraceBuilder, is_device_known: bool) -> None:
    table = builder.table
    reads = np.flatnonzero(table.by_label(lambda label: (label.category, label.name) == ("cpu_op", _READ)))
    slow = reads[(table.duration[reads] > _SLOW_READ_NS) & (builder.kind[reads] == Kind.OP)]
    # A busy machine can hold up the odd read of a CPU tensor.
    if is_device_known or len(slow) >= max(3, len(reads) / 10):
        times = table.start[slow], builder.end(slow)
        builder.add(["wait for the device"] * len(slow), Kind.API, Role.STREAM_SYNC, builder.lane[slow], *times)


def unmodelled(device: str, waiting: str = "") -> Anomaly:
    message = (
        f"This trace comes from {device}, whose rules for waiting are not modelled. "
        + (f"It shows that {waiting}; there may be more waits. " if waiting else "")
        + "The report has host time and steps, but no bottleneck and no speedups."
    )
    reason = f"it comes from {device}, which is not modelled" + (f", but {waiting}" if waiting else "")
    return Anomaly("unmodelled-device", message, lowers_confidence=True, reason=reason)


def _waiting(builder: TraceBuilder, waits: Ints) -> str:
    if not len(waits):
        return ""
    waits = builder.outermost(waits)
    total = int(builder.table.duration[waits].sum())
    return f"the host waits for the device {counted(len(waits), 'time')}, for {ms(total / NS_PER_MS)} in all"
