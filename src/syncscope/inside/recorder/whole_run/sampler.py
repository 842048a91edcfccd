"""Looks now and then at what the loop's thread is doing, which gives a stall its line whatever library it is in."""

import _thread
import gc
import operator
import random
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from time import perf_counter_ns
from types import FrameType
from typing import NamedTuple

import torch

from syncscope.inside.recorder.stored_frames import Frame
from syncscope.inside.recorder.whole_run.background import in_background

Place = tuple[bool, tuple[Frame, ...]]  # Whether the garbage collector was running, and the stack from the outside in

# A sample holds the loop up while the interpreter's lock changes hands. They come faster at first, for short runs.
_OPENING_SAMPLES, _OPENING_INTERVAL_SECONDS, _INTERVAL_SECONDS = 250, 0.01, 0.1
_MOST_PLACES_IN_A_STEP = 1024
_DEEPEST_STACK = 200
_LEAST_COLLECTION_NS = 1_000_000
_MODULE_CALL = torch.nn.Module._call_impl.__code__


class Seen(NamedTuple):
    """The samples of one step at one place."""

    time_ns: int
    samples: int
    first_ns: int  # Since the step began
    last_ns: int

    def time_after(self, since_ns: int) -> int:
        if since_ns <= self.first_ns:
            return self.time_ns
        return self.time_ns * max(self.last_ns - since_ns, 0) // max(self.last_ns - self.first_ns, 1)


Samples = dict[Place, Seen]


class Sampler:
    """A sample stands for the time since the one before. Make it on the loop's thread."""

    def __init__(self, on_wait: Callable[[Mapping[int, FrameType], int], None]) -> None:
        """`on_wait` gets all threads' frames, from the samples for which none of them was running Python."""
        self._samples: Samples = {}
        self._step_began_ns = 0
        self._count = 0
        self._on_wait = on_wait
        self._thread = _thread.get_ident()

    def take(self) -> Samples:
        """Call at each step's edge."""
        samples, self._samples, self._step_began_ns = self._samples, {}, perf_counter_ns()
        return samples

    @contextmanager
    def running(self) -> Iterator[None]:
        going, collections = _thread.allocate_lock(), _Collections()
        going.acquire()
        with collections.noted(), in_background(lambda: self._run(going, collections), going.release):
            yield

    @property
    def _interval_s(self) -> float:
        return _OPENING_INTERVAL_SECONDS if self._count < _OPENING_SAMPLES else _INTERVAL_SECONDS

    def _run(self, going: _thread.LockType, collections: "_Collections") -> None:
        # Uneven, so as not to keep time with the steps. The program's own generator is left alone.
        jitter = random.Random().random
        then, sleeps = perf_counter_ns(), _sleeps()
        while not going.acquire(timeout=self._interval_s * (0.5 + jitter())):
            now, slept, sleeps = perf_counter_ns(), sleeps, _sleeps()
            # A second sleep was a wait for the interpreter's lock, which ends at the next call that gives it up.
            self._sample(now - then, collections.time_between(then, now), is_on_time=sleeps - slept <= 1)
            then = now

    def _sample(self, elapsed_ns: int, collecting_ns: int, is_on_time: bool) -> None:
        frames = _current_frames()
        del frames[_thread.get_ident()]  # A cycle through this frame would keep the program's locals alive.
        stack, samples = _stack(frames.get(self._thread)), self._samples
        in_step_ns = perf_counter_ns() - self._step_began_ns
        self._count += 1
        if collecting_ns < _LEAST_COLLECTION_NS:
            collecting_ns = 0
        for place, time in (((False, stack), elapsed_ns - collecting_ns), ((True, stack), collecting_ns)):
            if time > 0 and len(samples) < _MOST_PLACES_IN_A_STEP:
                total, count, first_ns, _ = samples.get(place, (0, 0, in_step_ns, 0))
                samples[place] = Seen(total + time, count + 1, first_ns, in_step_ns)
        if is_on_time:
            self._on_wait(frames, elapsed_ns - collecting_ns)


def _stack(frame: FrameType | None) -> tuple[Frame, ...]:
    """Down to the outermost call of a module: a model has too many lines to keep apart."""
    frames: list[FrameType] = []
    while frame is not None:
        if frame.f_code is _MODULE_CALL:
            frames.clear()
        frames.append(frame)
        frame = frame.f_back
    outermost_first = frames[: -_DEEPEST_STACK - 1 : -1]
    return tuple([(each.f_code.co_filename, each.f_lineno or 0, each.f_code.co_name) for each in outermost_first])


def _current_frames() -> dict[int, FrameType]:
    if sys.version_info >= (3, 12) or not gc.isenabled():
        return sys._current_frames()
    # Python 3.11 can deadlock if it collects garbage inside this call.
    gc.disable()
    try:
        return sys._current_frames()
    finally:
        gc.enable()


if sys.platform == "linux":
    import resource

    def _sleeps() -> int:
        return resource.getrusage(resource.RUSAGE_THREAD).ru_nvcsw
else:

    def _sleeps() -> int:
        return 0


class _Collections:
    """When the garbage collector ran."""

    def __init__(self) -> None:
        self._times: deque[int] = deque(maxlen=4096)  # Starts, and negated ends
        self._started: int | None = None

    @contextmanager
    def noted(self) -> Iterator[None]:
        """Python ignores what a callback raises, so one written in Python would swallow a Ctrl-C.

        This one runs no Python: getattr(phases, "start", info) reads a property that advances an iterator.
        """
        clock = iter(perf_counter_ns, None)
        readings = {"start": clock, "stop": map(operator.neg, clock)}
        notes = {name: property(partial(next, map(self._times.append, each))) for name, each in readings.items()}
        callback = partial(getattr, type("Phases", (), notes)())
        gc.callbacks.append(callback)
        try:
            yield
        finally:
            if callback in gc.callbacks:
                gc.callbacks.remove(callback)

    def time_between(self, then: int, now: int) -> int:
        total = 0
        while self._times:
            time = self._times.popleft()
            if time < 0 and self._started:
                total += -time - max(self._started, then)
            self._started = time if time > 0 else None
        # A finalizer may give up the interpreter's lock in the middle of a collection.
        return min(total + (now - max(self._started, then) if self._started else 0), now - then)
