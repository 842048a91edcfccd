"""A report from whatever a user points at: a trace, a folder of ranks or a saved JSON report."""

import io
import re
import sys
from collections.abc import Callable
from pathlib import Path

from syncscope.errors import FileError
from syncscope.findings.document import Report, decode_report, load_report

_HEAD_BYTES = 4096
# A report's own first key, or its first once a tool such as `jq -S` has sorted them.
_REPORT_START = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\{\s*"(schema_version|job|traces)"\s*:')


def load_or_analyze(paths: list[str], progress: Callable[[float], None] | None = None) -> Report:
    saved = {path: report for path in paths if (report := _saved_report(path))}
    if saved and len(paths) > 1:
        raise FileError(next(iter(saved)), "a saved report cannot be combined with other inputs; give it alone")
    if saved:
        return saved[paths[0]]

    from syncscope.analysis import analyze_paths

    return analyze_paths(paths, progress=progress).report


def _saved_report(path: str) -> Report | None:
    if path == "-":
        stream = sys.stdin.buffer
        is_report = isinstance(stream, io.BufferedReader) and _starts_as_report(stream.peek(_HEAD_BYTES))
        return decode_report(stream.read(), "standard input") if is_report else None
    file = Path(path)
    try:
        if file.is_fifo():  # As in `--baseline <(git show main:baseline.json)`; a look at its head would consume it
            return load_report(file)
        with file.open("rb") as content:
            head = content.read(_HEAD_BYTES)
    except OSError:
        return None  # A folder or a URL. Otherwise the reader says what is wrong with it
    return load_report(file) if _starts_as_report(head) else None


def _starts_as_report(head: bytes) -> bool:
    return bool(_REPORT_START.match(head.replace(b"\0", b""))) and b'"traceEvents"' not in head
