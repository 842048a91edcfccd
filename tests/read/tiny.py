"""Tiny traces for the reader's tests, and a way to compare what it makes of them."""

import dataclasses
import gzip
import json

import msgspec
import numpy as np

from syncscope.trace import Kind, Role


def span(cat, name, ts, dur, pid=100, tid=100, **args):
    return {"ph": "X", "cat": cat, "name": name, "pid": pid, "tid": tid, "ts": ts, "dur": dur, "args": args}


def op(name, ts, dur, **args):
    return span("cpu_op", name, ts, dur, **args)


def call(name, ts, dur, **args):
    return span("cuda_runtime", name, ts, dur, **args)


def gpu(cat, name, ts, dur, device=0, stream=7, **args):
    return span(cat, name, ts, dur, pid=device, tid=stream, device=device, stream=stream, **args)


def names(kind, name, pid, tid=0):
    return {"ph": "M", "name": f"{kind}_name", "pid": pid, "tid": tid, "args": {"name": name}}


def document(events, **metadata):
    return json.dumps({**metadata, "traceEvents": events}).encode()


def recording(traces, name="harmless_item/before.stack.pt.trace.json.gz"):
    return gzip.decompress((traces / name).read_bytes())


def rows(trace):
    """(name, kind, role) of each event, in order."""
    return [(trace.name_of(event), Kind(trace.kind[event]), Role(trace.role[event])) for event in range(len(trace))]


def only(trace, name):
    [event] = np.flatnonzero(trace.name == trace.names.index(name))
    return int(event)


def warnings(trace):
    return {anomaly.code: anomaly.message for anomaly in trace.anomalies}


def content(trace, ignore=()):
    """Everything that a trace says about the program, in a form that == compares."""

    def plain(value):
        if dataclasses.is_dataclass(value):
            return {field.name: plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        if isinstance(value, msgspec.Struct):
            return {name: plain(each) for name, each in msgspec.structs.asdict(value).items()}
        return value.tolist() if isinstance(value, np.ndarray) else value

    return {key: value for key, value in plain(trace).items() if key not in {"source", "anomalies", *ignore}}
