"""Formats other than JSON, told by their first bytes."""

import re
import struct

from syncscope.read.limits import OtherContent

SQLITE_MAGIC = b"SQLite format 3\x00"
NSIGHT_REPORT_MAGIC = b"NVIDIA Tegra Profiler Report"

_PICKLE = re.compile(rb"\x80[\x02-\x05][\x95}\](c]")
_WEB_PAGE = re.compile(rb"\s*<(?:!doctype html|html)", re.IGNORECASE)
_SNAPSHOT = re.compile(rb"segments|device_traces")


def sqlite_size(head: bytes) -> int:
    """The size that a database's header states."""
    page_size, pages = struct.unpack_from(">16xH10xI", head.ljust(32, b"\xff"))
    return int((65536 if page_size == 1 else page_size) * pages)


def refuse_other_content(head: bytes) -> None:
    """Loading a pickle runs code, so it is known by its bytes alone."""
    if _WEB_PAGE.match(head):
        raise OtherContent("it is a web page, not a trace; name the trace's own file or address")
    if not _PICKLE.match(head):
        return
    what = (
        "a PyTorch memory snapshot" if _SNAPSHOT.search(head) else "a pickle, such as a checkpoint or a memory snapshot"
    )
    raise OtherContent(
        f"it is {what}, which holds no timeline and is not opened; view a snapshot at pytorch.org/memory_viz, and "
        "record a trace with `syncscope run`"
    )
