import bz2
import gzip
import io
import tracemalloc
import zipfile

import pytest
import zstandard
from read.tiny import document, op

from syncscope.errors import FileError
from syncscope.read import NotATrace, limits
from syncscope.read.limits import MIB


def peak_of_refusal(read, data, cause):
    tracemalloc.start()
    try:
        with pytest.raises(FileError, match=cause):
            read(data)
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    "data",
    [b'{"a":' * 10**5, b'{"traceEvents":[{"args":' + b"[" * 10**6, b'[{"ph":"X","args":' + b'{"a":' * 10**5],
    ids=["metadata", "args", "bare array"],
)
def test_nesting(read, data):
    with pytest.raises(FileError, match="nested deeper"):
        read(data)


@pytest.mark.parametrize("compress", [gzip.compress, zstandard.compress])
def test_a_bomb_is_refused_long_before_its_end(read, compress):
    bomb = compress(b'{"traceEvents":[') + compress(b" " * 8 * MIB) * 128
    assert peak_of_refusal(read, bomb, "times its size") < 16 * MIB


@pytest.mark.parametrize("compress", [gzip.compress, bz2.compress])
def test_a_flood_of_empty_members(read, compress):
    assert peak_of_refusal(read, gzip.compress(compress(b"") * 2_000_000, 1), "nearly empty members") < 16 * MIB


def test_the_ratios_of_layers_do_not_multiply(read):
    inner = gzip.compress(b'{"traceEvents":[') + gzip.compress(b" " * MIB, 1) * 200
    assert len(inner) > MIB * 200 / limits.MAX_PACKING_RATIO
    assert peak_of_refusal(read, zstandard.compress(inner), "times its size") < 16 * MIB


def test_a_zip_bomb(read):
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("a.json", b" " * 65 * MIB)
    assert peak_of_refusal(read, packed.getvalue(), "times its size") < MIB


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_the_size_limit_can_be_set(read, raw, monkeypatch, pack):
    monkeypatch.setenv(limits.MAX_UNPACKED_VARIABLE, str(len(raw) / 2 / limits.GIB))
    with pytest.raises(FileError, match=limits.MAX_UNPACKED_VARIABLE):
        read(pack(raw))


@pytest.mark.parametrize("opening", [b'{"note": "', b'{"traceEvents": [{"name": "', b'{"note": 1', b'{"'])
def test_an_endless_value(read, monkeypatch, opening):
    monkeypatch.setattr(limits, "MAX_VALUE_BYTES", MIB)
    assert peak_of_refusal(read, opening + b"1" * 40 * MIB, "longer than the limit") < 16 * MIB


def test_a_huge_broken_event_is_not_repaired(read):
    with pytest.raises(FileError, match="broken item"):
        read(b'{"traceEvents":[{"args":{"a":[inf,' + b"1," * 300_000 + b"1]}}]}")


def test_a_long_name_is_shortened(read):
    trace = read([op("k" * 2 * MIB, 1, 1), op("next", 2, 1)])
    assert trace.names == ("k" * limits.MAX_NAME_LENGTH, "next")


def test_names_together(read, monkeypatch):
    monkeypatch.setattr(limits, "MAX_NAME_BYTES", 10_000)
    with pytest.raises(FileError, match="names take more"):
        read([op(f"op{n}", n, 1) for n in range(100)])


def test_a_vocabulary_is_no_trace(read):
    with pytest.raises(NotATrace):
        read(b"{" + b"".join(b'"%d":1,' % n for n in range(10**5)))


def test_a_list_of_garbage(read):
    with pytest.raises(FileError, match="beyond repair"):
        read(b'{"traceEvents":[' + b'{"ph": : },' * 5000)


def test_memory_does_not_follow_the_size_of_the_text(read):
    data = document([op("aten::mm", n, 1, padding="x" * 2000) for n in range(20_000)])
    tracemalloc.start()
    try:
        assert len(read(data)) == 20_000
        assert tracemalloc.get_traced_memory()[1] < len(data) / 3
    finally:
        tracemalloc.stop()
