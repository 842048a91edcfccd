"""Writes Kineto's trace, with the recorder's key added, under the name that TensorBoard looks for.

The key comes first and grows with the run. The events are compressed once, so that a new key costs only a copy:

    gzip header | deflated key, flushed | deflated events | checksum and size
"""

import json
import os
import re
import shutil
import socket
import struct
import tempfile
import time
import zlib
from collections.abc import Callable, Iterator, Set
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import IO, Any

import torch

from syncscope.inside.recorder.settings import TRACE_SUFFIX

FORMAT_VERSION = 1
STEP = "syncscope::step#"  # In the file it is ProfilerStep#.

_CHUNK_BYTES = 1 << 22
_QUICK_COMPRESSION = 3
_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"
_STEP_NAME = b'"ProfilerStep#'
_STEP_EVENT = re.compile(rb'"ph": *"X"(,\s*"cat": *"\w+",\s*"name": *"ProfilerStep#)')
_STEP_THREAD = re.compile(rb'("user_annotation",\s*"name": *"syncscope::step#\d+",\s*"pid": *\d+,\s*"tid": *)\d+')
_TRAILER = struct.Struct("<II")


@dataclass(frozen=True)
class _Events:
    """All that follows the key."""

    size: int
    checksum: int
    deflated_size: int
    file_size: int = 0


class TraceFile:
    """Each write replaces the whole file at once."""

    def __init__(self, directory: Path) -> None:
        self.path = directory / f"{_worker()}.{time.time_ns()}{TRACE_SUFFIX}"
        self._recording: dict[str, Any] = {}
        self._events: _Events | None = None

    def write(
        self, export: Callable[[str], object], recording: dict[str, Any], unfinished_step: str | None, threads: Set[int]
    ) -> None:
        """`unfinished_step` is renamed, so that no tool takes the tail after a loop for a step.

        Where a pool's `threads` took turns at the steps, all labels go on one of them, which is where tools look.
        """
        with tempfile.TemporaryDirectory() as scratch, Path(scratch, "deflated").open("w+b") as deflated:
            exported = Path(scratch, "trace.json")
            export(str(exported))
            with exported.open("rb") as source:
                events = _deflate(source, deflated, unfinished_step, threads)
            deflated.seek(0)
            self._put_together(recording, events, deflated)

    def update(self, changes: dict[str, Any]) -> None:
        """Does nothing if someone has moved, deleted or changed the file."""
        events = self._events
        if events is None or not self.path.is_file() or self.path.stat().st_size != events.file_size:
            return
        with self.path.open("rb") as old:
            old.seek(-events.deflated_size - _TRAILER.size, os.SEEK_END)
            self._put_together({**self._recording, **changes}, events, old)

    def _put_together(self, recording: dict[str, Any], events: _Events, deflated: IO[bytes]) -> None:
        # Not through add_metadata_json: Kineto turns the backslashes of JSON's escapes into slashes.
        key = json.dumps({"version": FORMAT_VERSION, **recording}, separators=(",", ":"))
        opening = f'{{\n  "syncscope": {key},'.encode()
        compressor = _compressor()
        with self._replacement() as target:
            target.write(_GZIP_HEADER + compressor.compress(opening) + compressor.flush(zlib.Z_FULL_FLUSH))
            end = target.tell() + events.deflated_size
            shutil.copyfileobj(deflated, target, _CHUNK_BYTES)
            target.truncate(target.seek(end))
            target.write(_TRAILER.pack(_checksum(opening, events), (len(opening) + events.size) & 0xFFFFFFFF))
        self._recording, self._events = recording, replace(events, file_size=end + _TRAILER.size)

    @contextmanager
    def _replacement(self) -> Iterator[IO[bytes]]:
        partial = self.path.with_name(f".{self.path.name}.tmp")
        partial.parent.mkdir(parents=True, exist_ok=True)  # The program may have cleared its output folder.
        try:
            with partial.open("wb") as target:
                yield target
            partial.replace(self.path)
        finally:
            partial.unlink(missing_ok=True)


def _compressor() -> Any:
    return zlib.compressobj(_QUICK_COMPRESSION, wbits=-zlib.MAX_WBITS)


def _deflate(source: IO[bytes], target: IO[bytes], unfinished_step: str | None, threads: Set[int]) -> _Events:
    compressor, size, checksum = _compressor(), 0, 0
    chunk = source.read(_CHUNK_BYTES).partition(b"{")[2]
    while chunk := chunk + source.readline():
        if len(threads) > 1:
            chunk = _STEP_THREAD.sub(rb"\g<1>%d" % min(threads), chunk + _rest_of_event(source))
        chunk = _with_step_names(chunk, unfinished_step)
        size, checksum = size + len(chunk), zlib.crc32(chunk, checksum)
        target.write(compressor.compress(chunk))
        chunk = source.read(_CHUNK_BYTES)
    target.write(compressor.flush())
    return _Events(size, checksum, target.tell())


def _rest_of_event(source: IO[bytes]) -> bytes:
    lines = [source.readline()]
    while lines[-1] and b"}" not in lines[-1]:
        lines.append(source.readline())
    return b"".join(lines)


def _with_step_names(chunk: bytes, unfinished_step: str | None) -> bytes:
    """A profiler of the program's own labels its steps even while it waits. Those labels become instants."""
    if _STEP_NAME in chunk:
        chunk = _STEP_EVENT.sub(rb'"ph": "i"\1', chunk).replace(_STEP_NAME, b'"syncscope::other-step#')
    if unfinished_step:
        chunk = chunk.replace(f'"{unfinished_step}"'.encode(), b'"syncscope::unfinished"')
    return chunk.replace(f'"{STEP}'.encode(), _STEP_NAME)


def _checksum(opening: bytes, events: _Events) -> int:
    """A CRC is linear, so zeros can stand in for the events, whose own is known."""
    with_opening, without = zlib.crc32(opening), 0
    zeros = memoryview(bytes(min(_CHUNK_BYTES, events.size)))
    for done in range(0, events.size, _CHUNK_BYTES):
        part = zeros[: events.size - done]
        with_opening, without = zlib.crc32(part, with_opening), zlib.crc32(part, without)
    return with_opening ^ without ^ events.checksum


def _worker() -> str:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank = torch.distributed.get_rank() if distributed else os.environ.get("RANK", "")
    name = f"{socket.gethostname()}_{os.getpid()}"
    return f"rank{rank}_{name}" if str(rank).isdecimal() else name
