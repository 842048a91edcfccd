"""One run of torch.profiler, from attaching it to the finished file."""

import warnings
from contextlib import ExitStack
from pathlib import Path
from time import perf_counter_ns
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from syncscope.recording.context import HostContext
from syncscope.recording.patching import autograd, cuda
from syncscope.recording.settings import Settings, say
from syncscope.recording.sites import SiteLog
from syncscope.recording.sync_hooks import watching_syncs
from syncscope.recording.trace_file import write_trace

_CLOCK_READINGS = 6  # At each end of the window; the analysis uses the one that was quickest.


class Window:
    """Attached on creation. Call `begin_step` at the start of each step to record, and `close` at the end."""

    def __init__(self, settings: Settings, unprofiled_step_ns: list[int]) -> None:
        self.steps_begun = 0
        self._settings = settings
        self._unprofiled_step_ns = unprofiled_step_ns
        self._log = SiteLog()
        self._clock: list[int] = []
        self._context: HostContext | None = None
        self._step: Any = None
        self._profiler: Any = _attach(settings.with_stack)
        self._hooks = ExitStack()
        self._hooks.enter_context(watching_syncs(self._log))

    def begin_step(self, number: int) -> None:
        if self._step is None:
            self._start()
        else:
            self._step.__exit__(None, None, None)
        self._step = record_function(f"ProfilerStep#{number}")
        self._step.__enter__()
        self.steps_begun += 1

    def close(self, directory: Path, mid_step: bool) -> Path | None:
        """Restores everything. Writes nothing if no step was begun."""
        with self._hooks:
            if self._step is None:
                self._start()  # A profiler that is warming up cannot be stopped.
            else:
                self._step.__exit__(None, None, None)
            self._read_clock()
            context = self._context.stored() if self._context else {}
        self._stop()
        if self._step is None:
            return None
        recording = {
            "clock": self._clock,
            "unprofiled_step_ns": self._unprofiled_step_ns,
            **context,
            **self._log.stored(self._settings.source_text),
        }
        unfinished = self._step.name if mid_step and self.steps_begun > 1 else None
        return write_trace(directory, self._profiler.export_chrome_trace, recording, unfinished)

    def _start(self) -> None:
        self._profiler.start_trace()
        self._log.forget_marks()
        self._context = HostContext()
        self._read_clock()

    def _stop(self) -> None:
        try:
            self._profiler.stop_trace()
        except RuntimeError:
            # After a device-side assertion the closing sync fails. What came before is still worth having.
            self._profiler.profiler.use_device = None
            self._profiler.stop_trace()

    def _read_clock(self) -> None:
        # The shorter the annotation, the better the two clocks agree: these take a quarter of record_function's time.
        enter, leave = autograd._record_function_with_args_enter, autograd._record_function_with_args_exit
        for _ in range(_CLOCK_READINGS):
            annotation = enter(f"syncscope::clock#{len(self._clock)}")
            now = perf_counter_ns()
            leave(annotation)
            self._clock.append(now)


def _attach(with_stack: bool) -> profile:
    activities = [ProfilerActivity.CPU]
    options: dict[str, Any] = {}
    if cuda.is_available():
        activities.append(ProfilerActivity.CUDA)
        options = sync_record_options()
    if cuda.is_initialized():
        # Work that is queued now would be missing from the trace, and the GPU would look idle while it ran.
        cuda.synchronize()
    profiler = profile(activities=activities, with_stack=with_stack, **options)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        profiler.prepare_trace()
    return profiler


def sync_record_options() -> dict[str, Any]:
    try:
        return {"experimental_config": torch._C._profiler._ExperimentalConfig(enable_cuda_sync_events=True)}
    except (AttributeError, TypeError):
        say("this torch cannot write cuda_sync records, so what each sync waited for will be inferred")
        return {}
