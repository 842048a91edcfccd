"""Bytes to `Trace`. Every vendor's and version's spelling ends here."""

import os
from contextlib import closing

from syncscope.read import kineto, xplane
from syncscope.read.damage import Damage
from syncscope.read.discover import find_traces
from syncscope.read.filenames import is_own_export
from syncscope.read.limits import NotATrace, OtherContent, Unreadable, named_errors
from syncscope.read.scanner import Scanner
from syncscope.read.source import Progress, open_content
from syncscope.read.spans import join_pairs
from syncscope.read.table import collect
from syncscope.read.unpack import as_utf8, peek
from syncscope.trace import Trace

__all__ = ["NotATrace", "find_traces", "read_trace"]


def read_trace(path: str | os.PathLike[str], progress: Progress | None = None) -> Trace:
    """Read a file, a URL, a member of a zip, or standard input for "-". `progress` gets the share read, 0 to 1."""
    source = os.fspath(path)
    damage = Damage()
    with named_errors(source):
        with open_content(source, damage, progress) as content:
            head, blocks = peek(content)
            if is_own_export(head):
                raise OtherContent("it is a timeline that syncscope exported; name the trace that it was made from")
            text = xplane.as_json(source, blocks, damage) if xplane.is_xplane(head) else as_utf8(head, blocks)
            scanner = Scanner(text, damage)
            with closing(scanner.batches()) as batches:
                table = collect(batches, damage)
        join_pairs(table, damage)
        if not len(table):
            raise Unreadable(f"{damage.cut.lower()} before its first event" if damage.cut else "it holds no events")
        if kineto.is_kineto(table):
            return kineto.to_trace(source, table, scanner.metadata, damage)

        from syncscope.read import tf1, xla

        if tf1.is_tf1(table):
            return tf1.to_trace(source, table, damage)
        if xla.is_xla(table):
            return xla.to_trace(source, table, damage)
        raise OtherContent("it is a Chrome trace, but not from the profiler of PyTorch, TensorFlow or JAX")
