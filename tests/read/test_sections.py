"""The narrow decoders of Kineto's sections must read what the general decoder reads."""

import pytest
from read.tiny import call, content, document, gpu, op, span

from syncscope.read.decoding import batch, pieces

FLOW = {"ph": "s", "id": 1, "pid": 100, "tid": 100, "ts": 5, "cat": "ac2g", "name": "ac2g"}
SHAPES = {"Input Dims": [[2, 3], [3, 4]], "Input type": ["float", "float"], "Concrete Inputs": ["", ""]}
ALL_REDUCE = {"Collective name": "allreduce", "In msg nelems": 8, "dtype": "Float", "Process Group Ranks": "[0, 1]"}
MEMORY = {"Device Id": 0, "Total Allocated": 64, "Total Reserved": 128}


def read_both_ways(read, monkeypatch, text):
    """The trace, after a check against the general decoder, and the number of pieces that had a section's decoder."""
    narrow, decode_section = [], batch.decode_section
    monkeypatch.setattr(batch, "decode_section", lambda *given: narrow.append(decode_section(*given)) or narrow[-1])
    trace = read(text)
    monkeypatch.setattr(batch, "decode_section", lambda *_: None)
    general = read(text)
    assert (content(trace), trace.anomalies) == (content(general), general.anomalies)
    return trace, sum(map(bool, narrow))


def test_a_real_trace(read, raw, small_pieces, monkeypatch):
    _, narrow = read_both_ways(read, monkeypatch, raw)
    assert narrow > 0.5 * len(raw) / (2 * pieces.PIECE_BYTES)


@pytest.mark.parametrize(
    ("event", "holds"),
    [
        (op("aten::mm", 0, 5, **SHAPES, **{"Sequence number": 3}), lambda trace: len(trace.operator_inputs) == 60),
        (op("record_param_comms", 0, 5, **ALL_REDUCE), lambda trace: len(trace.collectives) == 60),
        (gpu("kernel", "ncclDevKernel_AllReduce", 0, 5, **ALL_REDUCE), lambda trace: len(trace.collectives) == 60),
        (
            gpu("gpu_memcpy", "Memcpy PtoP", 0, 5, bytes=8, fromDevice=0, toDevice=1),
            lambda t: len(t.peer_devices) == 60,
        ),
        (call("hipMemcpyAsync", 0, 5, kind="2", size=8), lambda trace: (trace.nbytes == 8).sum() == 60),
        (op("[memory]", 0, 5, **MEMORY), lambda trace: len(trace.memory) == 60),
        (span("python_function", "a.py(1): f", 0, 5, **{"Python id": 1}), lambda trace: len(trace) == 61),
    ],
)
def test_each_kind_of_event_keeps_its_arguments(read, monkeypatch, event, holds):
    monkeypatch.setattr(pieces, "PIECE_BYTES", 1000)
    events = [each for at in range(60) for each in (event | {"ts": 10 * at}, FLOW)]
    trace, narrow = read_both_ways(read, monkeypatch, document([*events, op("aten::add", 0, 1000)]))
    assert narrow
    assert holds(trace)
