"""Sorts digests into profiling cycles, each with at most one trace for a rank."""

from collections.abc import Sequence

from syncscope.analysis.files import displayed
from syncscope.analysis.job.digest import Digest
from syncscope.findings.report import Notice
from syncscope.findings.units import rank_list
from syncscope.read.cycles import Member, group_cycles


def split_cycles(digests: Sequence[Digest]) -> tuple[list[list[Digest]], list[Notice]]:
    """Cycles in time order, each in rank order. Duplicates are left out, with a warning."""
    by_file = {digest.file: digest for digest in digests}
    grouping = group_cycles(member_of(digest, digest.rank) for digest in digests)
    cycles = [{each.rank: by_file[each.file] for each in cycle.members} for cycle in grouping.cycles]
    warnings: list[Notice] = []
    for extra, kept in grouping.duplicates:
        message = f"{extra.file} is rank {extra.rank} at the same time as {kept.file}, and is left out."
        warnings.append(Notice(code="duplicate-rank", message=displayed(message)))

    for number, cycle in enumerate(cycles):
        expected = max(max(each.report.world_size or 0, each.rank + 1) for each in cycle.values())
        if len(cycle) < expected < 1 << 22:
            missing = rank_list([rank for rank in range(expected) if rank not in cycle])
            where = f" of cycle {number}" if len(cycles) > 1 else ""
            message = (
                f"No trace for rank {missing}{where}. The report is on the other {len(cycle)}; a missing one may be "
                "the late one."
            )
            warnings.append(Notice(code="missing-ranks", message=message))
    return [list(cycle.values()) for cycle in cycles], warnings


def member_of(digest: Digest, rank: int | None) -> Member:
    steps = range(min(digest.step_numbers), max(digest.step_numbers) + 1)
    end_ns = digest.origin_ns + int(digest.finished[-1])
    return Member(digest.file, rank, digest.report.world_size, digest.origin_ns, end_ns, steps)
