"""Lets two versions take turns until their speedup is known."""

import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

from syncscope.errors import SyncscopeError
from syncscope.findings.bench import Bench, Ending
from syncscope.timing.interval import ENOUGH_ROUNDS
from syncscope.timing.places import prepare
from syncscope.timing.summary import Measurements
from syncscope.timing.trial import OutOfTimeError, Runner, Trial
from syncscope.timing.versions import Settings, Version
from syncscope.timing.window import FEWEST_STEPS, Window, choose_window, has_shown_its_rhythm

# With no budget given: as a rule; while the interval is too wide to show a change of 10%; and for the first rounds.
_USUAL_SECONDS, _NOISY_SECONDS, _LONGEST_SECONDS = 120, 240, 600
_WIDE = 1.05


class Progress(NamedTuple):
    done: float  # The share of the time budget
    side: str  # The version that is running
    so_far: Bench | None


def compare(
    before: Version,
    after: Version,
    settings: Settings,
    progress: Callable[[Progress], None] | None = None,
    give_up: Callable[[Bench], bool] | None = None,
) -> Bench:
    """Raises ScriptError if a script crashes or hangs, or if the budget ends before each has run once.

    Ctrl-C after the first round returns what there is, with `ended_by` set to "interrupt". `give_up` is asked after
    each round, for a caller that needs no interval for a version whose results differ.
    """
    if sys.platform == "win32":
        raise SyncscopeError("bench needs Linux or macOS; on Windows, run it under WSL")
    with tempfile.TemporaryDirectory(prefix="syncscope-bench-", ignore_cleanup_errors=True) as scratch:
        runners = [
            Runner(side, version, prepare(version, Path(scratch).resolve() / side), settings)
            for side, version in (("before", before), ("after", after))
        ]
        return _Rounds(runners, settings, progress).run(give_up)


class _Rounds:
    def __init__(self, runners: list[Runner], settings: Settings, progress: Callable[[Progress], None] | None) -> None:
        self._runners = runners
        self._settings = settings
        self._progress = progress
        self._began = time.monotonic()
        self._budget = settings.budget or _LONGEST_SECONDS
        self._round_seconds = 0.0
        self._so_far: Bench | None = None

    def run(self, give_up: Callable[[Bench], bool] | None) -> Bench:
        first = [self._first_run(runner) for runner in self._runners]
        measured = Measurements([each.version for each in self._runners], self._settings, first, self._window(first))
        ending: Ending = "budget"
        try:
            while True:
                self._so_far = measured.summary(self._elapsed, ending)
                if measured.is_conclusive():
                    ending = "narrow"
                    break
                has_time = self._elapsed + self._round_seconds < self._allowance(self._so_far)
                if not has_time or (give_up and give_up(self._so_far)):
                    break
                measured.add(self._round(measured))
        except OutOfTimeError:
            pass
        except KeyboardInterrupt:
            ending = "interrupt"
        return measured.summary(self._elapsed, ending)

    @property
    def _elapsed(self) -> float:
        return time.monotonic() - self._began

    def _allowance(self, so_far: Bench | None) -> float:
        if self._settings.budget or so_far is None or so_far.rounds < ENOUGH_ROUNDS:
            return self._budget
        is_wide = so_far.speedup_range and so_far.speedup_range[1] > _WIDE * so_far.speedup
        return _NOISY_SECONDS if is_wide else _USUAL_SECONDS

    def _first_run(self, runner: Runner) -> Trial:
        """Longer than the others, to find the warm-up and the period."""

        def has_enough(trial: Trial) -> bool:
            self._tell(runner)
            seconds = min(max(trial.first_step_s / 3, 3), 10, self._budget / 30)
            return has_shown_its_rhythm(trial, seconds) and len(trial.step_ms) > (self._settings.steps or 0)

        return runner.run(self._began + self._budget, has_enough)

    def _window(self, first: list[Trial]) -> Window | None:
        """None where whole runs are to be timed."""
        has_steps = [len(trial.step_ms) >= FEWEST_STEPS for trial in first]
        if not any(has_steps):
            return None
        names = [runner.version.label for runner in self._runners]
        if not all(has_steps):
            raise SyncscopeError(
                f"{names[has_steps.index(False)]} took too few steps to time, while the other version has them; "
                "to time whole runs, use --step-on none"
            )
        if first[0].source != first[1].source:
            raise SyncscopeError(
                f"steps end with the {first[0].source} in {names[0]} and with the {first[1].source} in {names[1]}, "
                "so they do not compare; choose one with --step-on"
            )
        # Where a process is dear to start, it may as well time more.
        seconds = min(max(min(trial.first_step_s for trial in first) / 6, 1), 5, self._budget / 40)
        return choose_window(first, seconds, self._settings.steps)

    def _round(self, measured: Measurements) -> list[Trial]:
        began = time.monotonic()
        trials = {}
        # Each goes first in every other round, so that neither always finds the GPU warmer.
        for index in (1, 0) if len(measured.trials) % 2 else (0, 1):
            runner, loop = self._runners[index], measured.trials[0][index].loop
            trials[index] = self._timed_run(runner, measured.window, loop)
        self._round_seconds = time.monotonic() - began
        return [trials[0], trials[1]]

    def _timed_run(self, runner: Runner, window: Window | None, loop: int) -> Trial:
        def has_enough(_trial: Trial) -> bool:
            self._tell(runner)
            return False

        trial = runner.run(self._began + self._budget, has_enough, window.end if window else None, loop)
        if window and len(trial.step_ms) <= window.skip:
            raise SyncscopeError(
                f"{runner.version.label} ended after {len(trial.step_ms) + bool(trial.loop)} steps, before those that "
                f"are timed, from {window.skip + 2} on. If it resumes from an earlier run, make it start afresh."
            )
        return trial

    def _tell(self, runner: Runner) -> None:
        if self._progress:
            likely = self._settings.budget or max(_NOISY_SECONDS, (ENOUGH_ROUNDS + 1) * self._round_seconds)
            done = min(self._elapsed / min(likely, self._allowance(self._so_far)), 1)
            self._progress(Progress(done, runner.side, self._so_far))
