"""Decides whether other steps would show a run better than those in its trace.

Nothing tells how long a run will be, so the first window comes early. A later one takes its place if the program was
still warming up, or if it has a slow kind of step or a sync that comes only every so often.
"""

import time
from dataclasses import dataclass
from statistics import median

from syncscope.inside.recorder.whole_run.other_ranks import OtherRanks
from syncscope.inside.recorder.whole_run.run_watch import RunWatch
from syncscope.inside.step_timer import Timings
from syncscope.support.recurrence import Beat, find_beat

_FIRST_LOOK, _LEAST_GAP = 24, 8
_LOOKING_SECONDS = 600
_MOST_LATER_WINDOWS = 3

_LEAST_STEADY_STEPS, _TIMED_STEPS = 12, 16
_MOST_DRIFT, _MOST_IRREGULAR_SHARE = 1.1, 0.1
_FASTER, _SLOWER = 1.25, 2  # A profiler that has stopped still slows the steps.
_LEAST_DIFFERENCE_NS = 1_000_000

_LEAST_SHARE = 0.02  # Of the time, for a slow kind of step. A rare sync counts for as much.
_LONGEST_STALL_NS = 2_000_000_000  # A longer one would make the trace too large.
_WORTH_ANOTHER = 1.5
_FURTHEST_APART = 8  # Steps between two kinds that share a window
_OPENING_STEPS = 2  # Of a window. A slow one among them would be taken for the profiler's warm-up.

# When the program is to be stopped as soon as its trace is good enough:
_LEAST_STEPS, _MOST_STEPS, _MOST_SECONDS = 64, 256, 20
_TELLING_STALL_SHARE = 0.05

_STEADY = "the program has reached its steady pace"
_RARE_KIND = "they have a kind of step that comes only every so often"


@dataclass(frozen=True)
class Plan:
    first: int
    count: int | None  # Steps to record, or None for all. With 0, the trace is good enough as `first` begins.
    reason: str = ""


class Planner:
    def __init__(self, watch: RunWatch, steps: int, *, may_stop: bool) -> None:
        self._watch = watch
        self._steps = steps
        self._may_stop = may_stop
        self._others = OtherRanks.of_this_process()
        self._began = time.monotonic()
        self._looked, self._next_look = 0, _FIRST_LOOK
        self._windows_left = _MOST_LATER_WINDOWS
        self._window, self._timings = range(0), Timings([])
        self._pace_after: float | None = None  # Just after the window

    def recorded(self, first: int, count: int, timings: Timings) -> None:
        self._window, self._timings, self._pace_after = range(first, first + count), timings, None

    def timings(self, is_taxed: bool) -> Timings:
        """For a later window. The earlier one's may be from before any profiler, and stay while the pace does."""
        with self._watch.lock:
            self._watch.slow.sort_out()
            slow = {step for step, _ in self._watch.slow.latest}
        latest = [time for step, time in self._watch.log.recent if step not in slow][-_TIMED_STEPS:]
        if latest and self._pace_after:
            paces = (median(latest), self._pace_after)
            if not _exceeds(max(paces), min(paces), _FASTER) and paces[0] / _SLOWER < self._window_pace < paces[0]:
                return self._timings
        return Timings(latest, follows_profiler=is_taxed)

    @property
    def _window_pace(self) -> float:
        return median(self._timings.step_ns or [0])

    def plan(self, step: int, *, is_free: bool) -> Plan | None:
        """Call as each step begins. The looks thin out, and fall on the same steps in every rank."""
        others, looks = self._others, step >= self._next_look
        if looks:
            self._looked, self._next_look = step, step + max(_LEAST_GAP, step // 8)
        if not is_free:
            return None
        if looks and self._pace_after is None:
            self._note_pace()
        if others and not others.leads:
            heard = others.heard(self._looked) if step == self._looked + others.DELAY_STEPS else None
            return Plan(*heard) if heard else None
        if not looks or (time.monotonic() - self._began > _LOOKING_SECONDS and not self._may_stop):
            return None
        with self._watch.lock:
            plan = self._decide(step, lead=others.DELAY_STEPS + 1 if others else 1)
        if plan and others:
            others.announce(step, [plan.first, plan.count, plan.reason])
        return plan

    def _note_pace(self) -> None:
        self._watch.collect()
        after = [time for step, time in self._watch.log.recent if step >= self._window.stop]
        self._pace_after = median(after[:_TIMED_STEPS]) if after else None

    def _decide(self, step: int, lead: int) -> Plan | None:
        log, slow = self._watch.log, self._watch.slow
        self._watch.collect()
        slow.sort_out()
        recent = list(log.recent)[-max(_LEAST_STEADY_STEPS, len(log.recent) // 3) :]
        is_overdue = step >= _MOST_STEPS or time.monotonic() - self._began > _MOST_SECONDS
        enough = Plan(step + lead - 1, 0) if self._may_stop else None
        if not self._windows_left or len(recent) < _LEAST_STEADY_STEPS:
            return enough if is_overdue or not self._windows_left else None

        beats = slow.beats(recent[-1][0], log.untimed)
        odd = {number: excess for number, excess in slow.latest if not any(beat.falls_on(number) for beat in beats)}
        times = [time for _, time in recent]
        irregular = sum(odd.get(number, 0) for number, _ in recent) / sum(times)
        pace, halves = median(times), (median(times[: len(times) // 2]), median(times[len(times) // 2 :]))
        is_level = not _exceeds(max(halves), min(halves), _MOST_DRIFT)
        is_steady = is_level and irregular <= _MOST_IRREGULAR_SHARE
        was_off_pace = _exceeds(self._window_pace, pace, _FASTER) or _exceeds(pace, self._window_pace, _SLOWER)

        too_long = [beat for beat, excess in beats.items() if excess > max(_LONGEST_STALL_NS, pace)]
        kinds = {beat: share for beat, share in self._kinds(beats, step).items() if not _is_part(beat, too_long)}
        window = self._best_window(kinds, step + lead)
        # Irregular stalls in the first window may matter more than the kind that would replace them.
        least = max(_WORTH_ANOTHER * _worth(kinds, self._window), 0 if is_steady else irregular)
        is_stale = is_steady and was_off_pace
        is_wanted = is_level and _worth(kinds, window) > (0 if is_stale else least)
        plan = None
        if is_wanted and window.start < self._next_look + lead:
            plan = Plan(window.start, len(window), _STEADY if is_stale else _RARE_KIND)
        elif is_stale and len(self._window) <= self._steps:  # A longer one holds a rare kind, which would be lost.
            plan = Plan(step + lead, self._steps, _STEADY)
        if plan and not any(beat.count_in(range(plan.first - 1, plan.first + (plan.count or 0))) for beat in too_long):
            self._windows_left -= 1
            return plan
        may_recur = max(odd.values(), default=0) > _TELLING_STALL_SHARE * log.total_ns
        is_known = step >= _LEAST_STEPS and is_steady and not is_wanted and not may_recur
        return enough if is_known or is_overdue else None

    def _kinds(self, beats: dict[Beat, float], step: int) -> dict[Beat, float]:
        """Each with its share of the time."""
        mean = self._watch.log.mean_ns
        shares = {beat: excess / beat.period / mean for beat, excess in beats.items()}
        kinds = {beat: share for beat, share in shares.items() if share >= _LEAST_SHARE}
        syncs = self._watch.syncs
        rare = {tuple(site.latest) for site in tuple(syncs.sites.values()) if 0 < 2 * site.steps < syncs.counted_steps}
        for steps in rare:
            if beat := find_beat(steps, step, seen_share=syncs.counted_steps / step):
                kinds.setdefault(beat, _LEAST_SHARE)
        return kinds

    def _best_window(self, kinds: dict[Beat, float], earliest: int) -> range:
        """Usual steps, the next of the costliest kind with any other kind nearby, and one more usual step."""
        if not kinds:
            return range(0)
        before = self._steps - 1
        costliest = max(kinds, key=lambda beat: (kinds[beat], beat.period)).first_from(earliest + before)
        nearby = [
            beat.first_from(max(costliest - min(_FURTHEST_APART, beat.period // 2), earliest + before))
            for beat in kinds
        ]
        held = [each for each in nearby if abs(each - costliest) <= _FURTHEST_APART]
        return range(min(held) - before, max(held) + 2)


def _exceeds(larger: float, smaller: float, factor: float) -> bool:
    return larger > max(factor * smaller, smaller + _LEAST_DIFFERENCE_NS)


def _worth(kinds: dict[Beat, float], window: range) -> float:
    return sum(share for beat, share in kinds.items() if beat.count_in(window[_OPENING_STEPS:]))


def _is_part(beat: Beat, of: list[Beat]) -> bool:
    return any(beat.period % each.period == 0 and each.falls_on(beat.step) for each in of)
