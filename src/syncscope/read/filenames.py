"""Which files in a folder or a zip are likely to be traces, without reading them through."""

import posixpath
import re
from collections.abc import Iterable

from syncscope.sorting import natural_order

_PACKED = r"(?:\.(?:gz|gzip|zst|zstd|bz2|xz))*$"
_LIKELY = re.compile(rf"\.(?:json|jsonl|trace|xplane\.pb|zip){_PACKED}|trace[^/]*\.(?:gz|zst)$", re.IGNORECASE)
_CERTAIN = re.compile(rf"\.(?:trace\.json|xplane\.pb){_PACKED}", re.IGNORECASE)
_STRAY = re.compile(r"(?:^|/)(?:\.[^/]*$|__MACOSX/|events\.out\.tfevents\.[^/]*$)")
_XPLANE = re.compile(rf"\.xplane\.pb{_PACKED}")
_XLA_JSON = re.compile(rf"\.trace\.json{_PACKED}")
_PERFETTO = re.compile(rf"(?:^|/)perfetto_trace\.json{_PACKED}")
_OWN_EXPORT = re.compile(rb'\{"displayTimeUnit":"ms","traceEvents":\[\s*\{[^{}]*"args":\{"name":"syncscope"\}')


def likely_traces(names: Iterable[str]) -> list[str]:
    """The names that could be traces, in natural order, with one file for each profile that JAX wrote thrice."""
    likely = [name for name in names if _LIKELY.search(name) and not _STRAY.search(name)]
    # The JSON form is preferred because it needs no extra.
    with_json = {_XLA_JSON.sub("", name) for name in likely if _XLA_JSON.search(name)}
    likely = [name for name in likely if not (_XPLANE.search(name) and _XPLANE.sub("", name) in with_json)]
    with_profile = {posixpath.dirname(name) for name in likely if is_named_as_trace(name)}
    likely = [name for name in likely if not (_PERFETTO.search(name) and posixpath.dirname(name) in with_profile)]
    return sorted(likely, key=natural_order)


def is_named_as_trace(name: str) -> bool:
    """Whether a profiler chose this name, so that a file which cannot be read is a damaged trace and no stray."""
    return _CERTAIN.search(name) is not None


def is_own_export(head: bytes) -> bool:
    """Whether content that starts like this is a timeline that syncscope wrote for Perfetto."""
    return _OWN_EXPORT.match(head) is not None
