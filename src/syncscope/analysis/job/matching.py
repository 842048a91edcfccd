"""Matches collectives and messages across the ranks of a cycle, aligns their clocks, and finds who waits."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from syncscope.analysis.job.digest import CollectiveKey, Digest
from syncscope.analysis.job.messages import Channel, clock_gap, pair_messages
from syncscope.analysis.prediction import to_ms
from syncscope.findings.job import RankStep
from syncscope.graph.arrays import NEVER, median
from syncscope.graph.spans import Spans
from syncscope.trace import NS_PER_MS, Ints, Mask

# Ranks leave one collective within about this of each other, on top of a share of its length.
_SAME_END_NS = 1_000_000


class Attendance(NamedTuple):
    """A rank's part in meetings. One kernel can serve several messages, and so be in several meetings."""

    collective: Ints
    meeting: Ints
    is_awaited: Mask  # The others cannot finish before this rank has arrived.
    waits: Mask  # This rank cannot finish before they have.


@dataclass(frozen=True)
class Matched:
    """One rank's collectives, in the light of the others'."""

    digest: Digest
    offset_ns: int | None
    meeting: Ints  # The same number on every rank that took part; -1 where unmatched
    last_arrival: Ints  # On this rank's clock
    attendance: Attendance
    neighbours: tuple[int, ...]  # The positions of the ranks that it sends to or receives from

    @property
    def waiting(self) -> Spans:
        return Spans.union(self.digest.arrived, self.last_arrival) & self.digest.exposed

    @property
    def steps(self) -> list[RankStep]:
        digest, waiting = self.digest, self.waiting
        begin, end = digest.finished[:-1], digest.finished[1:]
        running = Spans.union(digest.arrived, digest.done)
        parts = (each.within(begin, end) for each in (running - digest.exposed, digest.exposed - waiting, waiting))
        return [
            RankStep(
                duration_ms=to_ms(whole), overlapped_ms=to_ms(hidden), exposed_ms=to_ms(moving), waiting_ms=to_ms(late)
            )
            for whole, hidden, moving, late in zip(end - begin, *parts, strict=True)
        ]

    def in_messages_ms(self) -> tuple[float, float]:
        """Of a steady step's exposed time in sends and receives: moving data, and waiting."""
        digest, which = self.digest, self.digest.mail.collective
        steady = Spans.between(*digest.finished[[digest.steady.start, digest.steady.stop]].tolist())
        exposed = Spans.union(digest.arrived[which], digest.done[which]) & digest.exposed & steady
        waiting, scale = (exposed & self.waiting).total, len(digest.steady) * NS_PER_MS
        return (exposed.total - waiting) / scale, waiting / scale


def match_collectives(cycle: Sequence[Digest]) -> list[Matched]:
    numbers: dict[CollectiveKey, int] = {}
    meetings = [
        np.array([numbers.setdefault(key, len(numbers)) if key else -1 for key in digest.keys], dtype=np.int64)
        for digest in cycle
    ]
    channels = pair_messages(cycle) if any(len(digest.mail.collective) for digest in cycle) else []
    offsets = _offsets(cycle, meetings, len(numbers), channels)
    done = [digest.done - (offset or 0) for digest, offset in zip(cycle, offsets, strict=True)]
    arrived = [digest.arrived - (offset or 0) for digest, offset in zip(cycle, offsets, strict=True)]

    parts = [[each] for each in _in_collectives(meetings, len(numbers), arrived, done)]
    neighbours: list[set[int]] = [set() for _ in cycle]
    count = len(numbers)
    for channel in channels:
        pair = channel.sender, channel.receiver
        for at, other, part in zip(pair, pair[::-1], _in_messages(channel, count, arrived, done), strict=True):
            parts[at].append(part)
            neighbours[at].add(other)
        count += len(channel.sent)
    attendances = [Attendance(*map(np.concatenate, zip(*each, strict=True))) for each in parts]

    last_arrival = np.full(count, -NEVER)
    for own, times in zip(attendances, arrived, strict=True):
        np.maximum.at(last_arrival, own.meeting[own.is_awaited], times[own.collective[own.is_awaited]])
    matched = []
    for digest, offset, own, others in zip(cycle, offsets, attendances, neighbours, strict=True):
        meeting, last = np.full(len(digest.arrived), -1), digest.arrived.copy()
        meeting[own.collective] = own.meeting
        np.maximum.at(last, own.collective[own.waits], last_arrival[own.meeting[own.waits]] + (offset or 0))
        matched.append(Matched(digest, offset, meeting, np.minimum(last, digest.done), own, tuple(sorted(others))))
    return matched


def _in_collectives(meetings: list[Ints], count: int, arrived: list[Ints], done: list[Ints]) -> list[Attendance]:
    # One spare slot at the end takes the unmatched.
    def over_ranks(combine: np.ufunc, initial: int, values: Sequence[Ints]) -> Ints:
        result = np.full(count + 1, initial)
        for meeting, value in zip(meetings, values, strict=True):
            combine.at(result, meeting, value)
        return result

    last_arrival, first_arrival = over_ranks(np.maximum, -NEVER, arrived), over_ranks(np.minimum, NEVER, arrived)
    last_done, first_done = over_ranks(np.maximum, -NEVER, done), over_ranks(np.minimum, NEVER, done)
    members = over_ranks(np.add, 0, [np.ones(len(each), dtype=np.int64) for each in meetings])
    # If one rank was done well before another arrived, these were not the same collective.
    sound = (members > 1) & (last_arrival - first_done < _SAME_END_NS + (last_done - first_arrival) // 10)
    sound[-1] = False
    kept = [np.flatnonzero(sound[meeting]) for meeting in meetings]
    return [
        Attendance(rows, meeting[rows], both := np.ones(len(rows), dtype=bool), both)
        for meeting, rows in zip(meetings, kept, strict=True)
    ]


def _in_messages(channel: Channel, first: int, arrived: list[Ints], done: list[Ints]) -> tuple[Attendance, Attendance]:
    """The sender's and the receiver's. A message that fits NCCL's buffer leaves before the receiver is ready."""
    sender, receiver = channel.sender, channel.receiver
    sound = arrived[sender][channel.sent] < done[receiver][channel.received] + _SAME_END_NS
    sent, received, meeting = channel.sent[sound], channel.received[sound], first + np.flatnonzero(sound)
    always = np.ones(len(sent), dtype=bool)
    blocks = always & (done[sender][sent] > arrived[receiver][received]).all()
    return Attendance(sent, meeting, always, blocks), Attendance(received, meeting, blocks, always)


def _offsets(
    cycle: Sequence[Digest], meetings: Sequence[Ints], count: int, channels: Sequence[Channel]
) -> list[int | None]:
    """All ranks leave a collective at nearly the same moment. Ranks with no group in common align through others."""
    known = np.full(count + 1, NEVER)
    offsets: list[int | None] = [None] * len(cycle)
    by_ends = {(each.sender, each.receiver): each for each in channels}
    gaps: dict[int, dict[int, int]] = {}
    for (sender, receiver), channel in by_ends.items():
        gap = clock_gap(cycle, channel, by_ends.get((receiver, sender)))
        gaps.setdefault(receiver, {})[sender], gaps.setdefault(sender, {})[receiver] = gap, -gap

    def by_messages(at: int) -> int | None:
        aligned = ((offsets[other], gap) for other, gap in gaps.get(at, {}).items())
        return next((offset + gap for offset, gap in aligned if offset is not None), None)

    left = [at for at, meeting in enumerate(meetings) if (meeting >= 0).any() or at in gaps]
    while left:
        unaligned = []
        for at in left:
            shared = known[meetings[at]] != NEVER
            offset = median((cycle[at].done - known[meetings[at]])[shared]) if shared.any() else by_messages(at)
            if offset is None and at != left[0]:
                unaligned.append(at)
                continue
            offsets[at] = offset = offset or 0
            new = ~shared & (meetings[at] >= 0)
            known[meetings[at][new]] = cycle[at].done[new] - offset
        left = sorted(unaligned, key=lambda at: (known[meetings[at]] == NEVER).all() and by_messages(at) is None)
    return offsets
