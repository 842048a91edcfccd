"""JAX and TensorFlow wait for the GPU on a future, with no driver call. This presents each such wait as one."""

import re

import numpy as np

from syncscope.findings.units import counted
from syncscope.read.building.builder import DROPPED, TraceBuilder
from syncscope.support.lookups import look_up
from syncscope.trace import Anomaly, Ints, Kind, Mask, Role

# The first of each is written even when the Python tracer is off.
_READ = r"np\.asarray\(jax\.Array\)$|\$array\.py:\d+ _value$|\$ops\.py:\d+ _numpy$"
_WAIT = r"\w+::(?:BlockHostUntilReady|BlockUntilReady)$|\$.*[ .]_?(?:batched_)?block_until_ready$"
_TRANSFER = r"\w+::(?:ToLiteral\w*|Await)$"
_DISPATCH = r"PjitFunction|JaxCompiledFunction"
_NATIVE = rf"{_DISPATCH}|\w+::|\$\S+(?<!\d) "
_TF_EXECUTOR = r"ExecutorState::Process|Eager\w*Execute|FunctionRun"
_SHORTEST_SILENCE_NS = 300_000
_LONGEST_WAKE_UP_NS = 1_000_000  # From the last kernel's end to the thread's next event


def mark_waits(builder: TraceBuilder, is_jax: bool) -> None:
    reads = builder.outermost(builder.rows_named(_READ))
    is_real = _fetches(builder, reads)
    _turn_into_calls(builder, reads[is_real], Role.ARRAY_READ)
    _turn_into_calls(builder, builder.outermost(builder.rows_named(_WAIT)), Role.ARRAY_WAIT)
    if is_jax:
        _infer_silent_waits(builder)
    else:
        _add_eager_reads(builder, reads[is_real])


def _fetches(builder: TraceBuilder, reads: Ints) -> Mask:
    """Which reads went to the device. An array keeps its host copy, and a second read costs nothing."""
    copies = np.flatnonzero((builder.kind == Kind.COPY) & (builder.role == Role.TO_HOST))
    arrivals = np.sort(builder.end(copies))
    fetches = np.searchsorted(arrivals, builder.table.start[reads]) < np.searchsorted(
        arrivals, builder.end(reads), "right"
    )
    holder = builder.enclosing(builder.rows_named(_TRANSFER), reads)
    fetches[holder[holder >= 0]] = True
    return fetches


def _turn_into_calls(builder: TraceBuilder, waits: Ints, role: Role) -> None:
    """A call has nothing inside it. Real calls stay, and the wait starts after the last of them."""
    table = builder.table
    candidates = np.setdiff1d(np.flatnonzero(builder.on_host), waits)
    holder = builder.enclosing(candidates, waits)
    inner, holder = candidates[holder >= 0], holder[holder >= 0]
    is_call = builder.kind[inner] == Kind.API
    # A caller can have the very same span as the wait.
    is_shorter = table.duration[inner] < table.duration[waits[holder]]
    builder.kind[inner[~is_call & is_shorter]] = DROPPED

    start, end = table.start[waits], builder.end(waits)
    np.maximum.at(start, holder[is_call], builder.end(inner[is_call]))
    table.start[waits], table.duration[waits] = start, end - start
    builder.kind[waits], builder.role[waits] = Kind.API, role
    for label in np.unique(table.label[waits]).tolist():
        name = builder.names[label]
        builder.names[label] = name.rpartition(" ")[2] if name.startswith("$") else name


def _infer_silent_waits(builder: TraceBuilder) -> None:
    """The method x.block_until_ready() leaves no event, even with Python traced. It shows as a silence that starts
    while the GPU is busy and ends just as the GPU finishes:

        host  launch ............... next call
        GPU     [kernel][kernel][kernel]
    """
    table = builder.table
    lane, start, end = _silences(builder)
    work = np.flatnonzero(builder.on_gpu)
    work = work[np.argsort(table.start[work], kind="stable")]
    last = np.searchsorted(table.start[work], end) - 1
    drained = np.where(last >= 0, np.maximum.accumulate(builder.end(work))[last], start)
    outlasts = drained > start + _SHORTEST_SILENCE_NS
    is_wait = outlasts & (drained <= end) & (end - drained < np.minimum(_LONGEST_WAKE_UP_NS, (end - start) // 4))
    # Untraced Python is silent too, and can end there by chance. Only a habit counts then.
    is_traced = (builder.kind == Kind.FRAME).any()
    if not is_wait.any() or not (is_traced or is_wait.sum() >= max(3, outlasts.sum() / 3)):
        return
    names = ["block_until_ready"] * int(is_wait.sum())
    builder.add(names, Kind.API, Role.ARRAY_WAIT, lane[is_wait], start[is_wait], end[is_wait])
    message = (
        f"Inferred {counted(len(names), 'wait')} from timing: the thread was silent until the GPU finished. "
        "The method x.block_until_ready() leaves no event; jax.block_until_ready(x) does."
    )
    builder.anomalies.append(Anomaly("inferred-waits", message))


def _silences(builder: TraceBuilder) -> tuple[Ints, Ints, Ints]:
    """Lane, start and end of each long stretch in which a dispatching thread enters and leaves nothing."""
    table = builder.table
    dispatches = builder.rows_named(_DISPATCH)
    spans = np.flatnonzero(builder.on_host & np.isin(builder.lane, builder.lane[dispatches]))
    # Time in these has another explanation.
    is_native = (builder.kind == Kind.API) | table.by_label(lambda label: bool(re.match(_NATIVE, label.name)))
    times, lane = np.append(table.start[spans], builder.end(spans)), np.tile(builder.lane[spans], 2)
    order = np.lexsort((times, lane))
    native_depth = np.cumsum(np.append(is_native[spans], -is_native[spans].astype(int))[order])
    times, lane = times[order], lane[order]
    gaps = np.flatnonzero((np.diff(times) > _SHORTEST_SILENCE_NS) & (np.diff(lane) == 0) & (native_depth[:-1] == 0))
    return lane[gaps], times[gaps], times[gaps + 1]


def _add_eager_reads(builder: TraceBuilder, known: Ints) -> None:
    """tensor.numpy() has no span unless Python is traced. It is a copy to the host that Python's thread starts outside
    any operator, and that thread then waits until the copy ends."""
    table = builder.table
    copies = np.flatnonzero((builder.kind == Kind.COPY) & (builder.role == Role.TO_HOST) & (table.correlation >= 0))
    calls = np.flatnonzero((builder.role == Role.COPY_ASYNC) & (builder.kind == Kind.API))
    runs_python = table.by_label(lambda label: table.thread_names.get(label.track, "").startswith("python"))
    calls = calls[
        runs_python[calls] & (builder.enclosing(calls, builder.outermost(builder.rows_named(_TF_EXECUTOR))) < 0)
    ]
    calls = calls[~np.isin(builder.end(calls), table.start[known])]
    found = look_up(table.correlation[copies], copies, table.correlation[calls])
    calls, copies = calls[found >= 0], found[found >= 0]
    start = builder.end(calls)
    end = np.maximum(start, builder.end(copies))
    builder.add(["Tensor.numpy"] * len(calls), Kind.API, Role.ARRAY_READ, builder.lane[calls], start, end)
