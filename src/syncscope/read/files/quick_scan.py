"""What a pass over a trace's text shows without decoding it, at about a tenth of the cost of reading it."""

import re
from typing import NamedTuple

from syncscope.errors import SyncscopeError
from syncscope.read.damage import Damage
from syncscope.read.files.formats import SQLITE_MAGIC, sqlite_size
from syncscope.read.files.launches import Member, rank_of
from syncscope.read.files.source import open_content
from syncscope.read.files.unpack import CUT_OFF, Blocks, as_utf8, peek
from syncscope.read.limits import Unreadable

_EDGE_BYTES = 64 * 1024
_SEAM_BYTES = 512  # Longer than anything that is searched for
_STEP = re.compile(rb'"ProfilerStep#(\d{1,12})"')
_JOB = re.compile(rb'"distributedInfo"\s*:\s*\{')
_BASE = re.compile(rb'"baseTimeNanoseconds"\s*:\s*"?(\d{1,19})\D')
_TIME = re.compile(rb'"ts"\s*:\s*"?([1-9]\d{0,15})\D')
# Each is searched for by itself, which is many times faster than one pattern for all.
_COLLECTIVE_SIGNS = (
    b"cclDev",
    b"cclKernel",
    b"cclSym",
    b"ccl:",
    b"gloo:",
    b"c10d::",
    b"cross_device_reduce",
    b"deep_ep",
)
_PHASE = re.compile(rb'"ph"\s*:')
_STRING = re.compile(rb'"(?:[^"\\\n]++|\\.)*+(?:"|\Z)')


class QuickScan(NamedTuple):
    member: Member
    is_whole: bool  # The writer got to the end, or the file has a fault that waiting will not mend


def quick_scan(path: str) -> QuickScan:
    """Never raises for a bad file: the reader says what is wrong with it."""
    damage = Damage()
    try:
        with open_content(path, damage) as content:
            head, blocks = peek(content)
            if head.startswith(SQLITE_MAGIC):
                sizes, signs = zip(*((len(block), _has_collectives(block)) for block in blocks), strict=True)
                member = Member(path, rank_of(path, None, any(signs)), has_collectives=any(signs))
                return QuickScan(member, sum(sizes) >= sqlite_size(head) and damage.cut != CUT_OFF)
            member, has_end = _scan(path, as_utf8(head, blocks))
    except (OSError, Unreadable, SyncscopeError):
        return QuickScan(Member(path), is_whole=True)
    return QuickScan(member, damage.cut != CUT_OFF if damage.cut else has_end)


def _scan(path: str, blocks: Blocks) -> tuple[Member, bool]:
    head = tail = job = b""
    steps: set[int] = set()
    base_ns, has_collectives = 0, False
    for block in blocks:
        text = tail[-_SEAM_BYTES:] + block
        head += block[: _EDGE_BYTES - len(head)]
        tail = (tail + block[-_EDGE_BYTES:])[-_EDGE_BYTES:]
        steps.update(map(int, _STEP.findall(text)))
        has_collectives = has_collectives or _has_collectives(text)
        if len(job) < _SEAM_BYTES // 2 and (found := _JOB.search(text)):
            job = text[found.end() : found.end() + _SEAM_BYTES]
        if not base_ns and (found := _BASE.search(text)):
            base_ns = int(found[1])

    # The profiler ends a file with the bounds of its window.
    times = [base_ns + 1000 * int(time) for time in _TIME.findall(head + tail)] or [0]
    member = Member(
        file=path,
        rank=rank_of(path, _number(b"rank", job), has_collectives),
        world_size=_number(b"world_size", job) or None,
        start_ns=min(times),
        end_ns=max(times),
        steps=range(min(steps), max(steps) + 1) if steps else range(0),
        has_collectives=has_collectives,
    )
    return member, _has_end(head.strip(), tail.rstrip(b" \t\r\n\x00"))


def _has_collectives(text: bytes) -> bool:
    return any(sign in text for sign in _COLLECTIVE_SIGNS)


def _number(key: bytes, text: bytes) -> int | None:
    found = re.search(rb'"%s"\s*:\s*"?(\d{1,9})' % key, text)
    return int(found[1]) if found else None


def _has_end(head: bytes, tail: bytes) -> bool:
    """A file can pause after any event's brace, so this counts what closes after the last event."""
    if not head.startswith((b"{", b"[")):
        return len(head) >= 8  # Not JSON, and past the magic number of any packing
    events = list(_PHASE.finditer(tail))
    if not events:
        return tail.endswith((b"}", b"]")) and (len(tail) > _EDGE_BYTES // 2 or _closed(tail) >= 0)
    depth = 2 if head.startswith(b"[") else 3 if b'"traceEvents"' in head or not _PHASE.search(head) else 1
    return _closed(tail[events[-1].start() :]) >= depth


def _closed(text: bytes) -> int:
    bare = _STRING.sub(b"", text)
    return bare.count(b"}") + bare.count(b"]") - bare.count(b"{") - bare.count(b"[")
