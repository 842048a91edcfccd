"""Sorts digests into launches, and those of a job into profiling cycles with at most one trace for a rank."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import msgspec

from syncscope.analysis.files import displayed
from syncscope.analysis.job.digest import Digest
from syncscope.findings.report import Notice
from syncscope.findings.units import rank_list
from syncscope.read.files.launches import Member, group_launches


@dataclass(frozen=True)
class LaunchDigests:
    cycles: list[list[Digest]]  # In time order, each in rank order
    duplicates: list[tuple[Digest, Digest]]  # One more trace of a rank and a time, and the one in `cycles`

    @property
    def digests(self) -> list[Digest]:
        return [digest for cycle in self.cycles for digest in cycle]

    @property
    def ranks(self) -> set[int]:
        return {digest.report.rank for digest in self.digests if digest.report.rank is not None}

    @property
    def warnings(self) -> list[Notice]:
        """For a job."""
        warnings: list[Notice] = []
        for extra, kept in self.duplicates:
            message = f"{extra.file} is rank {extra.rank} at the same time as {kept.file}, and is left out."
            warnings.append(Notice(code="duplicate-rank", message=displayed(message)))
        for number, cycle in enumerate(self.cycles):
            expected = max(max(each.report.world_size or 0, each.rank + 1) for each in cycle)
            if len(cycle) < expected < 1 << 22:
                missing = rank_list(sorted(set(range(expected)) - {each.rank for each in cycle}))
                where = f" of cycle {number}" if len(self.cycles) > 1 else ""
                message = (
                    f"No trace for rank {missing}{where}. The report is on the other {len(cycle)}; a missing one may "
                    "be the late one."
                )
                warnings.append(Notice(code="missing-ranks", message=message))
        return warnings


def split_launches(digests: Sequence[Digest]) -> list[LaunchDigests]:
    """In time order. Each trace's report gets the number of its launch."""
    by_file = {digest.file: digest for digest in digests}
    grouping = group_launches(map(member_of, digests))
    launches = []
    for number, launch in enumerate(grouping.launches):
        extras = [(extra, kept) for extra, kept in grouping.duplicates if kept in launch.members]
        own = {
            member.file: _in_launch(by_file[member.file], number)
            for member in (*launch.members, *(extra for extra, _ in extras))
        }
        cycles = [[own[member.file] for member in cycle] for cycle in launch.cycles]
        launches.append(LaunchDigests(cycles, [(own[extra.file], own[kept.file]) for extra, kept in extras]))
    return launches


def _in_launch(digest: Digest, number: int) -> Digest:
    return replace(digest, report=msgspec.structs.replace(digest.report, launch=number))


def member_of(digest: Digest) -> Member:
    return Member(
        file=digest.file,
        rank=digest.report.rank,
        world_size=digest.report.world_size,
        start_ns=digest.origin_ns,
        end_ns=digest.origin_ns + int(digest.finished[-1]),
        steps=range(min(digest.step_numbers), max(digest.step_numbers) + 1),
        has_collectives=bool(digest.keys),
    )
