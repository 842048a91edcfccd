"""Tells slow steps from usual ones, and adds up where samples found each kind."""

import heapq
from collections import deque
from collections.abc import Sequence
from dataclasses import dataclass, field
from statistics import median
from typing import Any, NamedTuple

from syncscope.inside.recorder.stored_frames import FrameTable
from syncscope.inside.recorder.whole_run.sampler import Place, Samples
from syncscope.support.recurrence import Beat, find_beat, slow_beats

_BATCH, _LEAST_NEIGHBOURS, _NEIGHBOURS = 32, 16, 48
# A slow step exceeds the median of its neighbours by all three.
_LEAST_EXCESS_SHARE, _LEAST_EXCESS_DEVIATIONS, _LEAST_EXCESS_NS = 0.2, 5, 500_000
_LONGEST_STALL_STEPS = 3  # More in a row are a warm-up or a change of pace.
_LATEST_SLOW, _LATEST_AT_A_PLACE = 128, 32
_MOST_PLACES, _MOST_STORED_PLACES, _MOST_PLACES_TRIED = 1024, 256, 8


class TimedStep(NamedTuple):
    number: int
    time_ns: int
    host_ns: int
    samples: Samples


@dataclass
class _Tally:
    usual_ns: int = 0
    slow_ns: int = 0
    slow_samples: int = 0
    slow_steps: int = 0
    latest: deque[int] = field(default_factory=lambda: deque(maxlen=_LATEST_AT_A_PLACE))


class SlowSteps:
    def __init__(self) -> None:
        self.latest: deque[tuple[int, int]] = deque(maxlen=_LATEST_SLOW)  # Number and excess
        self._totals = {"count": 0, "total_ns": 0, "excess_ns": 0}
        self._neighbours: deque[int] = deque(maxlen=_NEIGHBOURS)
        self._unsorted: list[TimedStep] = []
        self._in_a_row: list[tuple[TimedStep, int]] | None = None  # None while they are too many, and at the start
        self._tallies: dict[Place, _Tally] = {}

    def add(self, step: TimedStep) -> None:
        self._neighbours.append(step.time_ns)
        self._unsorted.append(step)
        if len(self._unsorted) >= _BATCH:
            self.sort_out()

    def sort_out(self, *, is_last: bool = False) -> None:
        if len(self._neighbours) < _LEAST_NEIGHBOURS and not (is_last and self._neighbours):
            return
        usual = round(median(self._neighbours))
        deviation = median([abs(each - usual) for each in self._neighbours])
        least = max(_LEAST_EXCESS_SHARE * usual, _LEAST_EXCESS_DEVIATIONS * deviation, _LEAST_EXCESS_NS)
        steps, self._unsorted = self._unsorted, []
        for step in steps:
            if step.time_ns - usual <= least:
                self._end_row()
                for place, seen in tuple(step.samples.items()):
                    self._tally(place).usual_ns += seen.time_ns
            elif self._in_a_row is not None and len(self._in_a_row) < _LONGEST_STALL_STEPS:
                self._in_a_row.append((step, step.time_ns - usual))
            else:
                self._in_a_row = None
        if is_last:
            self._end_row()

    def beats(self, end: int, unseen: Sequence[range]) -> dict[Beat, float]:
        """Each with its usual excess. Stalls of about one size hide each other's beats, but not their places'."""
        beats, excess = slow_beats(self.latest, end, unseen), dict(self.latest)
        repeated = (each for each in self._tallies.values() if each.slow_steps > 2 and each.slow_ns > each.usual_ns)
        for tally in heapq.nlargest(_MOST_PLACES_TRIED, repeated, key=lambda each: each.slow_ns):
            if beat := find_beat(tally.latest, end, unseen):
                beats.setdefault(beat, median([excess.get(step, 0) for step in tally.latest if beat.falls_on(step)]))
        return beats

    def stored(self, table: FrameTable) -> dict[str, Any]:
        places = [
            {**vars(tally), "stack": table.numbers(stack), "collecting": collecting, "latest": list(tally.latest)}
            for (collecting, stack), tally in self._heaviest(_MOST_STORED_PLACES if self.latest else 0).items()
        ]
        return {"slow": {**self._totals, "latest": list(self.latest)}, "places": places}

    def _end_row(self) -> None:
        row, self._in_a_row = self._in_a_row, []
        for step, excess in row or ():
            self.latest.append((step.number, excess))
            for name, amount in (("count", 1), ("total_ns", step.time_ns), ("excess_ns", excess)):
                self._totals[name] += amount
            # A host that had run ahead spent the start of the step while the GPU still had work, which cost nothing.
            hidden = max(step.host_ns - step.time_ns, 0)
            for place, seen in tuple(step.samples.items()):
                if time := seen.time_after(hidden):
                    tally = self._tally(place)
                    tally.slow_ns += time
                    tally.slow_samples += seen.samples
                    tally.slow_steps += 1
                    tally.latest.append(step.number)

    def _tally(self, place: Place) -> _Tally:
        if (tally := self._tallies.get(place)) is None:
            if len(self._tallies) >= _MOST_PLACES:
                self._tallies = self._heaviest(_MOST_PLACES // 2)
            tally = self._tallies[place] = _Tally()
        return tally

    def _heaviest(self, count: int) -> dict[Place, _Tally]:
        """By their share of the slow steps or of the usual ones, since either kind may be rare."""
        tallies = self._tallies.values()
        slow, usual = sum(each.slow_ns for each in tallies) or 1, sum(each.usual_ns for each in tallies) or 1
        ranked = sorted(self._tallies.items(), key=lambda item: -item[1].slow_ns / slow - item[1].usual_ns / usual)
        return dict(ranked[:count])
