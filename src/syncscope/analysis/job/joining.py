"""Settles the ranks of traces whose metadata has none, by whether their collectives match."""

from collections.abc import Sequence
from dataclasses import replace

import msgspec

from syncscope.analysis.files import displayed
from syncscope.analysis.job.digest import Digest
from syncscope.analysis.job.launches import member_of
from syncscope.analysis.job.matching import match_collectives
from syncscope.findings.report import Notice
from syncscope.read.files.filenames import rank_in_name
from syncscope.read.files.launches import group_launches
from syncscope.read.parts import split_part

_LISTED = 8
_UNJOINED = Notice(
    code="no-rank",
    message=(
        "This trace has no rank number, and its time or its collectives match no other's. If the traces are the ranks "
        "of one job, put rank0, rank1 and so on in the names of their files or folders."
    ),
)
_NOT_AS_NAMED = Notice(
    code="no-rank",
    message="This trace is named like a rank, but its collectives match no other's. It is reported by itself.",
)


def number_ranks(digests: Sequence[Digest]) -> list[Digest]:
    """Traces that ran at the same time are ranks if their collectives match, or if they are one file's processes."""
    by_file = {digest.file: digest for digest in digests}
    launches = group_launches(map(member_of, digests)).launches
    cycles = [[by_file[member.file] for member in cycle] for launch in launches for cycle in launch.cycles]
    for cycle in filter(_are_only_named_alike, cycles):
        by_file |= {digest.file: _noted(digest, None, _NOT_AS_NAMED) for digest in cycle}
    unranked = [cycle for cycle in cycles if cycle[0].report.rank is None]
    jobs = [digests] if _are_one_files_processes(digests) else [cycle for cycle in unranked if _meet(cycle)]
    for job in jobs:
        listed = ", ".join(f"{rank} is {each.file.rpartition('/')[2]}" for rank, each in enumerate(job[:_LISTED]))
        message = (
            "The traces have no rank numbers, so they are numbered in the order of their names: "
            f"{listed}{', and so on' if len(job) > _LISTED else ''}."
        )
        notice = Notice(code="numbered-ranks", message=displayed(message))
        by_file |= {digest.file: _noted(digest, rank, notice) for rank, digest in enumerate(job)}
    alone = [each for cycle in unranked for each in cycle if by_file[each.file].report.rank is None and each.keys]
    if len(alone) > 1:
        by_file |= {digest.file: _noted(digest, None, _UNJOINED) for digest in alone}
    return list(by_file.values())


def _noted(digest: Digest, rank: int | None, notice: Notice) -> Digest:
    report = msgspec.structs.replace(digest.report, rank=rank, warnings=[*digest.report.warnings, notice])
    return replace(digest, report=report)


def _are_only_named_alike(cycle: Sequence[Digest]) -> bool:
    are_named = all(each.report.world_size is None and each.report.rank == rank_in_name(each.file) for each in cycle)
    if len(cycle) < 2 or cycle[0].report.rank is None or not are_named or not all(any(each.keys) for each in cycle):
        return False
    return not any((rank.meeting >= 0).any() for rank in match_collectives(cycle))


def _are_one_files_processes(digests: Sequence[Digest]) -> bool:
    files, parts = zip(*(split_part(digest.file) for digest in digests), strict=True)
    are_unranked = all(digest.report.rank is None for digest in digests)
    return are_unranked and len(digests) > 1 and len(set(files)) == 1 and all(part.startswith("pid") for part in parts)


def _meet(group: Sequence[Digest]) -> bool:
    """Copies of one trace would match too."""
    if len({(digest.origin_ns, digest.arrived.tobytes()) for digest in group}) < 2:
        return False
    ranks = match_collectives(group)
    return all(2 * (rank.meeting >= 0).sum() > sum(map(bool, rank.digest.keys)) for rank in ranks)
