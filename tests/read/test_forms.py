"""Valid ways to write and pack one trace. Each gives the same result, with no warning."""

import bz2
import gzip
import io
import json
import lzma
import random
import zipfile

import pytest
import zstandard
from read.tiny import content, op, span, warnings

METADATA = ("origin_ns", "device_names", "device_bytes")


def zipped(data, method=zipfile.ZIP_DEFLATED):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", method) as archive:
        archive.mkdir("run")
        archive.writestr("run/profile", data)
    return packed.getvalue()


def in_two(compress):
    return lambda data: compress(data[:5000]) + compress(data[5000:])


PACKINGS = {
    "gzip": gzip.compress,
    "gzip in two members": in_two(gzip.compress),
    "gzip twice": lambda data: gzip.compress(gzip.compress(data)),
    "zstd": zstandard.compress,
    "zstd in two frames": in_two(zstandard.compress),
    "bzip2": bz2.compress,
    "xz": lzma.compress,
    "zip": zipped,
    "zip, stored": lambda data: zipped(data, zipfile.ZIP_STORED),
    "gzip in zip": lambda data: zipped(gzip.compress(data)),
}
LAYOUTS = {
    "minified": lambda raw: json.dumps(json.loads(raw), separators=(",", ":")).encode(),
    "sorted keys and tabs": lambda raw: json.dumps(json.loads(raw), indent="\t", sort_keys=True).encode(),
    "events first": lambda raw: json.dumps(dict(reversed(json.loads(raw).items()))).encode(),
    "comma first": lambda raw: raw.replace(b"},\n", b"}\n,"),
    "crlf": lambda raw: raw.replace(b"\n", b"\r\n"),
    "cr": lambda raw: raw.replace(b"\n", b"\r"),
    **{
        encoding: lambda raw, encoding=encoding: raw.decode().encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-be", "utf-16-le", "utf-32", "utf-32-be")
    },
}


@pytest.mark.parametrize("form", [*PACKINGS, *LAYOUTS])
def test_same_trace(read, raw, clean, small_pieces, form):
    trace = read((PACKINGS | LAYOUTS)[form](raw))
    assert (content(trace), trace.anomalies) == (content(clean), ())


@pytest.mark.parametrize("seed", range(3))
def test_event_order_does_not_matter(read, raw, clean, seed):
    parsed = json.loads(raw)
    random.Random(seed).shuffle(parsed["traceEvents"])
    assert content(read(json.dumps(parsed).encode())) == content(clean)


@pytest.mark.parametrize(
    ("opening", "separator", "closing", "codes"),
    [("[", ",", "]", []), ("[", ",\n", "", ["repaired"]), ("[", ",", ",\n", ["repaired"]), ("", "\n", "\n", [])],
)
def test_events_alone(read, raw, clean, small_pieces, opening, separator, closing, codes):
    trace = read((opening + separator.join(map(json.dumps, json.loads(raw)["traceEvents"])) + closing).encode())
    assert (content(trace, METADATA), list(warnings(trace))) == (content(clean, METADATA), codes)


@pytest.mark.parametrize("order", ["as written", "by time", "shuffled", "by time, with bare ends"])
def test_begin_and_end_pairs(read, raw, clean, order):
    parsed = json.loads(raw)
    events = []
    for event in parsed["traceEvents"]:
        if event["ph"] != "X" or ("bare" in order and event["cat"] not in ("cpu_op", "cuda_runtime")):
            events.append(event)
            continue
        end = {"ph": "E", "pid": event["pid"], "tid": event["tid"], "ts": round(event["ts"] + event.pop("dur"), 3)}
        events += [event | {"ph": "B"}, end if "bare" in order else end | {"name": event["name"]}]
    if order == "shuffled":
        random.Random(0).shuffle(events)
    elif order != "as written":
        events.sort(key=lambda event: event["ts"])
    trace = read(json.dumps(parsed | {"traceEvents": events}).encode())
    assert (trace.start.tolist(), trace.anomalies) == (clean.start.tolist(), ())
    assert trace.end.tolist() == pytest.approx(clean.end.tolist(), abs=1)
    assert content(trace, ["end"]) == content(clean, ["end"])


def test_pairs_that_share_an_instant_and_a_begin_with_no_end(read):
    def half(phase, ts, name=None):
        return span("cpu_op", name, ts, None) | {"ph": phase}

    trace = read([half("B", 0, "outer"), half("B", 5, "empty"), half("E", 5), half("E", 9)])
    assert (trace.end - trace.start).tolist() == [9000, 0]
    trace = read([op("whole", 1, 1), half("B", 5, "open")])
    assert (trace.names, list(warnings(trace))) == (("whole",), ["unpaired-events"])


@pytest.mark.parametrize("packing", ["plain", "gzip", "zstd in blocks", "zip", "zip, stored", "xz", "padded with NUL"])
def test_a_cut_file_gives_its_whole_part(read, raw, clean, packing):
    def zstd_in_blocks(data):
        return b"".join(zstandard.compress(data[start : start + 4096]) for start in range(0, len(data), 4096))

    packed = (PACKINGS | {"zstd in blocks": zstd_in_blocks}).get(packing, bytes)(raw)
    trace = read(packed[: len(packed) * 8 // 10] + b"\0" * 999 * ("NUL" in packing))
    assert (trace.anomalies[0].code, trace.anomalies[0].lowers_confidence) == ("truncated", True)
    assert len(trace) < len(clean)
    assert set(trace.names) <= set(clean.names)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_after_the_last_event_loses_nothing(read, raw, clean, pack):
    trace = read(pack(raw.rstrip())[:-6])
    [anomaly] = trace.anomalies
    assert (anomaly.code, anomaly.lowers_confidence, content(trace)) == ("truncated", False, content(clean))


def test_a_wrong_checksum_is_reported(read, raw, small_pieces):
    packed = gzip.compress(raw)
    assert "corrupt" in warnings(read(packed[:-8] + b"\1\2\3\4" + packed[-4:]))["truncated"]
