import contextlib
import gzip
import json
from decimal import Decimal

import pytest
from hypothesis import HealthCheck, example, given, settings
from hypothesis import strategies as st
from read.mutations import SAMPLES, check_promises, damaged
from read.tiny import document, op, recording, warnings

from syncscope.errors import FileError
from syncscope.read.decoding import pieces
from syncscope.read.decoding.broken_json import Incomplete, Parser
from syncscope.read.decoding.values import Numeral, to_nanoseconds
from syncscope.read.files import unpack

seeded = settings(derandomize=True, database=None, deadline=None, suppress_health_check=list(HealthCheck))

# Text that looks like the structure around it
tricky = st.lists(st.sampled_from(["}", "{", ",", "},{", '"', "\\", "]", "[", ":", " ", "é", "\n", '"ph":"X"'])).map(
    "".join
)
texts = tricky | st.text()
values = st.recursive(
    st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.floats(allow_nan=False, allow_infinity=False) | texts,
    lambda inner: st.lists(inner, max_size=4) | st.dictionaries(texts, inner, max_size=4),
    max_leaves=12,
)
layouts = st.fixed_dictionaries(
    {
        "indent": st.sampled_from([None, 0, 2]),
        "separators": st.sampled_from([(",", ":"), (" , ", " : ")]),
        "ensure_ascii": st.booleans(),
        "sort_keys": st.booleans(),
    }
)


def with_floats(value):
    if isinstance(value, dict):
        return {key: with_floats(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(with_floats, value))
    return float(value) if isinstance(value, Numeral) else value


@seeded
@given(st.lists(values), layouts)
def test_the_lenient_parser_leaves_valid_json_alone(value, layout):
    parser = Parser(json.dumps(value, **layout).encode())
    assert with_floats(parser.value()) == value
    assert not parser.repairs


@seeded
@given(st.lists(values, max_size=3), layouts)
@example([{"aten::item": None, "a: 1}]": 2}], {})
def test_the_start_of_valid_json_is_incomplete_and_never_malformed(value, layout):
    text = json.dumps(value, **layout).encode()
    for length in range(len(text)):
        with pytest.raises(Incomplete):
            Parser(text[:length]).value()


@seeded
@given(st.lists(st.tuples(texts, values), min_size=1, max_size=12), values, layouts, st.integers(8, 400))
def test_any_cut_into_pieces_is_safe(read, monkeypatch, contents, trailer, layout, piece_bytes):
    monkeypatch.setattr(pieces, "PIECE_BYTES", piece_bytes)
    monkeypatch.setattr(unpack, "BLOCK_BYTES", piece_bytes)
    events = [op(f"aten::{name}", n, 1, extra=[{"ph": "X"}, {"a": extra}]) for n, (name, extra) in enumerate(contents)]
    decoys = [op("decoy", 1, 1, extra=trailer)] * 2
    trace = read(gzip.compress(json.dumps({"a": decoys, "traceEvents": events, "z": decoys}, **layout).encode()))
    assert list(map(trace.name_of, range(len(trace)))) == [event["name"] for event in events]
    assert trace.anomalies == ()


@seeded
@given(st.integers(0, 4 * 10**18))
def test_times_are_exact(read, nanoseconds):
    text = f"{Decimal(nanoseconds) / 1000:f}"
    assert read(b'[{"ph":"X","cat":"kernel","ts":%s}]' % text.encode()).origin_ns == nanoseconds
    assert to_nanoseconds(text.replace(".", ",")) == nanoseconds


def test_a_cut_at_any_byte_keeps_the_events_before_it(read):
    events = [op(f'a"}},{{\\{n}é', n, 1.5, shapes=[[1], []]) for n in range(3)]
    text = document(events)
    ends = [text.index(piece) + len(piece) for piece in (json.dumps(event).encode() for event in events)]
    for length in range(ends[0], len(text)):
        trace = read(text[:length])
        assert (len(trace), list(warnings(trace))) == (sum(end <= length for end in ends), ["truncated"])


@pytest.mark.parametrize("first_seed", range(0, 300, 100))
def test_damage_gives_a_sound_trace_or_a_clear_error(read, traces, first_seed):
    samples = [recording(traces, name) for name in SAMPLES]
    readable = 0
    for seed in range(first_seed, first_seed + 100):
        with contextlib.suppress(FileError):
            check_promises(read(damaged(samples, seed)))
            readable += 1
    assert readable > 75
