"""Bytes to `Trace`. Every vendor's and version's spelling ends here."""

import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

from syncscope.read import limits
from syncscope.read.building.merged import Process, split_processes
from syncscope.read.building.spans import join_pairs
from syncscope.read.damage import Damage
from syncscope.read.decoding.scanner import Scanner
from syncscope.read.decoding.table import Table, collect
from syncscope.read.files import formats
from syncscope.read.files.discover import find_traces
from syncscope.read.files.filenames import is_own_export
from syncscope.read.files.source import Progress, open_content
from syncscope.read.files.unpack import Blocks, as_utf8, peek
from syncscope.read.limits import NotATrace, OtherContent, Unreadable, named_errors
from syncscope.read.parts import Part, part_path, split_part
from syncscope.read.pytorch import kineto
from syncscope.read.tensorflow_jax import xplane
from syncscope.trace import Trace

__all__ = ["NotATrace", "find_traces", "read_trace", "read_traces"]


def read_trace(path: str | os.PathLike[str], progress: Progress | None = None) -> Trace:
    """As `read_traces`, for a path that must name one trace."""
    given = os.fspath(path)
    with closing(read_traces(given, progress)) as traces:
        trace = next(traces)
    if trace.source != given:
        with named_errors(given):
            raise Unreadable(f"it holds several traces; name one, such as {trace.source}")
    return trace


def read_traces(path: str | os.PathLike[str], progress: Progress | None = None) -> Generator[Trace, None, None]:
    """The traces in a file, a URL, a member of a zip, or standard input for "-". `progress` gets the share read.

    A file's only trace has the path as its source. Each of several has a path of its own, which reads just that one.
    """
    file, wanted = split_part(os.fspath(path))
    passed = []
    with named_errors(file), closing(_parts(file, progress)) as parts:
        for part in parts:
            if wanted in ("", part.name):
                yield part.build(part_path(file, part.name))
                if wanted:
                    return
            passed.append(part.name)
        if wanted:
            held = f"its traces are {', '.join(passed[:8])}" if any(passed) else "it holds one trace"
            raise Unreadable(f"it has no #{wanted}; {held}")


def _parts(file: str, progress: Progress | None) -> Generator[Part, None, None]:
    damage = Damage()
    with open_content(file, damage, progress) as content:
        head, blocks = peek(content)
        formats.refuse_other_content(head)
        if is_own_export(head):
            raise OtherContent("it is a timeline that syncscope exported; name the trace that it was made from")
        if head.startswith((formats.SQLITE_MAGIC, formats.NSIGHT_REPORT_MAGIC)):
            from syncscope.read import nsight

            yield from nsight.read_parts(file, head, blocks, damage, progress)
        else:
            text = xplane.as_json(file, blocks, damage) if xplane.is_xplane(head) else as_utf8(head, blocks)
            yield from _json_parts(text, damage)


def _json_parts(text: Blocks, damage: Damage) -> Iterator[Part]:
    """Files that were joined with `cat` hold one document after another."""
    scanner = Scanner(text, damage)
    for number in range(1, limits.MAX_PARTS + 1):
        with closing(scanner.batches()) as batches:
            table = collect(batches, damage)
        join_pairs(table, damage)
        if not len(table):
            cause = f"{damage.cut.lower()} before its first event" if damage.cut else "it holds no events"
            raise Unreadable(f"in trace {number} of the file, {cause}" if number > 1 or scanner.has_more else cause)
        name = f"trace{number}" if number > 1 or scanner.has_more else ""
        own_damage = damage.take(is_last=not scanner.has_more)
        if processes := split_processes(table):
            for process in processes:
                build = partial(_process_trace, process, scanner.metadata, own_damage)
                yield Part(f"{name}#{process.part}".lstrip("#"), build)
        else:
            yield Part(name, partial(_to_trace, table, scanner.metadata, own_damage))
        if not scanner.has_more:
            return
    raise Unreadable(f"it holds more than the limit of {limits.MAX_PARTS:,} traces")


def _process_trace(process: Process, metadata: Mapping[str, Any], damage: Damage, source: str) -> Trace:
    """A merged file keeps the metadata of one of its ranks."""
    shared = {key: value for key, value in metadata.items() if key not in ("syncscope", "host_name")}
    trace = _to_trace(process.table, shared, replace(damage, repairs=damage.repairs.copy()), source)
    return replace(trace, rank=process.rank)


def _to_trace(table: Table, metadata: Mapping[str, Any], damage: Damage, source: str) -> Trace:
    if kineto.is_kineto(table):
        return kineto.to_trace(source, table, metadata, damage)

    from syncscope.read.tensorflow_jax import tf1, xla

    if tf1.is_tf1(table):
        return tf1.to_trace(source, table, damage)
    if xla.is_xla(table):
        return xla.to_trace(source, table, damage)
    raise OtherContent("it is a Chrome trace, but not from the profiler of PyTorch, TensorFlow or JAX")
