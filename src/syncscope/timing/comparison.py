"""Sends waves of runs until the speedup and the verdict are known."""

import sys
from collections.abc import Callable
from typing import NamedTuple

from syncscope.errors import SyncscopeError
from syncscope.findings.bench import Bench, Ending
from syncscope.running import Command
from syncscope.timing.budget import LONGEST_SECONDS, Budget, rounds_at_once
from syncscope.timing.crew import Crew
from syncscope.timing.errors import CrowdedError, OutOfTimeError
from syncscope.timing.interval import FEWEST_ROUNDS
from syncscope.timing.machine import Machine
from syncscope.timing.measured import SIDES
from syncscope.timing.settings import Settings
from syncscope.timing.summary import Measurements
from syncscope.timing.waves import GivenUp, Slot, Wave


class Progress(NamedTuple):
    done: float  # The share of the time that it is likely to take
    stage: str
    so_far: Bench | None


def compare(
    before: Command,
    after: Command,
    settings: Settings,
    progress: Callable[[Progress], None] | None = None,
    give_up: Callable[[Bench], bool] | None = None,
) -> Bench:
    """Raises ScriptError if a program crashes or hangs, or if the budget ends before each has taken some steps.

    After those steps, Ctrl-C returns what there is, with `ended_by` set to "interrupt". `give_up` is asked at each
    stage, for a caller that needs no interval for a version whose results differ.
    """
    if sys.platform == "win32":
        raise SyncscopeError("bench needs Linux or macOS; on Windows, run it under WSL")
    return _Comparison(Machine(), {"before": before, "after": after}, settings, progress, give_up).run()


class _Comparison:
    def __init__(
        self,
        machine: Machine,
        commands: dict[str, Command],
        settings: Settings,
        progress: Callable[[Progress], None] | None,
        give_up: Callable[[Bench], bool] | None,
    ) -> None:
        self._machine, self._commands, self._settings = machine, commands, settings
        self._progress, self._give_up = progress, give_up
        self._budget = (
            Budget(None, settings.aim, settings.budget or LONGEST_SECONDS) if settings.aim else Budget(settings.budget)
        )
        self._began = machine.now()
        self._stage = "starting"
        self._so_far: Bench | None = None
        # Runs that write for real would write over each other.
        self._at_once = 2 * rounds_at_once(machine.cores) if settings.keep_checkpoints else 1
        self._known = self._start_afresh()

    def run(self) -> Bench:
        ending: Ending = "budget"
        try:
            while not self._send_waves():
                self._known = self._start_afresh()
            ending = "narrow" if self._known.is_conclusive() else "budget"
        except GivenUp:
            pass
        except (OutOfTimeError, KeyboardInterrupt) as error:
            if not self._known.has_result:
                raise
            ending = "interrupt" if isinstance(error, KeyboardInterrupt) else "budget"
            self._known.revise()
        return self._known.summary(ending)

    def _start_afresh(self) -> Measurements:
        labels = {side: command.label for side, command in self._commands.items()}
        return Measurements(labels, self._settings, lambda: self._machine.now() - self._began)

    def _send_waves(self) -> bool:
        """False if the runs did not fit together, and all must be done again with fewer."""
        try:
            self._judge()
            self._time_further()
        except CrowdedError:
            self._at_once = 2 if self._at_once > 2 else 1
            return False
        return True

    def _judge(self) -> None:
        """The first rounds are observed as well as timed."""
        known, seconds = self._known, 0.0
        slots = _slots(0, max(self._at_once // 2, FEWEST_ROUNDS))
        while slots and self._budget.allows_wave(known.elapsed, seconds, 0, gate_is_open=False):
            began, sent = known.elapsed, slots[: self._at_once]
            with self._crew() as crew:
                fit = Wave(crew, self._machine, known, self._budget, self._enter).run(sent, is_judged=True)
            seconds = known.elapsed - began
            self._at_once = min(self._at_once, fit)
            slots = [slot for slot in slots[min(fit, len(sent)) :] if slot[1] < FEWEST_ROUNDS]
            if known.has_result and not known.timetable.turns:  # No step is timed in these runs.
                is_open = known.agreement.status == "unknown" and known.agreement.compared
                slots = [slot for slot in slots if slot[0] == "before" and is_open]
        if not known.has_result:
            raise OutOfTimeError("after", "the time budget ended before the second version had run; raise --budget", [])

    def _time_further(self) -> None:
        known = self._known
        known.plan_for_a_short_program()
        is_whole = known.timetable.times_whole_runs
        size = 1 if is_whole else max(self._at_once // 2, 1)
        seconds = known.seconds_for_a_round() * (size if size > self._machine.cores // 2 else 1)
        while not known.is_conclusive():
            if not self._budget.allows_wave(known.elapsed, seconds, known.rounds, known.gate_is_open()):
                return
            began, first = known.elapsed, 1 + max(each.round for each in known.runs)
            slots = _slots(first, size)
            for sent in [[slot] for slot in slots] if is_whole or self._at_once == 1 else [slots]:
                with self._crew() as crew:
                    if is_whole:
                        crew.time(run := crew.start(*sent[0], is_judged=False), None)
                        run.measured.is_whole_run_timed = True
                    else:
                        Wave(crew, self._machine, known, self._budget, self._enter).run(sent, is_judged=False)
            seconds = known.elapsed - began
            known.check_that_steps_were_timed()
            self._enter("timing")

    def _crew(self) -> Crew:
        return Crew(self._machine, self._commands, self._known, self._budget.limit, self._tell)

    def _enter(self, stage: str) -> None:
        self._stage = stage
        self._so_far = self._known.summary("budget") if self._known.has_result else None
        self._tell()
        if self._give_up and self._so_far and self._give_up(self._so_far):
            raise GivenUp

    def _tell(self) -> None:
        if self._progress:
            elapsed = self._known.elapsed
            likely = self._settings.budget or max(self._budget.aim, 1.2 * elapsed)
            self._progress(Progress(min(elapsed / likely, 1), self._stage, self._so_far))


def _slots(first_round: int, rounds: int) -> list[Slot]:
    """Each version starts first in every other round."""
    return [
        (side, each)
        for each in range(first_round, first_round + rounds)
        for side in (SIDES[::-1] if each % 2 and each > 2 else SIDES)
    ]
