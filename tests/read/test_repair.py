import re

import pytest
from read.tiny import content, document, op, warnings

NAME = b'"aten::item"'


@pytest.mark.parametrize(
    ("written", "meant", "kind"),
    [
        (b'{"kind": "layer"}(3): call', None, "unescaped quotes"),
        (b'{"a": "b", "name": "d"}(3): call', None, "unescaped quotes"),
        (b'{"a": {"b": "c"}, "d": ["e", "f"]}', None, "unescaped quotes"),
        (b'{"a": "b"}, {"c": "d"}', None, "unescaped quotes"),
        (b'a 5" disk', None, "unescaped quotes"),
        (b'f(5" disk', None, "unescaped quotes"),
        (b'"quoted"', None, "unescaped quotes"),
        (b'say "a", "b"', None, "unescaped quotes"),
        (b'mode="a", size="b"', None, "unescaped quotes"),
        (b'x["a"]', None, "unescaped quotes"),
        (b"first\nsecond\x01\x00\t", None, "control characters"),
        (rb"lib\nn\modules\linear.py(9): call", None, "backslashes"),
        (rb"C:\users\x.py(9): call", None, "backslashes"),
        (b"C:\\logs\\", None, "backslashes"),
        (b"\xf0\x28\xff(0): \x9c", "\ufffd(\ufffd(0): \ufffd", "invalid Unicode"),
        (rb"half \ud83d pair", "half \ufffd pair", "invalid Unicode"),
    ],
)
def test_broken_strings(read, raw, clean, small_pieces, written, meant, kind):
    trace = read(raw.replace(NAME, b'"' + written + b'"'))
    renamed = {"aten::item": meant or written.decode()}
    assert [trace.name_of(e) for e in range(len(trace))] == [
        renamed.get(name, name) for name in map(clean.name_of, range(len(clean)))
    ]
    ignored = ("name", "names", "frames")
    assert content(trace, ignored) == content(clean, ignored)
    assert list(warnings(trace)) == ["repaired"]
    assert f"{kind}: {raw.count(NAME)})" in warnings(trace)["repaired"]


def test_a_windows_path_that_happens_to_be_valid_json(read):
    trace = read(rb'[{"ph": "X", "cat": "python_function", "name": "torch\nn\functional.py(12): relu", "ts": 1}]')
    assert [frame.file for frame in trace.frames.values()] == [r"torch\nn\functional.py"]
    assert "backslashes: 1" in warnings(trace)["repaired"]


@pytest.mark.parametrize(
    ("pattern", "replacement", "kind"),
    [
        *[
            (rb'(GB/s\)": )[\d.e+-]+', rb"\g<1>" + word, "non-finite")
            for word in (b"inf", b"-inf", b"NaN", b"-nan(ind)", b"-Infinity", b"1.#INF")
        ],
        (rb'(per SM": \d+)\.', rb"\1,", "decimal comma"),
        (rb'("(?:ts|dur)": \d+)\.', rb"\1,", "decimal comma"),
        (rb'("ts": \d+)(\d{3})(\d{3})\.', rb"\1,\2,\3.", "decimal comma"),
        (rb'("pid": \d)(\d{3})\b', rb"\1,\2", "decimal comma"),
        (rb'("ts": )([\d.]+)', rb'\1"\2"', "quoted numbers"),
        (rb'("(?:dur|correlation|External id|stream|bytes|pid)": )([\d.]+)', rb'\1"\2"', "quoted numbers"),
        (rb'("cbid": )\d+', rb"\1", "malformed values"),
        (rb'("cbid": )\d+', rb"\1None", "malformed values"),
        (rb'("Ev Idx": \d+)', rb"\1,", "commas"),
        (rb"\},\n  \{", b"}\n  {", "commas"),
        (rb"\}\n  \],", b"},\n  ],", "commas"),
        (rb'"trace.json"', rb'"C:\\out\\"trace".json"', "quotes"),
        (rb'"Input Strides": \[', rb'"Input Strides": ["a "float" b", ', "quotes"),
        (rb"\Z", b"Segmentation fault", "after the trace"),
        (rb"\A", b"[W1225 kineto] a log line\n", "before or after"),
    ],
)
def test_faults_that_lose_nothing(read, raw, clean, small_pieces, pattern, replacement, kind):
    damaged = re.sub(pattern, replacement, raw)
    assert damaged != raw
    trace = read(damaged)
    assert content(trace) == content(clean)
    assert list(warnings(trace)) == ["repaired"]
    assert kind in warnings(trace)["repaired"]


def test_what_looks_like_a_bad_number_inside_a_string_stays(read, small_pieces):
    name = '": 1,5, "rate": inf}'
    text = document([op(name, n, 1, rate=float("nan")) for n in range(99)])
    trace = read(text)
    assert trace.names == (name,)
    assert "huge numbers: 99)" in warnings(trace)["repaired"]


@pytest.mark.parametrize("huge", [b"1e999", b"9" * 5000, b"18446744073709551615"])
def test_huge_numbers_in_fields_that_are_not_needed(read, raw, clean, huge):
    assert content(read(re.sub(rb'("(?:cbid|context)": )\d+', rb"\g<1>" + huge, raw))) == content(clean)


@pytest.mark.parametrize("garbage", [b'"aten::item', b"@@: {{", b'"x" : : ]'])
def test_an_event_beyond_repair_costs_only_itself(read, raw, clean, garbage):
    trace = read(raw.replace(NAME, garbage, 1))
    assert len(trace) == len(clean) - 1
    assert list(warnings(trace)) == ["unreadable-events"]
