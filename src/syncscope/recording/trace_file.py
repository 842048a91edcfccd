"""Writes Kineto's trace, with the recorder's key added, under the name that TensorBoard looks for."""

import gzip
import json
import os
import socket
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from syncscope.recording.settings import TRACE_SUFFIX

FORMAT_VERSION = 1

_CHUNK_BYTES = 1 << 22
_QUICK_COMPRESSION = 3


def write_trace(
    directory: Path, export: Callable[[str], object], recording: dict[str, Any], unfinished_step: str | None
) -> Path:
    """`unfinished_step` is renamed, so that no tool takes the tail after a loop for a step."""
    path = directory / f"{_worker()}.{time.time_ns()}{TRACE_SUFFIX}"
    partial = path.with_name(f".{path.name}.tmp")
    # Not through add_metadata_json: Kineto turns the backslashes of JSON's escapes into slashes.
    key = json.dumps({"version": FORMAT_VERSION, **recording}, separators=(",", ":"))
    try:
        with tempfile.TemporaryDirectory() as scratch:
            exported = Path(scratch, "trace.json")
            export(str(exported))
            with exported.open("rb") as source, gzip.open(partial, "wb", _QUICK_COMPRESSION) as target:
                chunk = source.read(_CHUNK_BYTES).replace(b"{", f'{{\n  "syncscope": {key},'.encode(), 1)
                while chunk := chunk + source.readline():
                    if unfinished_step:
                        chunk = chunk.replace(f'"{unfinished_step}"'.encode(), b'"syncscope::unfinished"')
                    target.write(chunk)
                    chunk = source.read(_CHUNK_BYTES)
        return partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _worker() -> str:
    distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
    rank = torch.distributed.get_rank() if distributed else os.environ.get("RANK", "")
    name = f"{socket.gethostname()}_{os.getpid()}"
    return f"rank{rank}_{name}" if str(rank).isdecimal() else name
