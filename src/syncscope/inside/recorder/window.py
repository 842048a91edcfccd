"""One run of torch.profiler, from attaching it to the finished file."""

import threading
import warnings
from contextlib import ExitStack, nullcontext
from itertools import pairwise
from time import perf_counter_ns
from typing import Any

import torch
from torch.profiler import ProfilerActivity, profile, record_function

from syncscope.inside.devices import gpu_in_use
from syncscope.inside.patching import autograd, cuda
from syncscope.inside.recorder.context import HostContext
from syncscope.inside.recorder.settings import Settings, say
from syncscope.inside.recorder.stored_frames import Sources
from syncscope.inside.recorder.syncs.copy_hooks import marking_copies
from syncscope.inside.recorder.syncs.debug_mode import DebugMode
from syncscope.inside.recorder.syncs.ends import CLOCK, SyncEnds
from syncscope.inside.recorder.syncs.hooks import POLLS, SYNC_HOOKS, wrapped
from syncscope.inside.recorder.syncs.stacks import SyncStacks
from syncscope.inside.recorder.teardown import can_detach, detaching
from syncscope.inside.recorder.trace_file import STEP, TraceFile
from syncscope.inside.step_timer import Timings

_NATIVE: Any = torch._C._profiler
_CLOCK_READINGS = 6  # At each end of the window; the analysis uses the one that was quickest.


class Window:
    """Attached on creation. Call `begin_step` at the start of each step to record, then `close`, then `write`."""

    def __init__(self, settings: Settings, timings: Timings) -> None:
        self.timings = timings
        self.is_detached = False
        self._command = settings.command if settings.source_text else ()
        self._step_threads: set[int] = set()
        self._stacks = SyncStacks()
        self._edges_ns: list[int] = []
        self._clock: list[int] = []
        self._context: HostContext | None = None
        self._stored_context: dict[str, Any] = {}
        self._step: Any = None
        self._is_mid_step = False
        # A pool's threads take turns at the steps, and may end before the window does.
        is_on_worker = threading.current_thread() is not threading.main_thread()
        self._thread = None if is_on_worker and _knows("profile_all_threads") else threading.current_thread()
        with ExitStack() as hooks:
            hooks.enter_context(SYNC_HOOKS.heard_by(self._stacks))
            hooks.enter_context(wrapped(POLLS, self._stacks.synced))
            hooks.enter_context(marking_copies(self._stacks.synced))
            self._profiler: Any = _attach(settings, all_threads=self._thread is None)
            self._hooks = hooks.pop_all()

    @property
    def is_in_reach(self) -> bool:
        """Stopping one thread's profiler from another would crash the program."""
        return self._thread in (None, threading.current_thread())

    @property
    def has_begun(self) -> bool:
        return self._step is not None

    @property
    def host_ns(self) -> list[int]:
        """Of each whole step."""
        return [after - before for before, after in pairwise(self._edges_ns)]

    def begin_step(self, number: int) -> None:
        if self._step is None:
            self._start()
        else:
            self._step.__exit__(None, None, None)
        self._edges_ns.append(perf_counter_ns())
        self._step = record_function(f"{STEP}{number}")
        self._step.__enter__()
        self._step_threads.add(threading.get_native_id())

    def close(self, mid_step: bool, is_last: bool) -> None:
        """Restores everything. With `is_last`, the process is about to end."""
        self._is_mid_step = mid_step
        with self._hooks:
            if self._step is None:
                self._start()  # A profiler that is warming up cannot be stopped.
            else:
                self._step.__exit__(None, None, None)
            if not mid_step:
                self._edges_ns.append(perf_counter_ns())
            self._read_clock()
            self._stored_context = self._context.stored() if self._context else {}
        self._stop(detach=not is_last and can_detach())

    def write(self, file: TraceFile, sources: Sources, more: dict[str, Any]) -> None:
        recording = {
            "command": self._command,
            "clock": self._clock,
            "unprofiled_step_ns": self.timings.step_ns,
            "timed_after_profiler": self.timings.follows_profiler,
            "detached": self.is_detached,
            **self._stored_context,
            **self._stacks.stored(sources, SyncEnds(self._profiler.profiler.kineto_results, self._clock)),
            **more,
        }
        unfinished = self._step.name if self._is_mid_step and self.host_ns else None
        file.write(self._profiler.export_chrome_trace, recording, unfinished, self._step_threads)

    def _start(self) -> None:
        self._profiler.start_trace()
        self._stacks.forget_marks()
        self._context = HostContext()
        self._read_clock()

    def _stop(self, detach: bool) -> None:
        """The profiler's closing sync is on the current GPU, and would put a context on one that is not in use."""
        try:
            if (gpu := gpu_in_use()) is None:
                self._profiler.profiler.use_device = None
            with nullcontext() if gpu is None else cuda.device(gpu), detaching() if detach else nullcontext():
                self._profiler.stop_trace()
            self.is_detached = detach
        except RuntimeError:
            # After a device-side assertion that sync fails. What came before is still worth having.
            self._profiler.profiler.use_device = None
            self._profiler.stop_trace()

    def _read_clock(self) -> None:
        # The shorter the annotation, the better the two clocks agree: these take a quarter of record_function's time.
        enter, leave = autograd._record_function_with_args_enter, autograd._record_function_with_args_exit
        for _ in range(_CLOCK_READINGS):
            annotation = enter(f"{CLOCK}{len(self._clock)}")
            now = perf_counter_ns()
            leave(annotation)
            self._clock.append(now)


def drain_gpu() -> None:
    """Work that is queued now would be missing from the trace, and the GPU would look idle while it ran."""
    if (gpu := gpu_in_use()) is not None:
        cuda.synchronize(gpu)


def _attach(settings: Settings, all_threads: bool) -> profile:
    activities = [ProfilerActivity.CPU]
    options = {"profile_all_threads": True} if all_threads else {}
    if cuda.is_available():
        activities.append(ProfilerActivity.CUDA)
        if _knows("enable_cuda_sync_events"):
            options["enable_cuda_sync_events"] = True
        else:
            say("this torch cannot write cuda_sync records, so what each sync waited for will be inferred")
        if not DebugMode.exists():
            say("this torch has no sync debug mode, so most syncs will have no exact line")
    profiler = profile(
        activities=activities,
        with_stack=settings.with_stack,
        record_shapes=settings.record_shapes,
        profile_memory=settings.profile_memory,
        experimental_config=_NATIVE._ExperimentalConfig(**options),
    )
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Profiler clears events")
        profiler.prepare_trace()
    return profiler


def _knows(option: str) -> bool:
    try:
        _NATIVE._ExperimentalConfig(**{option: True})
    except TypeError:
        return False
    return True
