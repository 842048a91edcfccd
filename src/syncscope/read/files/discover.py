"""Expands folders and zips into the traces that they hold.

Every entry point finds its files here. `launches` groups them into launches and profiling cycles, and `log_directory`
joins the two for a folder that is still being written to, and tells when each file is whole.
"""

import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from syncscope.errors import FileError
from syncscope.read.damage import Damage
from syncscope.read.files.filenames import is_named_as_trace, is_own_export, likely_traces, own_path
from syncscope.read.files.formats import SQLITE_MAGIC
from syncscope.read.files.remote import is_url, remote_files
from syncscope.read.files.source import MEMBER_MARK, STDIN, open_content, zip_members
from syncscope.read.files.unpack import as_utf8, peek
from syncscope.read.limits import Unreadable, named_errors
from syncscope.read.parts import split_part
from syncscope.support.atomic_write import REPORTS_FOLDER

_SNIFF_BYTES = 256 * 1024
_NSIGHT_SIGN = re.compile(rb"StringIds|CUPTI_ACTIVITY_KIND_|NVTX_EVENTS")
_TRACE_SIGN = re.compile(rb'(?<!\\)"(?:traceEvents|deviceProperties|distributedInfo)"\s*:|"ph"\s*:\s*"\w"')


def find_traces(paths: Iterable[str | os.PathLike[str]]) -> list[str]:
    """Paths that `read_trace` can open. A file that is named outright is kept, whatever it holds."""
    found: list[str] = []
    for given in paths:
        path = os.fspath(given)
        with named_errors(path):
            files = None if path == STDIN else _listing(path)
            traces = _traces_in_file(path) if files is None else _traces_among(files)
        if not traces:
            raise FileError(path, "it holds no trace (such as *.pt.trace.json, *.json.gz, *.xplane.pb or *.sqlite)")
        found += traces
    return list(dict.fromkeys(found))


def local_files(paths: Iterable[str]) -> Iterator[str]:
    """The files on this machine that reading these paths would open."""
    for path in paths:
        local = re.sub(r"^(?:.*::)?(?:file|local)://|^.*://.*::", "", path)
        if os.path.isdir(local):
            yield from (file for file in likely_traces(files_under(local)) if _may_be_read(file))
        else:
            yield local
            yield from (local[: mark.start()] for mark in re.finditer(f"{MEMBER_MARK}|#", local))


def _may_be_read(file: str) -> bool:
    return file.lower().endswith(".zip") or seems_a_trace(file)


def files_under(top: str) -> Iterator[str]:
    """The files in a local folder and below it. Runs are often links, so those are followed, each folder once."""
    seen: set[str] = set()
    roots = [top]
    for root in roots:  # Links come last, so that a run is known by its own name and not as "latest".
        for folder, subfolders, files in os.walk(root):
            if (real := os.path.realpath(folder)) in seen:
                subfolders.clear()
                continue
            seen.add(real)
            subfolders[:] = sorted(name for name in subfolders if name[0] != "." and name != REPORTS_FOLDER)
            links = filter(os.path.islink, (os.path.join(folder, name) for name in subfolders))
            roots += [link for link in links if not Path(real).is_relative_to(os.path.realpath(link))]
            yield from filter(os.path.isfile, (os.path.join(folder, name) for name in files))


def _listing(path: str) -> list[str] | None:
    """None unless `path` is a folder."""
    if is_url(path):
        return None if MEMBER_MARK in path or split_part(path)[1] else remote_files(path)
    if not os.path.isdir(path):
        return None
    os.scandir(path).close()  # os.walk passes over a folder that it may not read.
    return list(files_under(path))


def _traces_in_file(path: str) -> list[str]:
    # A pipe can be read only once, and read_trace explains a missing file.
    if MEMBER_MARK in path or split_part(path)[1] or not (is_url(path) or os.path.isfile(path)):
        return [path]
    members = zip_members(path)
    return [path] if members is None or len(members) == 1 else _traces_in_zip(path, members)


def _traces_in_zip(path: str, members: list[str]) -> list[str]:
    return list(filter(seems_a_trace, (path + MEMBER_MARK + name for name in likely_traces(members))))


def _traces_among(files: list[str]) -> list[str]:
    traces = []
    for file in likely_traces(files):
        if own_path(file).lower().endswith(".zip") and (members := zip_members(file)) is not None:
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
            head, blocks = peek(content)
            for block in blocks if head.startswith(SQLITE_MAGIC) else as_utf8(head, blocks):
                start += block
                if len(start) >= _SNIFF_BYTES:
                    break
    except (OSError, Unreadable, FileError):
        return True
    if not start.strip():
        return re.search(r"trace|rank|worker", os.path.basename(path), re.IGNORECASE) is not None
    if start.startswith(SQLITE_MAGIC):
        return _NSIGHT_SIGN.search(start) is not None
    return _TRACE_SIGN.search(start) is not None and not is_own_export(start)
