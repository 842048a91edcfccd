"""Matches collectives across the ranks of one cycle, aligns their clocks, and splits their communication."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from syncscope.analysis.job.digest import CollectiveKey, Digest
from syncscope.analysis.prediction import to_ms
from syncscope.findings.job import RankStep
from syncscope.graph.arrays import NEVER, median
from syncscope.graph.spans import Spans
from syncscope.trace import Ints

# Ranks leave one collective within about this of each other, on top of a share of its length.
_SAME_END_NS = 1_000_000


@dataclass(frozen=True)
class Matched:
    """One rank's collectives, in the light of the others'."""

    digest: Digest
    offset_ns: int | None
    meeting: Ints  # The same number on every rank that took part; -1 where unmatched
    last_arrival: Ints  # On this rank's clock

    @property
    def steps(self) -> list[RankStep]:
        digest = self.digest
        begin, end = digest.finished[:-1], digest.finished[1:]
        waiting = Spans.union(digest.arrived, self.last_arrival) & digest.exposed
        running = Spans.union(digest.arrived, digest.done)
        parts = (each.within(begin, end) for each in (running - digest.exposed, digest.exposed - waiting, waiting))
        return [
            RankStep(
                duration_ms=to_ms(whole), overlapped_ms=to_ms(hidden), exposed_ms=to_ms(moving), waiting_ms=to_ms(late)
            )
            for whole, hidden, moving, late in zip(end - begin, *parts, strict=True)
        ]


def match_collectives(cycle: Sequence[Digest]) -> list[Matched]:
    numbers: dict[CollectiveKey, int] = {}
    meetings = [
        np.array([numbers.setdefault(key, len(numbers)) if key else -1 for key in digest.keys], dtype=np.int64)
        for digest in cycle
    ]
    offsets = _offsets(cycle, meetings, len(numbers))

    # One spare slot at the end takes the unmatched.
    def over_ranks(combine: np.ufunc, initial: int, values: Sequence[Ints]) -> Ints:
        result = np.full(len(numbers) + 1, initial)
        for meeting, value in zip(meetings, values, strict=True):
            combine.at(result, meeting, value)
        return result

    done = [digest.done - (offset or 0) for digest, offset in zip(cycle, offsets, strict=True)]
    arrived = [digest.arrived - (offset or 0) for digest, offset in zip(cycle, offsets, strict=True)]
    last_arrival, first_arrival = over_ranks(np.maximum, -NEVER, arrived), over_ranks(np.minimum, NEVER, arrived)
    last_done, first_done = over_ranks(np.maximum, -NEVER, done), over_ranks(np.minimum, NEVER, done)
    members = over_ranks(np.add, 0, [np.ones(len(each), dtype=np.int64) for each in meetings])
    # If one rank was done well before another arrived, these were not the same collective.
    sound = (members > 1) & (last_arrival - first_done < _SAME_END_NS + (last_done - first_arrival) // 10)
    sound[-1] = False
    return [
        Matched(
            digest=digest,
            offset_ns=offset,
            meeting=np.where(sound[meeting], meeting, -1),
            last_arrival=np.where(sound[meeting], last_arrival[meeting] + (offset or 0), digest.arrived).clip(
                digest.arrived, digest.done
            ),
        )
        for digest, offset, meeting in zip(cycle, offsets, meetings, strict=True)
    ]


def _offsets(cycle: Sequence[Digest], meetings: Sequence[Ints], count: int) -> list[int | None]:
    """All ranks leave a collective at nearly the same moment. Ranks with no group in common align through others."""
    known = np.full(count + 1, NEVER)
    offsets: list[int | None] = [None] * len(cycle)
    left = [at for at, meeting in enumerate(meetings) if (meeting >= 0).any()]
    while left:
        unaligned = []
        for at in left:
            shared = known[meetings[at]] != NEVER
            if not shared.any() and at != left[0]:
                unaligned.append(at)
                continue
            offsets[at] = offset = median((cycle[at].done - known[meetings[at]])[shared])
            new = ~shared & (meetings[at] >= 0)
            known[meetings[at][new]] = cycle[at].done[new] - offset
        left = sorted(unaligned, key=lambda at: (known[meetings[at]] == NEVER).all())
    return offsets
