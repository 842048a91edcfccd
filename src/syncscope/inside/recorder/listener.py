"""Passes the steps that the agent finds on to a recorder."""

import time
from collections.abc import Callable

from syncscope.inside.recorder.recorder import Recorder
from syncscope.inside.recorder.settings import say
from syncscope.inside.steps import StepFinder, StepListener

_LONGEST_STEP_SECONDS = 30


class RecordedSteps(StepListener):
    def __init__(self, steps: StepFinder, recorder: Recorder, stop: Callable[[int], object] | None) -> None:
        """`stop` ends the program with an exit code, once the recorder is done."""
        self.on_loop: Callable[[], None] = lambda: None
        self._steps = steps
        self._recorder = recorder
        self._stop = stop
        self._source = ""
        self._step_began = time.monotonic()
        self._has_trace = False
        steps.listen(self)

    @property
    def holds_loop(self) -> bool:
        return self._recorder.attached

    @property
    def is_settled(self) -> bool:
        return self._has_trace

    @property
    def ends_program(self) -> bool:
        return bool(self._stop)

    @property
    def is_over(self) -> bool:
        return self._recorder.over

    def loop_began(self, source: str) -> None:
        self._source = source
        self.on_loop()
        self._recorder.start(first_step=1)
        self._after_step()

    def step_ended(self) -> None:
        self._recorder.step()
        self._after_step()

    def other_call_ended(self) -> None:
        # The loop is over or paused, and the trace would grow without bound.
        if self._recorder.attached and time.monotonic() - self._step_began > _LONGEST_STEP_SECONDS:
            self._recorder.cut_window()
            self._stop_if_over()

    def finish(self) -> None:
        self._steps.close()
        self._recorder.finish_at_exit()
        if self._steps.has_loop or self._recorder.path:
            return
        if self._steps.awaits_optimizer:
            say("the program made an optimizer but took no step with it; try --step-on loader or --step-on forward")
        elif self._steps.passed_over:
            say("the program's loader fed no model; to record it all the same, use --step-on loader")

    def _after_step(self) -> None:
        self._step_began = time.monotonic()
        if self._recorder.path and not self._has_trace:
            self._has_trace = True
            say(f"each step ends where the {self._source} returns; --step-on changes that")
        self._stop_if_over()

    def _stop_if_over(self) -> None:
        if self._stop and self._recorder.over:
            self._stop(0 if self._recorder.path else 2)
