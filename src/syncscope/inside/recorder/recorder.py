"""Counts a program's steps, watches them, and records the chosen ones."""

import os
import sys
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from syncscope.inside import facts
from syncscope.inside.devices import cuda_is_yet_to_start, is_capturing
from syncscope.inside.patching import autograd, uncompiled
from syncscope.inside.recorder.other_profilers import ONE_PROFILER, OtherProfilers
from syncscope.inside.recorder.results import Results, steps_in_words
from syncscope.inside.recorder.settings import NO_CUDA_YET, Settings, say
from syncscope.inside.recorder.signals import before_termination, uninterrupted
from syncscope.inside.recorder.whole_run.planner import Plan, Planner
from syncscope.inside.recorder.whole_run.run_watch import RunWatch
from syncscope.inside.recorder.whole_run.saver import saving
from syncscope.inside.recorder.window import Window, drain_gpu
from syncscope.inside.step_timer import Timings

_MOST_FAILED_WINDOWS = 3
_GIVE_WAY_SECONDS = 30


class Recorder:
    """Writes one file. A failure is told, and never ends the program that is being recorded."""

    def __init__(self, settings: Settings, tell: Callable[[str], None] = say) -> None:
        self.over = False
        self._settings = settings
        self._tell = tell
        self._results = Results(settings, tell)
        self._others = OtherProfilers()
        self._process: int | None = None
        self._thread = 0
        self._window: Window | None = None
        self._detached = threading.Event()
        self._is_in_the_way = self._is_exiting = False
        self._is_taxed = False  # A stopped profiler is still attached, and slows each launch.
        self._failed_windows = 0
        self._obstacle: str | None = None
        self._guards, self._window_guards, self._saver = ExitStack(), ExitStack(), ExitStack()
        self._count_anew(0)

    @property
    def path(self) -> Path | None:
        return self._results.path

    @property
    def started(self) -> bool:
        return self._process is not None

    @property
    def attached(self) -> bool:
        return self._window is not None

    def start(self, first_step: int = 0) -> None:
        """Unless the profiler is attached, this may be called again to follow another loop."""
        if self.path and not (self._settings.adapts and self._is_running()):
            self.finish()
            self.over = True
            return
        if self._process is None:
            self._guards.enter_context(self._others.followed(self._give_way))
        if self._process == os.getpid():
            self._end_watch()
        elif (processes := sys.modules.get("multiprocessing")) and processes.parent_process():
            # A forked process ends without calling what atexit was given.
            processes.util.Finalize(None, self.finish_at_exit, exitpriority=0)
        self._process, self._thread = os.getpid(), threading.get_ident()
        self._count_anew(min(first_step, self._settings.skip, self._settings.attach_at))
        self._guarded(self._begin_step)

    @uncompiled(callees=True)
    def step(self) -> None:
        # While a CUDA graph is captured nothing runs, and a sync would be an error.
        if self._is_running() and not is_capturing():
            self._guarded(self._next_step)

    def cut_window(self) -> None:
        """Stop the profiler in the middle of a step. The watch goes on."""
        if self._is_running():
            self._guarded(lambda: self._close_window(mid_step=True))

    def finish(self) -> None:
        """Write what has been gathered, and restore every hook and mode."""
        if not self._is_running():
            return
        self.over = True
        self._window_guards.close()
        self._saver.close()
        with uninterrupted(), self._guards:
            for action in (lambda: self._close_window(mid_step=True), self._end_watch):
                self._guarded(action)
            facts.close()
        if not self._results.was_tried:
            cause = self._obstacle or (
                f"it ended after {steps_in_words(self._step)}, and recording begins after {self._settings.record_at}. "
                "Run more steps, or lower skip and timed."
            )
            self._tell(f"nothing was recorded: {cause}")

    def finish_at_exit(self) -> None:
        self._is_exiting = True
        self.finish()

    def _count_anew(self, step: int) -> None:
        self._step, self._began = step, time.monotonic()
        self._watch: RunWatch | None = None
        self._planner: Planner | None = None
        self._plan: Plan | None = Plan(self._settings.record_at, self._settings.steps)
        self._results.steps = None

    @property
    def _has_trace(self) -> bool:
        """Of the present loop."""
        return self._results.steps is not None

    def _is_running(self) -> bool:
        # A forked child inherits this object, but the profiler is its parent's.
        return not self.over and self._process == os.getpid()

    def _guarded(self, action: Callable[[], None]) -> None:
        try:
            action()
        except Exception as error:
            self._obstacle = str(error)
            if self.path or self._window:
                self._tell(f"stopping early: {error}")
            self.finish()

    def _next_step(self) -> None:
        if self._window and not self._window.is_in_reach:
            return
        if self._watch:
            self._watch.end_step()
        self._step += 1
        if self._window and self._plan and (self._step - self._plan.first == self._plan.count or self._is_in_the_way):
            self._close_window(mid_step=False)
        if not self.over:
            self._begin_step()

    def _begin_step(self) -> None:
        settings, step = self._settings, self._step
        if self._watch is None and settings.steps and step >= settings.skip:
            self._watch = RunWatch(settings, self._results.sources)
            if settings.adapts:
                self._planner = Planner(self._watch, settings.steps, may_stop=settings.stop)
        if self._planner:
            self._plan = self._planner.plan(step, is_free=self._plan is None) or self._plan
        if self._plan and self._plan.count == 0:
            if step >= self._plan.first:
                self.finish()
                return
        elif self._plan and not self._window and step >= self._plan.first - settings.warm_up_steps:
            self._attach(self._plan)
        if self._watch:
            under_other_profiler = not self.attached and self._others.any_open
            self._watch.begin_step(step, in_window=self.attached, under_other_profiler=under_other_profiler)
        if self._window and self._plan and step >= self._plan.first:
            self._window.begin_step(step)

    def _attach(self, plan: Plan) -> None:
        if not autograd.kineto_available():
            raise RuntimeError("this torch was built without Kineto, its profiler; PyTorch's own builds have it")
        if self._others.any_open:
            if plan.count is None:
                raise RuntimeError(ONE_PROFILER)
            self._postpone(plan, ONE_PROFILER, 1)
            return
        if self._settings.waits_for_cuda and cuda_is_yet_to_start():
            self._postpone(plan, NO_CUDA_YET, self._settings.attach_at)
            return
        self._obstacle = None
        self._saver.close()
        if self._watch:
            self._watch.pause()
        drain_gpu()
        timings = self._timings()
        with uninterrupted(), self._others.opening_ours():
            self._window = Window(self._settings, timings)
        self._detached.clear()
        self._window_guards.enter_context(before_termination(self.finish_at_exit))

    def _timings(self) -> Timings:
        if self._watch is None:
            return Timings([])
        self._watch.collect()
        if self._planner and self._has_trace:
            return self._planner.timings(self._is_taxed)
        return Timings(self._watch.latest_step_ns(), follows_profiler=self._is_taxed)

    def _postpone(self, plan: Plan, obstacle: str, steps: int) -> None:
        """A later window is dropped instead, since it was meant for certain steps."""
        self._obstacle = obstacle
        first = self._step + steps + self._settings.warm_up_steps
        self._plan = None if self._has_trace else Plan(first, plan.count)

    def _give_way(self) -> None:
        if not self._is_running():
            return
        if self._watch and threading.get_ident() == self._thread:
            self._watch.pause()
        if self._window is None:
            return
        self._obstacle = ONE_PROFILER
        self._tell(f"stopping early: {ONE_PROFILER}")
        if threading.get_ident() == self._thread:
            self.cut_window()
        else:  # Only the thread that started a profiler can stop it.
            self._is_in_the_way = True
            self._detached.wait(_GIVE_WAY_SECONDS)

    def _close_window(self, mid_step: bool) -> None:
        window, plan, results = self._window, self._plan, self._results
        if window is None or plan is None:
            return
        if not window.is_in_reach:
            self._obstacle = "the thread that took the steps left off in the middle of the window"
            return
        self._window, self._plan, self._is_in_the_way = None, None, False
        self._window_guards.close()
        with uninterrupted():
            window.close(mid_step, is_last=self._is_exiting)
            self._is_taxed = not window.is_detached
            self._detached.set()
            if self._is_worth_keeping(window, plan) and results.write(window, plan, self._watch) and self._planner:
                self._planner.recorded(plan.first, len(window.host_ns), window.timings)
        if self.over:
            return
        if self._has_trace and self._settings.goes_on:
            self._saver.enter_context(saving(partial(results.save_meanwhile, self._watch), self._began))
            return
        self._failed_windows += 1
        if results.was_tried or plan.count is None or self._failed_windows > _MOST_FAILED_WINDOWS:
            self.finish()
        else:
            self._postpone(plan, self._obstacle or "the loop paused whenever the profiler was attached", 1)

    def _is_worth_keeping(self, window: Window, plan: Plan) -> bool:
        """A window that was cut short never takes the place of a whole one."""
        if window.host_ns:
            return len(window.host_ns) == plan.count or not self._has_trace
        return window.has_begun and self.path is None and (self.over or plan.count is None)

    def _end_watch(self) -> None:
        self._saver.close()
        if self._watch:
            self._watch.close()
            self._results.save_at_last(self._watch)
