"""Turns the trials of two versions into a result."""

import math
import statistics
from collections.abc import Iterator
from typing import Literal

from syncscope.findings.bench import Bench, Ending, SlowdownGate, Timed, TimedSteps
from syncscope.findings.units import counted, ms
from syncscope.timing.agreement import judge
from syncscope.timing.interval import Estimate, estimate
from syncscope.timing.trial import Trial
from syncscope.timing.versions import Settings, Version
from syncscope.timing.window import Window, rhythm_of

_SIDES = ("before", "after")
_DRIFT = 1.15  # Between earlier steps and later ones
_UNTIMED_SECONDS = 3


class Measurements:
    def __init__(self, versions: list[Version], settings: Settings, first: list[Trial], window: Window | None) -> None:
        self.trials = [first]  # A pair for each round
        self.window = window
        self._versions = versions
        self._settings = settings

    def add(self, pair: list[Trial]) -> None:
        self.trials.append(pair)

    @property
    def rounds(self) -> int:
        return len(self._timed_pairs())

    def is_conclusive(self) -> bool:
        found = self._estimate()
        gate = self._gate(found)
        if gate and gate.outcome == "cannot-tell":
            return found.is_narrow(0)
        return found.is_narrow(self._settings.precision)

    def summary(self, elapsed_s: float, ending: Ending) -> Bench:
        found, window, source = self._estimate(), self.window, self.trials[0][0].source
        steps = None
        if window and source:
            steps = TimedSteps(source=source, first=window.skip + 2, count=window.count, period=window.period)
        return Bench(
            speedup=found.speedup,
            speedup_range=found.range,
            within_noise=abs(found.centre) <= found.margin,
            results=judge(*([pair[side].computed for pair in self.trials] for side in (0, 1))),
            before=self._timed(0, math.exp(found.before)),
            after=self._timed(1, math.exp(found.after)),
            steps=steps,
            rounds=found.rounds,
            elapsed_s=elapsed_s,
            ended_by=ending,
            gate=self._gate(found),
            notes=list(self._notes()),
        )

    def _timed_pairs(self) -> list[list[Trial]]:
        """The first round counts if it has all the timed steps, or is all there is. Whole runs need warm caches."""
        first, *later = self.trials
        is_usable = self.window is not None and all(len(trial.step_ms) >= self.window.end for trial in first)
        return self.trials if is_usable or not later else later

    def _times(self, trial: Trial) -> list[float]:
        if self.window is None:
            return [trial.wall_s * 1000]
        return trial.step_ms[self.window.skip : self.window.end] or trial.step_ms[rhythm_of(trial).skip :]

    def _means(self, side: int) -> list[float]:
        return [statistics.fmean(self._times(pair[side])) for pair in self._timed_pairs()]

    def _estimate(self) -> Estimate:
        return estimate(self._means(0), self._means(1))

    def _gate(self, found: Estimate) -> SlowdownGate | None:
        if (limit := self._settings.max_slowdown) is None:
            return None
        slack = found.centre + math.log1p(limit)
        outcome: Literal["passed", "failed", "cannot-tell"]
        outcome = "cannot-tell" if abs(slack) <= found.margin else "passed" if slack > 0 else "failed"
        return SlowdownGate(max_slowdown=limit, outcome=outcome)

    def _timed(self, side: int, step_ms: float) -> Timed:
        trials, means = [pair[side] for pair in self.trials], self._means(side)
        startups = [self._startup_s(trial) for trial in trials] if self.window else []
        # Compiling from a cold cache, as the first process may, takes memory too.
        peaks = [trial.peak_bytes for trial in trials[1:] or trials if trial.peak_bytes]
        return Timed(
            label=self._versions[side].label,
            step_ms=step_ms,
            process_step_ms=means,
            startup_s=statistics.median(startups[1:] or startups) if startups else None,
            first_startup_s=startups[0] if startups else None,
            peak_gpu_bytes=max((allocated for allocated, _ in peaks), default=None),
            peak_gpu_reserved_bytes=max((reserved for _, reserved in peaks), default=None),
        )

    def _startup_s(self, trial: Trial) -> float:
        warm_up = trial.step_ms[: self.window.skip if self.window else 0]
        return trial.first_step_s + max(sum(warm_up) - len(warm_up) * statistics.fmean(self._times(trial)), 0) / 1000

    def _notes(self) -> Iterator[str]:
        window, first = self.window, self.trials[0]
        if window is None:
            if self._settings.step_on != "none":
                yield "Neither version has a loop with a torch optimizer, loader or module, so whole runs were timed."
            return
        counts = [len(trial.step_ms) + 1 for trial in first]
        shorter = counts.index(min(counts))
        if counts[0] != counts[1] and not first[shorter].was_stopped:
            yield (
                f"The {_SIDES[shorter]} version ends after {counts[shorter]} steps and the other takes more, so a step "
                "may not be the same work in both. --step-on none times whole runs."
            )
        for side, name in enumerate(_SIDES):
            yield from self._doubts(window, name, [pair[side] for pair in self._timed_pairs()], first[side])

    def _doubts(self, window: Window, name: str, trials: list[Trial], first: Trial) -> Iterator[str]:
        if any(window.skip <= index < window.end for trial in trials for index in trial.compiled):
            yield f"The {name} version compiled during the timed steps, and that time is included."
        if short := sum(len(trial.step_ms) < window.end for trial in trials):
            yield f"The {name} version did not reach the last timed step in {counted(short, 'process', 'es')}."
        half = window.count // window.period // 2 * window.period
        whole = [self._times(trial) for trial in trials if len(trial.step_ms) >= window.end]
        later = first.step_ms[window.end :]
        later = later[: len(later) // window.period * window.period]
        fastest = min(map(statistics.fmean, whole), default=0)
        # A busy machine makes steps slower, but seldom in each of several processes.
        if len(whole) > 2 and len(later) >= window.count and statistics.fmean(later) * _DRIFT < fastest:
            yield (
                f"The {name} version was still warming up: in its first run, steps {window.end + 2} to "
                f"{window.end + len(later) + 1} took {ms(statistics.fmean(later))} each. A long run may give another "
                "figure; --steps times more of them."
            )
        elif half > 1 and len(whole) > 1:
            drifts = [sum(times[:half]) / sum(times[-half:]) for times in whole]
            if min(drifts) > _DRIFT or max(drifts) < 1 / _DRIFT:
                trend = "faster" if drifts[0] > 1 else "slower"
                yield (
                    f"The {name} version's steps were still getting {trend}, so a long run may give another figure. "
                    "--steps times more of them."
                )
        stalls = [index for index in rhythm_of(first).stalls if not window.skip <= index < window.end]
        if stalls:
            longest = max(stalls, key=first.step_ms.__getitem__)
            yield (
                f"Step {longest + 2} of the {name} version took {ms(first.step_ms[longest])} in its first run, and is "
                "not among those timed. If such stalls recur, --steps can take them in."
            )
        untimed = first.wall_s - first.first_step_s - sum(first.step_ms) / 1000
        if not first.was_stopped and untimed > max(_UNTIMED_SECONDS, first.wall_s / 2):
            yield f"The {name} version ran for {untimed:.0f} s after its last step. That time is not compared."
