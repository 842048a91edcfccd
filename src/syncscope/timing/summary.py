"""All that the runs have shown, and the result that follows from it."""

import math
import statistics
from collections.abc import Callable
from typing import Literal

import numpy as np

from syncscope.errors import SyncscopeError
from syncscope.findings.bench import Agreement, Bench, Ending, SlowdownGate, Timed, TimedSteps
from syncscope.timing import doubts
from syncscope.timing.agreement import Runs, Variation, judge, variation_for
from syncscope.timing.interval import Estimate, estimate
from syncscope.timing.measured import SIDES, Measured
from syncscope.timing.settings import Settings
from syncscope.timing.timetable import Timetable
from syncscope.timing.window import AFTER_COMPILING, FEWEST_STEPS, Window, choose_window, has_shown_its_rhythm

_WARM_UP_STEPS = 5  # Lazy initialization, and the allocator's growth

Outcome = Literal["passed", "failed", "cannot-tell"]


class Measurements:
    def __init__(self, labels: dict[str, str], settings: Settings, clock: Callable[[], float]) -> None:
        self.labels = labels
        self.settings = settings
        self.runs: list[Measured] = []
        self.timetable = Timetable()
        self.variation: Variation | None = None
        self.agreement = Agreement(status="unknown", message="The results were not yet compared.")
        self._clock = clock

    @property
    def elapsed(self) -> float:
        return self._clock()

    @property
    def has_result(self) -> bool:
        first = [self.first_run(side) for side in SIDES]
        return all(each and (any(each.step_ms.values()) or each.has_ended) for each in first)

    @property
    def rounds(self) -> int:
        return len(self._timed_pairs())

    @property
    def unsteady_steps(self) -> int:
        """Of the timed ones. Loaders got ahead while the steps were observed, and compiling may go on."""
        judged = [record for run in self.runs for record in run.records.values()]
        ahead = max((value["ahead"] for record in judged for _, _, value in record.events["pass"]), default=0)
        compiled = max((step for run in self.runs for step in run.compiled), default=-AFTER_COMPILING)
        return max(min(ahead, 64), min(compiled + AFTER_COMPILING - self.timetable.warm_until, 256), 0)

    @property
    def steady_seconds(self) -> float:
        """How long the slower version has been timed for, in steps that count."""
        return max(sum(self._typical_times(side)[self.unsteady_steps :]) for side in SIDES) / 1000

    def first_run(self, side: str) -> Measured | None:
        return next((each for each in self.runs if (each.side, each.round) == (side, 0)), None)

    def revise_variation(self) -> None:
        original, edited = (self.first_run(side) for side in SIDES)
        if original and edited:
            self.variation = variation_for(list(zip(original.records.values(), edited.records.values(), strict=False)))

    def revise(self) -> None:
        self.revise_variation()
        if (original := self.first_run("before")) and self.has_result:
            judged = [each for each in self.runs if each.is_judged and each.records and each is not original]
            self.agreement = judge(
                Runs(
                    original=original.records,
                    edited=[each.records for each in judged if each.side == "after"],
                    disturbed=[each.records for each in judged if each.side == "before" and each.is_disturbed],
                    undisturbed=[each.records for each in judged if each.side == "before" and not each.is_disturbed],
                    variation=self.variation,
                )
            )

    def plan_for_a_short_program(self) -> None:
        """If it ended before enough steps were timed, further runs time it from an earlier step."""
        table, ended = self.timetable, [each.last_step for each in self.runs if each.has_ended and not each.has_failed]
        if table.times_whole_runs or not ended or min(ended) - table.warm_until >= max(table.warm_until, FEWEST_STEPS):
            return
        table.warm_until, table.turns = min(_WARM_UP_STEPS, (min(ended) - FEWEST_STEPS + 1) // 2), []
        for run in self.runs:
            run.timed.clear()

    def check_that_steps_were_timed(self) -> None:
        latest = self.runs[-1]
        if not self.timetable.times_whole_runs and not latest.timed:
            raise SyncscopeError(
                f"{self.labels[latest.side]} ended after {latest.last_step} steps, before those that are timed. "
                "If it resumes from an earlier run, make it start afresh."
            )

    def seconds_for_a_round(self) -> float:
        first = [each for side in SIDES if (each := self.first_run(side))]
        if self.timetable.times_whole_runs:
            return sum(each.wall_s or 0 for each in first)
        steps = range(1, max(self.timetable.timed.stop, *(each.last_step for each in first if each.has_ended), 0))
        return max(each.first_step_s for each in first) + sum(sum(each.times(steps)) for each in first) / 1000

    def has_shown_its_rhythm(self, seconds: float) -> bool:
        versions = [times for side in SIDES if (times := self._typical_times(side))]
        slowest = max(map(sum, versions))
        return all(has_shown_its_rhythm(each, self.unsteady_steps, seconds * sum(each) / slowest) for each in versions)

    def is_conclusive(self) -> bool:
        if self._gate_lacks_steps:
            return True
        return bool(self.rounds) and self._estimate().is_narrow(0 if self.gate_is_open() else self.settings.precision)

    def gate_is_open(self) -> bool:
        limit = self.settings.max_slowdown
        return limit is not None and gate_outcome(self._estimate(), limit) == "cannot-tell"

    def summary(self, ending: Ending) -> Bench:
        found, window, original = self._estimate(), self._window(), self.first_run("before")
        steps, gate, limit = None, None, self.settings.max_slowdown
        if original and original.source and not self.timetable.times_whole_runs:
            first = self.timetable.warm_until + 1 + window.skip if window else 2
            count = window.count if window else original.last_step - 1
            steps = TimedSteps(source=original.source, first=first, count=count, period=window.period if window else 1)
        if limit is not None:
            outcome = "cannot-tell" if self._gate_lacks_steps else gate_outcome(found, limit)
            gate = SlowdownGate(max_slowdown=limit, outcome=outcome)
        return Bench(
            speedup=found.speedup,
            speedup_range=found.range,
            within_noise=abs(found.centre) <= found.margin,
            results=self.agreement,
            before=self._timed("before", math.exp(found.before)),
            after=self._timed("after", math.exp(found.after)),
            steps=steps,
            rounds=found.rounds,
            elapsed_s=self.elapsed,
            ended_by=ending,
            gate=gate,
            notes=self._notes(window),
        )

    @property
    def _gate_lacks_steps(self) -> bool:
        """A program that exits before its first step takes as long as any other that does."""
        settings = self.settings
        return settings.max_slowdown is not None and self.timetable.times_whole_runs and settings.step_on != "none"

    def _was_timed(self, run: Measured) -> bool:
        if self.timetable.times_whole_runs:
            return run.is_whole_run_timed
        timed = self.timetable.timed
        return timed.start in run.timed and (timed[-1] in run.timed or run.has_ended) if timed else False

    def _timed_pairs(self) -> list[tuple[Measured, Measured]]:
        before, after = (
            {run.round: run for run in self.runs if run.side == side and self._was_timed(run)} for side in SIDES
        )
        return [(before[each], after[each]) for each in before if each in after]

    def _typical_times(self, side: str) -> list[float]:
        """The median over its processes, so that what disturbs one of them is not taken for the program's rhythm."""
        runs = [run.times(self.timetable.timed) for run in self.runs if run.side == side and self._was_timed(run)]
        steps = min(map(len, runs), default=0)
        return list(np.median([times[:steps] for times in runs], 0)) if steps else []

    def _window(self) -> Window | None:
        if self.timetable.times_whole_runs or not self.rounds:
            return None
        return choose_window([self._typical_times(side) for side in SIDES], self.unsteady_steps, self.settings.steps)

    def _times(self, run: Measured, window: Window) -> list[float]:
        times, table = run.times(self.timetable.timed), self.timetable
        if run.memory:
            times = without_turn_starts(times, [end - table.warm_until for end in table.turns], window.period)
        return times[window.skip : window.end]

    def _means(self, side: str) -> list[float]:
        """Until there are timed ones, the observed steps or runs stand in."""
        runs, window = [pair[SIDES.index(side)] for pair in self._timed_pairs()], self._window()
        if window:
            return [statistics.fmean(self._times(run, window)) for run in runs]
        first = self.first_run(side)
        assert first is not None
        if self.timetable.times_whole_runs or not (times := first.times(range(first.last_step + 1))):
            return [max(run.wall_s or 0, 1e-6) * 1000 for run in runs or [first]]
        return [statistics.median(times)]

    def _estimate(self) -> Estimate:
        return estimate(self._means("before"), self._means("after"))

    def _timed(self, side: str, step_ms: float) -> Timed:
        runs = [run for run in self.runs if run.side == side and (run.records or run.has_ended)]
        startups = [] if self.timetable.times_whole_runs else [_startup_s(run, step_ms) for run in runs]
        # A disturbance takes memory, and so does compiling from a cold cache, as the first process may.
        peaks = [run.memory for run in runs if run.memory and not run.is_disturbed]
        peaks = peaks[1:] or peaks
        ranks = [run.step_ms for run in runs if len(run.step_ms) > 1 and run.timed][:1]
        return Timed(
            label=self.labels[side],
            step_ms=step_ms,
            process_step_ms=self._means(side),
            startup_s=statistics.median(startups[1:] or startups) if startups else None,
            first_startup_s=startups[0] if startups else None,
            peak_gpu_bytes=max((each.allocated for each in peaks), default=None),
            peak_gpu_reserved_bytes=max((each.reserved for each in peaks), default=None),
            rank_step_ms=[
                statistics.fmean([ms for step, ms in times.items() if step in self.timetable.timed] or [0])
                for run in ranks
                for times in run.values()
            ],
        )

    def _notes(self, window: Window | None) -> list[str]:
        if self.timetable.times_whole_runs:
            return list(doubts.of_whole_runs(self.settings))
        if window is None:
            return [doubts.NOT_TIMED]
        pairs, notes = self._timed_pairs(), list[str]()
        first = range(self.timetable.warm_until + 1, self.timetable.timed.stop)[window.skip : window.end]
        for index, side in enumerate(SIDES):
            runs = [pair[index] for pair in pairs]
            times = [self._times(run, window) for run in runs]
            notes += doubts.of_version(side, runs, times, first, window.period, self.first_run(side))
        return [*doubts.of_lengths([each for side in SIDES if (each := self.first_run(side))]), *notes]


def gate_outcome(found: Estimate, max_slowdown: float) -> Outcome:
    slack = found.centre + math.log1p(max_slowdown)
    return "cannot-tell" if abs(slack) <= found.margin else "passed" if slack > 0 else "failed"


def without_turn_starts(times: list[float], turn_ends: list[int], period: int) -> list[float]:
    """A turn's first step finds the GPU idle, and overlaps with nothing. Its like one period on stands in for it."""
    mended = list(times)
    for start in (0, *turn_ends):
        like = start + period if start + period < len(times) else start - period
        # One that is far slower is the program's own stall.
        if start < len(times) and like >= 0 and times[start] < 3 * times[like] and times[like] < 3 * times[start]:
            mended[start] = times[like]
    return mended


def _startup_s(run: Measured, step_ms: float) -> float:
    compiling = [each for step in run.compiled for each in run.times(range(step, step + 1))]
    return run.first_step_s + sum(max(each - step_ms, 0) for each in compiling) / 1000
