"""Finds what comes back every so many steps. The recorder uses it too, so it needs only the standard library."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from statistics import median

_LEAST_REPEATS = 3
_LEAST_ON_THE_BEAT = 0.7  # Of the steps given: a busy machine adds slow steps of its own.
_LEAST_BEATS_KEPT = 0.6
_SAME_SIZE = 2.5  # Slow steps whose excess is within this factor may have one cause.
_MOST_CANDIDATES = 4


@dataclass(frozen=True, slots=True)
class Beat:
    """Every `period` steps, counted from `step`."""

    period: int
    step: int

    def falls_on(self, step: int) -> bool:
        return (step - self.step) % self.period == 0

    def first_from(self, step: int) -> int:
        return step + (self.step - step) % self.period

    def count_in(self, steps: range) -> int:
        return len(range(self.first_from(steps.start), steps.stop, self.period))


def find_beat(steps: Sequence[int], end: int, unseen: Sequence[range] = (), seen_share: float = 1) -> Beat | None:
    """The beat that rising step numbers keep until step `end`, if any.

    Nothing could be noticed in the `unseen` steps, and of the others only `seen_share` were looked at.
    """
    gaps = Counter(later - earlier for earlier, later in pairwise(steps) if later - earlier > 1)
    found = []
    for period in {*sorted(gaps)[:1], *(gap for gap, _ in gaps.most_common(_MOST_CANDIDATES))}:
        [(phase, hits)] = Counter(step % period for step in steps).most_common(1)
        beat = Beat(period, phase)
        hidden = sum(beat.count_in(range(max(each.start, steps[0]), each.stop)) for each in unseen)
        due = (beat.count_in(range(steps[0], end)) - hidden) * seen_share
        if hits >= max(_LEAST_REPEATS, _LEAST_ON_THE_BEAT * len(steps), _LEAST_BEATS_KEPT * due):
            found.append((hits, period, beat))
    return max(found, key=lambda each: each[:2])[2] if found else None


def slow_beats(slow: Sequence[tuple[int, int]], end: int, unseen: Sequence[range] = ()) -> dict[Beat, float]:
    """From each slow step's number and excess time: the beats among them, each with its usual excess."""
    beats: dict[Beat, float] = {}
    rest, ceiling = sorted(slow), float("inf")
    while smaller := [excess for _, excess in rest if 0 < excess < ceiling]:
        largest = max(smaller)
        ceiling = largest / _SAME_SIZE**0.5
        alike = [(step, excess) for step, excess in rest if largest / _SAME_SIZE <= excess <= largest]
        # A checkpoint every 100 steps hides the logging of those steps, and of no others.
        taken = [range(step, step + 1) for step, excess in slow if excess > largest]
        if beat := find_beat([step for step, _ in alike], end, [*unseen, *taken]):
            beats.setdefault(beat, median(excess for step, excess in alike if beat.falls_on(step)))
            rest = [(step, excess) for step, excess in rest if not beat.falls_on(step)]
    return beats
