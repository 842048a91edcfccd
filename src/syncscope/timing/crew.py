"""The runs that are alive at one time, and the waiting for them."""

import contextlib
import math
from collections.abc import Callable, Sequence
from dataclasses import asdict
from typing import Self

from syncscope.inside.trial.protocol import Order
from syncscope.running import Command
from syncscope.timing.errors import CrowdedError, OutOfTimeError, ScriptError
from syncscope.timing.machine import Machine
from syncscope.timing.measured import Measured
from syncscope.timing.runs import Run
from syncscope.timing.summary import Measurements
from syncscope.timing.timetable import Stretch

_DISTURBED_ROUNDS = (1, 2)  # Of the first version. Its other runs show how it varies by itself.
_SLOW_START = 2
_SEEDS_APART = 1009
_LEAST_FREE_SHARE = 0.1  # Of the host's memory that was free at first


class Crew:
    def __init__(
        self,
        machine: Machine,
        commands: dict[str, Command],
        known: Measurements,
        limit: float,
        tell: Callable[[], None],
    ) -> None:
        self.runs: list[Run] = []
        self.free_at_first = machine.free_memory()
        self._machine, self._commands, self._known = machine, commands, known
        self._limit, self._tell = limit, tell
        self._stack = contextlib.ExitStack()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._stack.close()

    def start(self, side: str, round_: int, is_judged: bool) -> Run:
        measured, variation = Measured(side, round_, is_judged), self._known.variation
        offset = round_ * _SEEDS_APART if variation and variation.from_start and is_for_envelope(measured) else 0
        run = self._machine.start(measured, self._commands[side], self._known.settings, offset)
        self.runs.append(self._stack.enter_context(run))
        self._known.runs.append(measured)
        return run

    def dismiss(self, run: Run) -> None:
        """With all that it has shown."""
        self.runs.remove(run)
        self._known.runs[:] = [each for each in self._known.runs if each is not run.measured]
        run.close()

    def observe(self, runs: Sequence[Run], stretch: Stretch, is_settled: bool, seconds: float | None = None) -> None:
        """All at once. A run that is only timed is not observed, and just gets there."""
        orders = [self._order(run, stretch, run.measured.is_judged, is_settled) for run in runs]
        self._advance(runs, orders, seconds)

    def time(self, run: Run, until: int | None) -> None:
        measured = run.measured
        first, retries = measured.last_step + 1, measured.memory.retries if measured.memory else 0
        self._advance([run], [self._order(run, Stretch(until), is_observed=False, is_settled=until is not None)])
        if len(self.runs) > 1 and measured.memory and measured.memory.retries > retries:
            raise CrowdedError
        measured.timed.update(range(first, measured.last_step + 1))

    def look_ahead(self, runs: Sequence[Run]) -> None:
        self._advance(runs, [Order(until=None, is_observed=False, look_ahead=True)] * len(runs))

    @property
    def _is_out_of_time(self) -> bool:
        """A slow start may overrun the budget, since a late answer is worth more than none."""
        return self._known.elapsed > self._limit * (1 if self._known.has_result else _SLOW_START)

    def _order(self, run: Run, stretch: Stretch, is_observed: bool, is_settled: bool) -> Order:
        measured, variation, varied = run.measured, self._known.variation, {}
        if variation and is_for_envelope(measured) and (stretch.until is None or variation.start <= stretch.until):
            measured.is_disturbed = True
            varied = {**asdict(variation), "seed": measured.round * _SEEDS_APART}
        first = self._known.first_run(measured.side)
        loop = first.loops if first and first is not measured else 0
        return Order(stretch.until, is_observed, loop, is_settled, stretch.shorten, varied)

    def _advance(self, runs: Sequence[Run], orders: Sequence[Order], seconds: float | None = None) -> None:
        machine = self._machine
        deadline = machine.now() + (seconds or math.inf)
        pending = [run for run in runs if not run.measured.has_ended]
        for run, order in zip(runs, orders, strict=True):
            if run in pending:
                run.give(order)
        while pending:
            machine.wait_for(pending)
            for run in list(pending):
                if self._has_arrived(run, machine.now() > deadline or self._is_out_of_time):
                    pending.remove(run)
            if len(self.runs) > 1 and machine.free_memory() < _LEAST_FREE_SHARE * self.free_at_first:
                raise CrowdedError
            self._tell()

    def _has_arrived(self, run: Run, is_out_of_time: bool) -> bool:
        try:
            if run.has_arrived():
                return True
            run.check_on(is_out_of_time)
        except OutOfTimeError:
            raise
        except ScriptError as error:
            if error.may_be_crowded and len(self.runs) > 1:
                raise CrowdedError from error
            if not self._is_our_doing(run.measured):
                raise
            run.measured.has_ended = True
            return True
        return False

    def _is_our_doing(self, failed: Measured) -> bool:
        """A loop may count on more batches than a shortened loader has, or on values that we have disturbed."""
        is_shortened = any(each.shorten is not None for each in self._known.timetable.rare or ())
        original = self._known.first_run("before")
        return failed.is_disturbed or (
            is_shortened and original is not None and (failed.side == "before" or self._fails_too(original))
        )

    def _fails_too(self, original: Measured) -> bool:
        for run in (run for run in self.runs if run.measured is original):
            while not original.has_ended and not self._has_arrived(run, self._is_out_of_time):
                self._machine.wait_for([run])
        return original.has_failed


def is_for_envelope(measured: Measured) -> bool:
    return measured.is_judged and measured.side == "before" and measured.round in _DISTURBED_ROUNDS
