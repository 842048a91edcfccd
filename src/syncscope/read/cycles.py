"""Groups the traces of a job into launches and profiling cycles.

A launch is one start of the job's processes. A cycle is one profiling window of a launch, with at most one trace for
each rank. `analyze` describes each trace from its digest, and a log directory from a glance; both group them here.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from itertools import takewhile
from typing import NamedTuple

from syncscope.read.filenames import is_stamped, run_folder, worker_in_name
from syncscope.sorting import natural_order


@dataclass(frozen=True)
class Member:
    """What places one trace in its job."""

    file: str
    rank: int | None = None
    world_size: int | None = None
    start_ns: int = 0  # Since the epoch, by its own host's clock
    end_ns: int = 0
    steps: range = range(0)  # The N of ProfilerStep#N. Empty or from 0 where steps have no numbers.


@dataclass(frozen=True)
class Cycle:
    members: tuple[Member, ...]  # By rank. Either all have one or none has.
    folder: str  # The deepest that holds them all, above any folder that is named for a rank
    launch: int  # Counted from 0 in each folder, in time order
    number: int  # Counted from 0 in each launch


class Grouping(NamedTuple):
    cycles: list[Cycle]  # In time order. A trace with no partner is a cycle of its own.
    duplicates: list[tuple[Member, Member]]  # One that is left out, and the one of the same rank and time that is kept


def group_cycles(members: Iterable[Member]) -> Grouping:
    """Ranks may be spread over folders, but a folder that holds a whole job is not mixed with others."""
    ordered = sorted(members, key=lambda each: (each.start_ns, len(each.file), each.file))
    groups: list[list[Member]] = []
    duplicates: list[tuple[Member, Member]] = []
    scattered: list[Member] = []
    for neighbours in _by(lambda each: (run_folder(each.file), each.rank is None), ordered):
        if neighbours[0].rank is None:
            groups += _concurrent(neighbours)
            continue
        for group in _ranked_cycles(_without_duplicates(neighbours, duplicates)):
            if len(group) == max(each.world_size or 0 for each in group):
                groups.append(group)
            else:
                scattered += group
    groups += _ranked_cycles(_without_duplicates(sorted(scattered, key=lambda each: each.start_ns), duplicates))
    groups.sort(key=lambda group: max(each.start_ns for each in group))
    return Grouping(_numbered(groups), duplicates)


def _by(key_of: Callable[[Member], object], members: Iterable[Member]) -> list[list[Member]]:
    groups = defaultdict(list)
    for member in members:
        groups[key_of(member)].append(member)
    return list(groups.values())


def _without_duplicates(members: Sequence[Member], duplicates: list[tuple[Member, Member]]) -> list[Member]:
    kept: list[Member] = []
    latest: dict[int | None, Member] = {}
    for member in members:
        earlier = latest.get(member.rank)
        if earlier and member.start_ns < earlier.end_ns and (not member.steps or member.steps[0] in earlier.steps):
            duplicates.append((member, earlier))
        else:
            kept.append(member)
            latest[member.rank] = member
    return kept


def _ranked_cycles(members: Sequence[Member]) -> list[list[Member]]:
    sizes = {each.world_size for each in members} - {None}
    cycles = []
    for job in _by(lambda each: each.world_size if len(sizes) > 1 else None, members):
        # Step numbers run on from one cycle to the next, which is surer than the hosts' clocks.
        has_cycles = len({each.rank for each in job}) < len(job)
        for same_steps in _with_overlapping_steps(job) if has_cycles else [job]:
            cycles += _nearest_in_time(same_steps)
    return cycles


def _with_overlapping_steps(members: Sequence[Member]) -> list[list[Member]]:
    groups: list[list[Member]] = []
    reach = -1
    for member in sorted(members, key=lambda each: each.steps.start):
        if member.steps.start >= reach:
            groups.append([])
        groups[-1].append(member)
        reach = max(reach, member.steps.stop, member.steps.start + 1)
    return groups


def _nearest_in_time(members: Sequence[Member]) -> list[list[Member]]:
    """Launches repeat their step numbers. A rank that is in all of them goes by order, which no clock can upset."""
    ranks = _by(lambda each: each.rank, sorted(members, key=lambda each: each.start_ns))
    first, *others = sorted(ranks, key=len, reverse=True)
    cycles = [[member] for member in first]
    for own in others:
        free = 0
        for left, member in zip(range(len(own), 0, -1), own, strict=True):
            choices = range(free, len(cycles) - left + 1)
            chosen = min(choices, key=lambda at: abs(first[at].start_ns - member.start_ns))
            cycles[chosen].append(member)
            free = chosen + 1
    return cycles


def _concurrent(members: Sequence[Member]) -> list[list[Member]]:
    """With no rank numbers, only the time shows that different workers ran together."""
    groups: list[list[Member]] = []
    for member in members:
        if groups and all(_ran_together(other, member) for other in groups[-1]):
            groups[-1].append(member)
        else:
            groups.append([member])
    return groups


def _ran_together(earlier: Member, later: Member) -> bool:
    return later.start_ns < earlier.end_ns and worker_in_name(earlier.file) != worker_in_name(later.file)


def _numbered(groups: Sequence[list[Member]]) -> list[Cycle]:
    cycles = []
    latest: dict[str, Cycle] = {}
    for group in groups:
        members = tuple(sorted(group, key=lambda each: (each.rank or 0, natural_order(each.file))))
        folder = _common_folder(members)
        before = latest.get(folder)
        if before and _is_same_launch(before.members, members):
            latest[folder] = Cycle(members, folder, before.launch, before.number + 1)
        else:
            latest[folder] = Cycle(members, folder, before.launch + 1 if before else 0, 0)
        cycles.append(latest[folder])
    return cycles


def _common_folder(members: Sequence[Member]) -> str:
    levels = zip(*(run_folder(each.file).split("/") for each in members), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _is_same_launch(earlier: Sequence[Member], later: Sequence[Member]) -> bool:
    """The profiler names a worker after its process. Where the user named it, a new launch counts its steps anew."""
    if len({each.world_size for each in (*earlier, *later)} - {None}) > 1:
        return False
    is_same_worker = {worker_in_name(each.file) for each in earlier} & {worker_in_name(each.file) for each in later}
    if not later[0].steps.start:
        return bool(is_same_worker)
    # A name such as rank0_step12.json tells nothing of a process.
    return later[0].steps.start >= earlier[0].steps.stop and (bool(is_same_worker) or not is_stamped(later[0].file))
