"""Counts a program's steps, and times, warms up and records the chosen ones."""

import os
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from syncscope.recording.patching import autograd, cuda, patched, uncompiled
from syncscope.recording.settings import Settings, make_directory, say
from syncscope.recording.signals import before_termination, uninterrupted
from syncscope.recording.step_timer import StepTimer
from syncscope.recording.window import Window

_ONE_PROFILER = "the program runs a torch.profiler of its own, and a process can have only one"


class Recorder:
    """Records once. A failure is told, and never ends the program that is being recorded."""

    def __init__(self, settings: Settings, tell: Callable[[str], None] = say) -> None:
        self.path: Path | None = None
        self.over = False
        self._settings = settings
        self._tell = tell
        self._directory = make_directory(settings.directory)
        self._process: int | None = None
        self._step = 0
        self._timer = StepTimer()
        self._window: Window | None = None
        self._guards = ExitStack()

    @property
    def started(self) -> bool:
        return self._process is not None

    @property
    def attached(self) -> bool:
        return self._window is not None

    def start(self, first_step: int = 0) -> None:
        """Until the profiler is attached, this may be called again to count anew."""
        self._process = os.getpid()
        self._step = min(first_step, self._settings.skip, self._settings.attach_at)
        self._timer = StepTimer()
        self._begin_step()

    @uncompiled(callees=True)
    def step(self) -> None:
        # While a CUDA graph is captured nothing runs, and a sync would be an error.
        if not self._is_running() or (cuda.is_initialized() and cuda.is_current_stream_capturing()):
            return
        self._step += 1
        if self._step - self._settings.record_at == self._settings.steps:
            self.finish(mid_step=False)
        else:
            self._begin_step()

    def finish(self, mid_step: bool = True) -> None:
        """Write what has been recorded, and restore every hook and mode."""
        if not self._is_running():
            return
        self.over = True
        self._guards.close()
        window, self._window = self._window, None
        with uninterrupted():
            try:
                self.path = window.close(self._directory, mid_step) if window else None
            except (OSError, RuntimeError) as error:
                self._tell(f"cannot write the trace to {self._settings.directory}: {error}")
            else:
                self._tell_outcome()

    def _is_running(self) -> bool:
        # A forked child inherits this object, but the profiler is its parent's.
        return not self.over and self._process == os.getpid()

    def _begin_step(self) -> None:
        settings = self._settings
        try:
            if settings.steps and settings.skip <= self._step <= settings.attach_at:
                self._timer.tick()
            if self._step == settings.attach_at:
                self._attach()
            if self._window and self._step >= settings.record_at:
                self._window.begin_step(self._step)
        except RuntimeError as error:
            self._tell(f"cannot record: {error}")
            self.over = not self.attached
            self.finish()

    def _attach(self) -> None:
        if not autograd.kineto_available():
            raise RuntimeError("this torch was built without Kineto, its profiler; PyTorch's own builds have it")
        if autograd._profiler_enabled():
            raise RuntimeError(_ONE_PROFILER)
        profile = autograd.profiler.profile
        prepare = profile._prepare_trace

        def give_way(*args: Any, **kwargs: Any) -> Any:
            self._tell(f"stopping early: {_ONE_PROFILER}")
            self.finish()
            return prepare(*args, **kwargs)

        with uninterrupted():
            self._window = Window(self._settings, self._timer.step_ns())
        self._guards.enter_context(patched(profile, "_prepare_trace", give_way))
        self._guards.enter_context(before_termination(self.finish))

    def _tell_outcome(self) -> None:
        settings = self._settings
        if self.path is None:
            self._tell(
                f"nothing was recorded: it ended after {_steps(self._step)}, and recording begins after "
                f"{settings.record_at}. Run more steps, or lower skip and timed."
            )
            return
        less_than_one = "part of a step" if settings.steps else "everything as one step"
        extent = _steps(self._step - settings.record_at) if self._step > settings.record_at else less_than_one
        self._tell(f"recorded {extent} in {self.path}")
        if not cuda.is_available():
            self._tell("there is no CUDA or ROCm GPU, so the trace cannot show syncs, GPU idle time or gains")


def _steps(count: int) -> str:
    return "1 step" if count == 1 else f"{count} steps"
