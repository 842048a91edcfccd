"""Decides which trace files belong together, for the terminal, the upload page and the TensorBoard tab alike.

A launch is one start of a program, with all its ranks. A cycle is one profiling window of a launch, with at most one
trace for each rank. The evidence is a trace's metadata, its time and its collectives. A name is only a hint:
`lora_rank8` is no rank. `analyze` describes a trace from its digest, and a log directory from a quick scan.
"""

import posixpath
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import takewhile
from typing import NamedTuple

from msgspec import Struct

from syncscope.read.files.filenames import folder_of, is_named_for_rank, is_stamped, rank_in_name, worker_in_name
from syncscope.support.sorting import natural_order

_SECOND = 10**9
_CALENDAR_NS = range(1_400_000_000 * _SECOND, 4_000_000_000 * _SECOND)  # 2014 to 2096. Other clocks count from a boot.
# How far the clocks of one job's hosts may differ. The less else speaks for one job, the closer they must be.
_SKEW_OF_NAMED_NS, _SKEW_OF_SOME_NS = 60 * _SECOND, 600 * _SECOND
_SKEW_OF_ALL_NS = 15 * 3600 * _SECOND  # A wrong time zone
_LONGEST_PAUSE_NS = 3600 * _SECOND  # Between two cycles that only a worker's name joins


class Member(Struct, frozen=True):
    """What places one trace in its job."""

    file: str
    rank: int | None = None
    world_size: int | None = None
    start_ns: int = 0  # By its own host's clock
    end_ns: int = 0
    steps: range = range(0)  # The N of ProfilerStep#N. Empty or from 0 where steps have no numbers.
    has_collectives: bool = False

    @property
    def is_rank(self) -> bool:
        return self.rank is not None and self.world_size != 1

    @property
    def folder(self) -> str:
        """The file's own, or the one above where each rank has a folder of its own."""
        own = folder_of(self.file)
        return posixpath.dirname(own) if self.is_rank and is_named_for_rank(own) else own


Cycle = tuple[Member, ...]  # By rank. Either all have one or none has.


class Launch(Struct, frozen=True):
    folder: str  # The deepest that holds all its files
    cycles: list[Cycle]  # In time order

    @property
    def members(self) -> list[Member]:
        return [member for cycle in self.cycles for member in cycle]


class Grouping(NamedTuple):
    launches: list[Launch]  # In the order of their starts
    duplicates: list[tuple[Member, Member]]  # One that is left out, and the one of the same rank and time that is kept


def rank_of(path: str, stated: int | None, has_collectives: bool) -> int | None:
    """`stated` is from the trace's metadata. A process that talks to no other is no rank, whatever it is called."""
    return rank_in_name(path) if stated is None and has_collectives else stated


def date_of(time_ns: int) -> str | None:
    """In ISO 8601, or None where the clock is not the calendar's."""
    return datetime.fromtimestamp(time_ns // _SECOND, UTC).isoformat() if time_ns in _CALENDAR_NS else None


def group_launches(members: Iterable[Member]) -> Grouping:
    """Ranks may be spread over folders, but a folder that holds a whole job is not mixed with others."""
    ordered = sorted(members, key=lambda each: (each.start_ns, len(each.file), each.file))
    groups: list[list[Member]] = []
    duplicates: list[tuple[Member, Member]] = []
    scattered: list[Member] = []
    for neighbours in _by(lambda each: (each.folder, each.is_rank), ordered):
        if not neighbours[0].is_rank:
            groups += _concurrent(neighbours)
            continue
        for group in _ranked_cycles(_without_duplicates(neighbours, duplicates)):
            if _is_whole_job(group):
                groups.append(group)
            else:
                scattered += group
    groups += _ranked_cycles(_without_duplicates(sorted(scattered, key=lambda each: each.start_ns), duplicates))
    groups.sort(key=lambda group: max(each.start_ns for each in group))
    return Grouping(_launches(groups), duplicates)


def _is_whole_job(group: Sequence[Member]) -> bool:
    return len(group) == max(each.world_size or 0 for each in group)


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
    cycles: list[list[Member]] = []
    for job in _by(lambda each: each.world_size if len(sizes) > 1 else None, members):
        # Step numbers run on from one cycle to the next, which is surer than the hosts' clocks.
        has_cycles = len({each.rank for each in job}) < len(job)
        for same_steps in _with_overlapping_steps(job) if has_cycles else [job]:
            cycles += (part for cycle in _nearest_in_time(same_steps) for part in _at_one_time(cycle))
    return cycles


def _at_one_time(ranks: list[Member]) -> Iterator[list[Member]]:
    """Splits ranks that are further apart than their clocks can be."""
    skew = _SKEW_OF_SOME_NS if any(each.world_size for each in ranks) else _SKEW_OF_NAMED_NS
    skew = _SKEW_OF_ALL_NS if _is_whole_job(ranks) else skew
    together: list[Member] = []
    for member in sorted(ranks, key=lambda each: each.start_ns):
        if together and _pause_ns(together[-1], member) > skew:
            yield together
            together = []
        together.append(member)
    yield together


def _pause_ns(earlier: Member, later: Member) -> int:
    are_dated = earlier.start_ns in _CALENDAR_NS and later.start_ns in _CALENDAR_NS
    return later.start_ns - earlier.end_ns if are_dated else 0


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
    """With no rank numbers, workers are together if they ran collectives at the same time."""
    groups: list[list[Member]] = []
    for member in members:
        if groups and all(_ran_together(other, member) for other in groups[-1]):
            groups[-1].append(member)
        else:
            groups.append([member])
    return groups


def _ran_together(earlier: Member, later: Member) -> bool:
    may_be_peers = all(each.has_collectives and each.world_size != 1 for each in (earlier, later))
    are_two = worker_in_name(earlier.file) != worker_in_name(later.file)
    return may_be_peers and are_two and later.start_ns < earlier.end_ns


def _launches(groups: Sequence[list[Member]]) -> list[Launch]:
    launches: list[Launch] = []
    latest: dict[tuple[str, str], Launch] = {}  # By folder and worker
    for group in groups:
        cycle = tuple(sorted(group, key=lambda each: (each.rank or 0, natural_order(each.file))))
        folder = _common_folder(cycle)
        workers = [(folder, _process_name(each.file)) for each in cycle]
        launch = next((latest[worker] for worker in workers if worker in latest), None)
        if launch is None or not _goes_on(launch.cycles[-1], cycle):
            launches.append(launch := Launch(folder, []))
        launch.cycles.append(cycle)
        latest |= dict.fromkeys(workers, launch)
    return launches


def _process_name(file: str) -> str:
    """The profiler names a worker after its process. In a name such as rank0_step12.json, numbers name none."""
    return worker_in_name(file) if is_stamped(file) else re.sub(r"\d+", "", worker_in_name(file))


def _common_folder(members: Sequence[Member]) -> str:
    levels = zip(*(each.folder.split("/") for each in members), strict=False)
    return "/".join(names[0] for names in takewhile(lambda names: len(set(names)) == 1, levels))


def _goes_on(earlier: Cycle, later: Cycle) -> bool:
    """A new launch counts its steps anew."""
    if len({each.world_size for each in (*earlier, *later)} - {None}) > 1:
        return False
    if later[0].steps.start:
        return later[0].steps.start >= earlier[0].steps.stop
    is_same_worker = {worker_in_name(each.file) for each in earlier} & {worker_in_name(each.file) for each in later}
    return bool(is_same_worker) and _pause_ns(earlier[0], later[0]) < _LONGEST_PAUSE_NS
