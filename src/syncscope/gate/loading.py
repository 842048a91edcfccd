"""A report from whatever a user points at: a trace, a folder of ranks or a saved JSON report."""

import io
import re
import shutil
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

from syncscope.errors import FileError
from syncscope.findings.document import Report, decode_report, load_report

_HEAD_BYTES = 4096
# Any key of a report may come first, once another tool has saved it again.
_REPORT_START = re.compile(rb'(\xef\xbb\xbf|\xff\xfe|\xfe\xff)?\s*\{\s*"(schema_version|traces|job|warnings)"\s*:')


def load_or_analyze(paths: list[str], progress: Callable[[float], None] | None = None) -> Report:
    if len(paths) == 1 and _is_pipe(paths[0]):
        return _from_pipe(paths[0], progress)
    saved = {path: report for path in paths if (report := _saved_report(path))}
    if saved and len(paths) > 1:
        raise FileError(next(iter(saved)), "a saved report cannot be combined with other inputs; give it alone")
    if saved:
        return saved[paths[0]]

    from syncscope.analysis import analyze_paths

    return analyze_paths(paths, progress=progress).report


def _is_pipe(path: str) -> bool:
    try:
        return Path(path).is_fifo()
    except OSError:
        return False


def _from_pipe(path: str, progress: Callable[[float], None] | None) -> Report:
    """As in `--baseline <(git show main:baseline.json)`. A look at a pipe's head consumes it, so it is copied."""
    with tempfile.NamedTemporaryFile() as copy:
        try:
            with open(path, "rb") as pipe:
                shutil.copyfileobj(pipe, copy)
            copy.flush()
            report = load_or_analyze([copy.name], progress)
        except OSError as error:
            raise FileError(path, error.strerror or str(error)) from None
        except FileError as error:
            raise FileError(path, error.cause) from None
    for trace in report.traces:
        trace.path = trace.path.replace(copy.name, path)
    return report


def _saved_report(path: str) -> Report | None:
    if path == "-":
        stream = sys.stdin.buffer
        is_report = isinstance(stream, io.BufferedReader) and _starts_as_report(stream.peek(_HEAD_BYTES))
        return decode_report(stream.read(), "standard input") if is_report else None
    file = Path(path)
    try:
        if not file.is_file():
            return None
        with file.open("rb") as content:
            head = content.read(_HEAD_BYTES)
    except OSError:
        return None  # The reader says what is wrong with it
    return load_report(file) if _starts_as_report(head) else None


def _starts_as_report(head: bytes) -> bool:
    return bool(_REPORT_START.match(head.replace(b"\0", b""))) and b'"traceEvents"' not in head
