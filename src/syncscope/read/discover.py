"""Expands folders and zips into the traces that they hold."""

import os
import re
from collections.abc import Iterable, Iterator

from syncscope.errors import FileError
from syncscope.read.damage import Damage
from syncscope.read.filenames import is_named_as_trace, is_own_export, likely_traces
from syncscope.read.limits import Unreadable, named_errors
from syncscope.read.source import MEMBER_MARK, STDIN, file_system, is_url, open_content, remote_errors, zip_members
from syncscope.read.unpack import as_utf8, peek

_SNIFF_BYTES = 256 * 1024
_TRACE_SIGN = re.compile(rb'(?<!\\)"(?:traceEvents|deviceProperties|distributedInfo)"\s*:|"ph"\s*:\s*"\w"')


def find_traces(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Paths that `read_trace` can open. A file that is named outright is kept, whatever it holds."""
    found: list[str] = []
    for given in paths:
        path = os.fspath(given)
        with named_errors(path):
            files = None if path == STDIN else _files_under(path)
            traces = _traces_in_file(path) if files is None else _traces_among(files)
        if not traces:
            raise FileError(path, "it holds no trace (such as *.pt.trace.json, *.json.gz or *.xplane.pb)")
        found += traces
    return list(dict.fromkeys(found))


def _files_under(path: str) -> list[str] | None:
    """None unless `path` is a folder."""
    if not is_url(path):
        return list(_walk(path)) if os.path.isdir(path) else None
    system, inner = file_system(path)
    with remote_errors(path):
        if MEMBER_MARK in path or system.isfile(inner) or not system.isdir(inner):
            return None
        prefix = inner.rstrip("/")
        return [path.rstrip("/") + name[len(prefix) :] for name in system.find(inner) if name.startswith(prefix)]


def _walk(top: str) -> Iterator[str]:
    os.scandir(top).close()  # os.walk passes over a folder that it may not read.
    for folder, subfolders, files in os.walk(top):
        subfolders[:] = [name for name in subfolders if not name.startswith(".")]
        yield from filter(os.path.isfile, (os.path.join(folder, name) for name in files))


def _traces_in_file(path: str) -> list[str]:
    # A pipe can be read only once, and read_trace explains a missing file.
    if MEMBER_MARK in path or not (is_url(path) or os.path.isfile(path)):
        return [path]
    members = zip_members(path)
    return [path] if members is None or len(members) == 1 else _traces_in_zip(path, members)


def _traces_in_zip(path: str, members: list[str]) -> list[str]:
    return list(filter(seems_a_trace, (path + MEMBER_MARK + name for name in likely_traces(members))))


def _traces_among(files: list[str]) -> list[str]:
    traces = []
    for file in likely_traces(files):
        if file.lower().endswith(".zip") and (members := zip_members(file)) is not None:
            traces += _traces_in_zip(file, members)
        elif seems_a_trace(file):
            traces.append(file)
    return traces


def seems_a_trace(path: str) -> bool:
    """Tells traces from reports, settings and results. A file that cannot be opened stays, so that it is reported."""
    if is_named_as_trace(path):
        return True
    start = b""
    try:
        with open_content(path, Damage()) as content:
            for block in as_utf8(*peek(content)):
                start += block
                if len(start) >= _SNIFF_BYTES:
                    break
    except (OSError, Unreadable, FileError):
        return True
    if not start.strip():
        return re.search(r"trace|rank|worker", os.path.basename(path), re.IGNORECASE) is not None
    return _TRACE_SIGN.search(start) is not None and not is_own_export(start)
