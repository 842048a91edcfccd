"""Files as a report names them."""

from syncscope.read.files.launches import date_of, rank_of
from syncscope.trace import Role, Trace


def has_collectives(trace: Trace) -> bool:
    return bool(trace.collectives) or len(trace.with_role(Role.COLLECTIVE)) > 0


def rank_in_job(trace: Trace) -> int | None:
    return rank_of(trace.source, trace.rank, has_collectives(trace))


def recorded_at(trace: Trace) -> str | None:
    return date_of(trace.origin_ns)


def displayed(text: str) -> str:
    """A file name need not be valid UTF-8, but a report must. A URL may hold a password or a signature."""
    if "://" in text:
        from syncscope.support.masking import mask_source

        text = mask_source(text)
    return text.encode(errors="replace").decode()
