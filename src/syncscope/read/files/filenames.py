"""What a file's name tells: whether it is likely to be a trace, and whose."""

import os
import posixpath
import re
from collections.abc import Iterable

from syncscope.support.sorting import natural_order

_PACKED = r"(?:\.(?:gz|gzip|zst|zstd|bz2|xz))*$"
_LIKELY = re.compile(rf"\.(?:json|jsonl|trace|xplane\.pb|zip|sqlite|nsys-rep){_PACKED}|trace[^/]*\.(?:gz|zst)$", re.I)
_CERTAIN = re.compile(rf"\.(?:trace\.json|xplane\.pb|nsys-rep){_PACKED}", re.IGNORECASE)
_STRAY = re.compile(r"(?:^|/)(?:\.[^/]*$|__MACOSX/|events\.out\.tfevents\.[^/]*$)")
_XPLANE = re.compile(rf"\.xplane\.pb{_PACKED}")
_XLA_JSON = re.compile(rf"\.trace\.json{_PACKED}")
_NSIGHT_REPORT = re.compile(rf"\.nsys-rep{_PACKED}")
_NSIGHT_EXPORT = re.compile(rf"\.sqlite{_PACKED}")
_RANK = re.compile(r"(?i)(?<![a-z])(?:rank|worker)[-_.=]?(\d{1,7})(?!\d)")
_STAMP = re.compile(r"\.\d{10,}(?=(?:\.pt)?\.trace\.json)")
_SUFFIX = re.compile(rf"(?:\.pt)?(?:\.trace)?\.(?:json|xplane\.pb|sqlite|nsys-rep){_PACKED}")
_PERFETTO = re.compile(rf"(?:^|/)perfetto_trace\.json{_PACKED}")
_OWN_EXPORT = re.compile(rb'\{"displayTimeUnit":"ms","traceEvents":\[\s*\{[^{}]*"args":\{"name":"syncscope"\}')


def likely_traces(names: Iterable[str]) -> list[str]:
    """The names that could be traces, in natural order, with one file for each profile that has several forms."""
    given = {own_path(name): name for name in names}
    likely = [name for name in given if _LIKELY.search(name) and not _STRAY.search(name)]
    # The form that needs no converter is preferred.
    for converted, original in [(_XLA_JSON, _XPLANE), (_NSIGHT_EXPORT, _NSIGHT_REPORT)]:
        stems = {converted.sub("", name) for name in likely if converted.search(name)}
        likely = [name for name in likely if not (original.search(name) and original.sub("", name) in stems)]
    with_profile = {posixpath.dirname(name) for name in likely if is_named_as_trace(name)}
    likely = [name for name in likely if not (_PERFETTO.search(name) and posixpath.dirname(name) in with_profile)]
    return [given[name] for name in sorted(likely, key=natural_order)]


def own_path(path: str) -> str:
    """The link of a chained URL that names the file: the first in zip://job/rank0.json::s3://bucket/ranks.zip."""
    first = path.partition("::")[0]
    return first if "://" in first else path


def is_named_as_trace(name: str) -> bool:
    """Whether a profiler chose this name, so that a file which cannot be read is a damaged trace and no stray."""
    return _CERTAIN.search(own_path(name)) is not None


def rank_in_name(path: str) -> int | None:
    """From the file's own name, or else from its folder's. The name of a file with several processes is no one's."""
    if re.search(r"#pid\d+$", path):
        return None
    for part in re.split(r"[/\\]", own_path(path))[:-3:-1]:
        if match := _RANK.search(part):
            return int(match[1])
    return None


def worker_in_name(path: str) -> str:
    """The file's name without its suffix and time. The profiler's handler writes <worker>.<time>.pt.trace.json."""
    return _SUFFIX.sub("", _STAMP.sub("", re.split(r"[/\\]", own_path(path))[-1]))


def is_stamped(path: str) -> bool:
    return _STAMP.search(path) is not None


def folder_of(path: str) -> str:
    """With forward slashes."""
    return posixpath.dirname(own_path(path).replace(os.sep, "/"))


def is_named_for_rank(folder: str) -> bool:
    return _RANK.fullmatch(posixpath.basename(folder)) is not None


def is_own_export(head: bytes) -> bool:
    """Whether content that starts like this is a timeline that syncscope wrote for Perfetto."""
    return _OWN_EXPORT.match(head) is not None
