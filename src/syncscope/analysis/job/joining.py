"""Numbers the ranks of a job whose traces have no rank numbers."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from syncscope.analysis.files import displayed
from syncscope.analysis.job.cycles import member_of
from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.matching import match_collectives
from syncscope.findings.report import Notice
from syncscope.read.cycles import group_cycles
from syncscope.read.parts import split_part

_LISTED = 8
_UNJOINED = Notice(
    code="no-rank",
    message=(
        "This trace has no rank number, and its time or its collectives match no other's. If the traces are the ranks "
        "of one job, put rank0, rank1 and so on in the names of their files or folders."
    ),
)


def number_ranks(digests: Sequence[Digest]) -> list[Digest]:
    """Traces that ran at the same time are ranks if their collectives match, or if they are one file's processes."""
    if any(digest.report.rank is not None for digest in digests):
        return list(digests)
    by_file = {digest.file: digest for digest in digests}
    cycles = group_cycles(member_of(digest, None) for digest in digests).cycles
    groups = [[by_file[member.file] for member in cycle.members] for cycle in cycles]
    jobs = [digests] if _are_one_files_processes(digests) else [group for group in groups if _meet(group)]
    for job in jobs:
        listed = ", ".join(f"{rank} is {each.file.rpartition('/')[2]}" for rank, each in enumerate(job[:_LISTED]))
        message = (
            "The traces have no rank numbers, so they are numbered in the order of their names: "
            f"{listed}{', and so on' if len(job) > _LISTED else ''}."
        )
        notice = Notice(code="numbered-ranks", message=displayed(message))
        by_file |= {digest.file: _noted(digest, rank, notice) for rank, digest in enumerate(job)}
    alone = [digest for digest in by_file.values() if digest.report.rank is None and digest.keys]
    if len(alone) > 1:
        by_file |= {digest.file: _noted(digest, None, _UNJOINED) for digest in alone}
    return list(by_file.values())


def _noted(digest: Digest, rank: int | None, notice: Notice) -> Digest:
    report = msgspec.structs.replace(digest.report, rank=rank, warnings=[*digest.report.warnings, notice])
    return replace(digest, report=report)


def _are_one_files_processes(digests: Sequence[Digest]) -> bool:
    files, parts = zip(*(split_part(digest.file) for digest in digests), strict=True)
    return len(digests) > 1 and len(set(files)) == 1 and all(part.startswith("pid") for part in parts)


def _meet(group: Sequence[Digest]) -> bool:
    """Copies of one trace would match too."""
    if len({(digest.origin_ns, digest.arrived.tobytes()) for digest in group}) < 2:
        return False
    ranks = match_collectives(group)
    return all(2 * (rank.meeting >= 0).sum() > sum(map(bool, rank.digest.keys)) for rank in ranks)
