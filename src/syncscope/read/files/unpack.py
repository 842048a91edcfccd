"""Streams of byte blocks: decompression and text encodings, told by content and never by suffix."""

import codecs
import itertools
import json
import re
import struct
from collections.abc import Callable, Iterator
from typing import BinaryIO, Protocol, cast

from isal import igzip_lib

from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.limits import Unreadable

Blocks = Iterator[bytes]

BLOCK_BYTES = 1024 * 1024
HEAD_BYTES = 512
ZIP_MAGIC = b"PK\x03\x04"
CUT_OFF = "The file is cut off"


class _Decompressor(Protocol):
    @property
    def eof(self) -> bool: ...
    @property
    def needs_input(self) -> bool: ...
    @property
    def unused_data(self) -> bytes: ...
    def decompress(self, data: bytes, /, max_length: int) -> bytes: ...


def peek(blocks: Blocks) -> tuple[bytes, Blocks]:
    """The first bytes of a stream, and the stream with them put back."""
    head = b""
    while len(head) < HEAD_BYTES and (block := next(blocks, None)) is not None:
        head += block
    return head[:HEAD_BYTES], itertools.chain([head], blocks)


def unpacked(blocks: Blocks, damage: Damage, packed_share: float = 1.0) -> Blocks:
    """The content under every layer of compression. Where a layer is cut or corrupt, all that precedes the fault.

    `packed_share` is how much of their size the blocks took in a zip.
    """
    packed_size = 0

    def measured(outermost: Blocks) -> Blocks:
        nonlocal packed_size
        for block in outermost:
            packed_size += len(block)
            yield block

    def within_limits(layer: Blocks) -> Blocks:
        """Against the file's own size, or the ratios of the layers would multiply."""
        size = 0
        for block in layer:
            size += len(block)
            check_size(size, int(packed_size * packed_share))
            yield block

    blocks = measured(blocks)
    for _ in range(limits.MAX_LAYERS + 1):
        head, blocks = peek(blocks)
        unpack = next((unpack for magic, unpack in _FORMATS if head.startswith(magic)), None)
        if head[257:262] == b"ustar":
            raise Unreadable("it is a tar archive; unpack it and name the folder")
        if unpack is None:
            return blocks
        blocks = within_limits(unpack(blocks, damage))
    raise Unreadable(f"it is compressed more than {limits.MAX_LAYERS} times over")


def as_utf8(head: bytes, blocks: Blocks) -> Blocks:
    encoding = json.detect_encoding(head)
    if encoding == "utf-8":
        return blocks
    if encoding == "utf-8-sig":
        return itertools.chain([next(blocks).removeprefix(codecs.BOM_UTF8)], blocks)
    decoder = codecs.getincrementaldecoder(encoding)("replace")
    return (decoder.decode(block).encode() for block in blocks)


def check_size(size: int, packed_size: int) -> None:
    if size > (most := limits.max_unpacked_bytes()):
        raise Unreadable(
            f"it holds more than the limit of {most / limits.GIB:g} GiB; record fewer steps, "
            f"or raise {limits.MAX_UNPACKED_VARIABLE}"
        )
    if size > limits.RATIO_APPLIES_FROM and size > packed_size * limits.MAX_PACKING_RATIO:
        raise Unreadable(
            f"it unpacks to more than the limit of {limits.MAX_PACKING_RATIO} times its size, which no real trace does"
        )


def _inflate(blocks: Blocks, damage: Damage, start: Callable[[], _Decompressor], next_member: bytes | None) -> Blocks:
    decompressor = start()
    data: bytes | None = b""
    members = size = 0
    while True:
        if decompressor.eof:
            data = decompressor.unused_data
            while len(data) < HEAD_BYTES and (more := next(blocks, None)) is not None:
                data += more
            if next_member is None or not data.startswith(next_member):
                _refuse_another_trace(data)
                return
            members += 1
            if members > limits.MAX_SMALL_MEMBERS + size // limits.MEMBER_BYTES:
                raise Unreadable(f"it has more than the limit of {limits.MAX_SMALL_MEMBERS:,} nearly empty members")
            decompressor = start()
        elif decompressor.needs_input:
            data = next(blocks, None)
        try:
            block = decompressor.decompress(data or b"", max_length=BLOCK_BYTES)
        except Exception as error:  # Each library has its own class for corrupt data.
            damage.note_corruption(error)
            return
        if data is None and not block and not decompressor.eof:
            damage.cut = damage.cut or CUT_OFF
            return
        data = b""
        size += len(block)
        yield block


def _refuse_another_trace(rest: bytes) -> None:
    """After a packed stream there can be padding, or the next member of a zip whose index is lost."""
    packings = tuple(magic for magic, _ in _FORMATS if magic != ZIP_MAGIC)
    if rest.startswith(packings) or re.match(rb'\s*[\[{]\s*["{]', rest):
        raise Unreadable("it joins files that are packed in different ways; name each on its own")


def _gzip(blocks: Blocks, damage: Damage) -> Blocks:
    return _inflate(blocks, damage, lambda: igzip_lib.IgzipDecompressor(igzip_lib.DECOMP_GZIP), b"\x1f\x8b")


def _bzip2(blocks: Blocks, damage: Damage) -> Blocks:
    import bz2

    return _inflate(blocks, damage, bz2.BZ2Decompressor, b"BZh")


def _xz(blocks: Blocks, damage: Damage) -> Blocks:
    import lzma

    return _inflate(blocks, damage, lambda: lzma.LZMADecompressor(memlimit=256 * limits.MIB), b"\xfd7zXZ")


class _BlockFile:
    def __init__(self, blocks: Blocks) -> None:
        self._blocks = filter(None, blocks)

    def read(self, _size: int) -> bytes:
        return next(self._blocks, b"")


def _zstd(blocks: Blocks, damage: Damage) -> Blocks:
    import zstandard

    reader = zstandard.ZstdDecompressor().stream_reader(cast(BinaryIO, _BlockFile(blocks)), read_across_frames=True)
    try:
        while block := reader.read(BLOCK_BYTES):
            yield block
    except zstandard.ZstdError as error:
        damage.note_corruption(error)


def _first_zip_member(blocks: Blocks, damage: Damage) -> Blocks:
    """For a zip whose index is out of reach: a cut takes the index first, since it stands at the end."""
    damage.lost_zip_index = True
    data = b""
    for block in blocks:
        data += block
        while len(data) >= 30 and data.startswith(ZIP_MAGIC):
            method, size, name_length, extra_length = struct.unpack_from("<8xH8xI4xHH", data)
            start = 30 + name_length + extra_length
            if len(data) < start + size * (is_folder := data[30 : 30 + name_length].endswith(b"/")):
                break
            if is_folder:
                data = data[start + size :]
                continue
            rest = itertools.chain([data[start:]], blocks)
            yield from _inflate(rest, damage, igzip_lib.IgzipDecompressor, None) if method else rest
            return
        if len(data) >= 30 and not data.startswith(ZIP_MAGIC):
            break
    damage.cut = CUT_OFF


_FORMATS: list[tuple[bytes, Callable[[Blocks, Damage], Blocks]]] = [
    (b"\x1f\x8b", _gzip),
    (b"\x28\xb5\x2f\xfd", _zstd),
    (b"\x50\x2a\x4d\x18", _zstd),  # pzstd opens with a skippable frame.
    (b"BZh", _bzip2),
    (b"\xfd7zXZ\x00", _xz),
    (ZIP_MAGIC, _first_zip_member),
]
