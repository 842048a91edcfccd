"""Kineto drops the driver API's waits and keeps their `cuda_sync` records. This puts each call back."""

import numpy as np

from syncscope.findings.units import counted
from syncscope.read.building.builder import TraceBuilder
from syncscope.support.lookups import look_up, pick
from syncscope.trace import Anomaly, Ints, Kind, Mask, Role

_QUERY = "Event Query"
_LONGEST_QUERY_NS = 10_000
_CALLS = {
    _QUERY: ("cuEventQuery", Role.QUERY),
    "Stream Sync": ("cuStreamSynchronize", Role.STREAM_SYNC),
    "Context Sync": ("cuCtxSynchronize", Role.DEVICE_SYNC),
    "Event Sync": ("cuEventSynchronize", Role.EVENT_SYNC),
    "Stream Wait Event": ("cuStreamWaitEvent", Role.STREAM_WAIT),
}
_SLACK_NS = 2000  # Operators and records are timed by different clocks.


def restore_calls(builder: TraceBuilder, records: Ints, streams: Ints) -> None:
    """`records` are rows of the table, and `streams` the lane that each of them names."""
    table = builder.table
    if not len(records):
        return
    calls = np.flatnonzero(builder.kind == Kind.API)
    is_alone = look_up(table.correlation[calls], calls, table.correlation[records]) < 0
    is_alone &= table.correlation[records] >= 0
    is_alone[1:] &= np.diff(table.correlation[records]) != 0  # A wait for two contexts has two records.
    records, streams = records[is_alone], streams[is_alone]
    if not len(records) or not builder.on_host.any():
        return

    threads = _likeliest_threads(builder, records, streams, calls)
    written = np.array([table.labels[label].name for label in table.label[records].tolist()])
    # An event's query writes the same record as a wait for it, and returns at once.
    written = np.where((written == "Event Sync") & (table.duration[records] < _LONGEST_QUERY_NS), _QUERY, written)
    waits = 0
    for record_name, (name, role) in _CALLS.items():
        chosen = written == record_name
        rows = records[chosen]
        times = table.start[rows], builder.end(rows)
        builder.add([name] * len(rows), Kind.API, role, threads[chosen], *times, table.correlation[rows])
        waits += len(rows) if role not in (Role.STREAM_WAIT, Role.QUERY) else 0
    if waits:
        message = (
            f"Rebuilt {counted(waits, 'wait')} from cuda_sync records that have no call. The profiler leaves out waits "
            "made through CUDA's driver API, so their thread is inferred."
        )
        builder.anomalies.append(Anomaly("driver-syncs", message))


def _likeliest_threads(builder: TraceBuilder, records: Ints, streams: Ints, calls: Ints) -> Ints:
    """The first of these guesses whose thread did nothing else meanwhile, or else the first."""
    table = builder.table
    busiest = np.argsort(-np.bincount(builder.lane[builder.on_host]), kind="stable")[:8]
    guesses = [
        pick(builder.lane, _linked_operators(builder, records)),
        pick(builder.lane, _last_launches(builder, records, streams, calls)),
        pick(builder.lane, _last_before(table.correlation[calls], calls, table.correlation[records])),
    ]
    guesses += [np.full(len(records), lane) for lane in busiest if (builder.lane[builder.on_host] == lane).any()]
    threads = np.full(len(records), -1)
    for guess in guesses:
        threads = np.where((threads < 0) & _is_silent(builder, guess, records), guess, threads)
    for guess in guesses:
        threads = np.where(threads < 0, guess, threads)
    return threads


def _linked_operators(builder: TraceBuilder, records: Ints) -> Ints:
    table = builder.table
    scopes = np.flatnonzero(((builder.kind == Kind.OP) | (builder.kind == Kind.ANNOTATION)) & (table.serial > 0))
    found = look_up(table.serial[scopes], scopes, table.serial[records])
    # A record outside any operator can carry a false External id.
    is_around = (table.start[found] <= table.start[records]) & (builder.end(records) <= builder.end(found) + _SLACK_NS)
    return np.where(is_around, found, -1)


def _last_launches(builder: TraceBuilder, records: Ints, streams: Ints, calls: Ints) -> Ints:
    """The call that last gave work to the stream that each record waits for."""
    table = builder.table
    found = np.full(len(records), -1)
    work = np.flatnonzero(builder.on_gpu)
    launches = look_up(table.correlation[calls], calls, table.correlation[work])
    for stream in set(streams[streams >= 0].tolist()):
        own = launches[(builder.lane[work] == stream) & (launches >= 0)]
        found[streams == stream] = _last_before(builder.end(own), own, table.start[records[streams == stream]])
    return found


def _last_before(keys: Ints, rows: Ints, limits: Ints) -> Ints:
    order = np.argsort(keys, kind="stable")
    return pick(rows[order], np.searchsorted(keys[order], limits) - 1)


def _is_silent(builder: TraceBuilder, threads: Ints, records: Ints) -> Mask:
    is_silent = np.zeros(len(records), bool)
    for thread in set(threads[threads >= 0].tolist()):
        spans = np.flatnonzero(builder.on_host & (builder.lane == thread))
        moments = np.sort(np.append(builder.table.start[spans], builder.end(spans)))
        rows = records[threads == thread]
        first, last = builder.table.start[rows] + _SLACK_NS, builder.end(rows) - _SLACK_NS
        is_silent[threads == thread] = np.searchsorted(moments, first) >= np.searchsorted(moments, last)
    return is_silent
