"""The light watch over a whole run: each step's time, where slow steps spend theirs, and the syncs at each site."""

import threading
from collections import deque
from contextlib import ExitStack, suppress
from typing import Any

from syncscope.inside.patching import cuda
from syncscope.inside.recorder.settings import Settings
from syncscope.inside.recorder.stored_frames import FrameTable, Sources
from syncscope.inside.recorder.syncs.counter import SyncCounter
from syncscope.inside.recorder.syncs.debug_mode import DebugMode
from syncscope.inside.recorder.syncs.hooks import SYNC_HOOKS
from syncscope.inside.recorder.whole_run.sampler import Sampler, Samples
from syncscope.inside.recorder.whole_run.slow_steps import SlowSteps, TimedStep
from syncscope.inside.recorder.whole_run.step_log import StepLog
from syncscope.inside.step_timer import StepTimer

_REFRESH_STEPS = 16
_LAST_STEPS_PATIENCE_SECONDS = 3  # The GPU may hang, and the program must still be able to end.


class RunWatch:
    """Without `settings.whole_run` it only times steps. Only `stored` may be called from another thread."""

    def __init__(self, settings: Settings, sources: Sources) -> None:
        self.lock = threading.RLock()
        self.log, self.slow, self.syncs = StepLog(), SlowSteps(), SyncCounter(sources.paths)
        self._is_whole = settings.whole_run
        self._sources = sources
        self._timer: StepTimer[tuple[int, Samples]] = StepTimer()
        self._sampler = Sampler(self.syncs.sampled)
        self._latest: deque[tuple[int, int]] = deque(maxlen=settings.timed)  # On the host and on the GPU
        self._on_gpu = False
        self._step: int | None = None
        self._end_step = 0
        self._hears_syncs = SYNC_HOOKS.is_quiet and DebugMode.exists()
        self._hooks, self._sampling = ExitStack(), ExitStack()
        if self._is_whole:
            self._hooks.enter_context(SYNC_HOOKS.heard_by(self.syncs))

    def begin_step(self, step: int, *, in_window: bool, under_other_profiler: bool) -> None:
        self._step = step
        if in_window or under_other_profiler:
            self.pause()
        elif not self._timer.is_running:
            if self._is_whole:
                self._sampling.enter_context(self._sampler.running())
                self._sampler.take()
            self._timer.start()
        # With no GPU in use there is nothing to miss or to print.
        may_count = not under_other_profiler and (self._hears_syncs or not cuda.is_initialized())
        counted = self.syncs.wants_warnings
        self.syncs.begin_step(may_count=may_count, must_count=in_window, log=self.log)
        if self._is_whole and (counted != self.syncs.wants_warnings or step % _REFRESH_STEPS == 0):
            SYNC_HOOKS.refresh()

    def end_step(self) -> None:
        if self._step is None:
            return
        step, self._step, was_timed = self._step, None, self._timer.is_running
        is_due = self._timer.lap((step, self._sampler.take()))
        with self.lock:
            self._end_step = step + 1
            self.syncs.end_step(step, was_timed=was_timed)
            if not was_timed:
                self.log.skip(step)
            elif is_due:
                self.collect()

    def pause(self) -> None:
        """Neither times nor samples until the next step begins."""
        self._timer.stop()
        self._sampling.close()

    def collect(self, patience_s: float = 0) -> None:
        """Take in the steps that the GPU is through with."""
        with self.lock:
            for (step, samples), host_ns, gpu_ns in self._timer.finished(patience_s):
                self._on_gpu |= gpu_ns is not None
                self._latest.append((host_ns, gpu_ns or 0))
                self.log.add(step, gpu_ns or host_ns, host_ns)
                self.slow.add(TimedStep(step, gpu_ns or host_ns, host_ns, samples))

    def latest_step_ns(self) -> list[int]:
        """A host that runs ahead is through its steps too soon, and so is a GPU with a backlog. The slower counts."""
        on_host, on_gpu = [host for host, _ in self._latest], [gpu for _, gpu in self._latest]
        return max(on_host, on_gpu, key=sum) if all(on_gpu) else on_host

    def close(self) -> None:
        self.pause()
        self._hooks.close()
        with suppress(RuntimeError):  # After a device-side assertion, CUDA answers nothing.
            self.collect(_LAST_STEPS_PATIENCE_SECONDS)
        with self.lock:
            self.slow.sort_out(is_last=True)

    def stored(self) -> dict[str, Any] | None:
        if not self._is_whole or not self.log.steps:
            return None
        table = FrameTable(self._sources)
        with self.lock:
            self.slow.sort_out()
            run = {**self.log.stored(), **self.slow.stored(table), **self.syncs.stored(table)}
            run |= {"on_gpu": self._on_gpu, "end_step": self._end_step}
        return {**run, "frames": table.stored()}
