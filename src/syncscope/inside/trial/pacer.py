"""Runs the loop for as many steps as the command asks, times them, reports, and waits at the step's edge."""

import atexit
import contextlib
import json
import multiprocessing.util
import os
import socket
import sys
import time
from typing import TextIO

import torch

from syncscope.inside.devices import gpu_in_use, is_capturing
from syncscope.inside.patching import compiled_frames, cuda, uncompiled
from syncscope.inside.step_timer import StepTimer
from syncscope.inside.steps import StepListener
from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.observer import Observer
from syncscope.inside.trial.protocol import ADMITTED, SOCKET, Order
from syncscope.inside.trial.schedules import rates_ahead

_SIGN_OF_LIFE_SECONDS, _POLL_SECONDS = 1.0, 0.05


class Pacer(StepListener):
    def __init__(self, folder: str, journal: Journal, observer: Observer) -> None:
        self._folder = folder
        self._journal = journal
        self._observer = observer
        self._line: TextIO | None = None
        self._owner = 0  # The process that has the line. A child that it forks is part of its work.
        self._order = Order(until=None, is_observed=False)
        self._timer = StepTimer[int]()
        self._step_ms: dict[int, float] = {}
        self._compiled: list[int] = []
        self._frames = 0
        self._has_captured = False  # In the step under way
        self._loops = self._last_step = 0
        self._waited_s = 0.0
        self._heard_at = self._stepped_at = time.monotonic()
        observer.before_first_work(self._connect)
        self._hold_back_cuda()
        self._notice_captures()

    @property
    def is_settled(self) -> bool:
        return self._order.is_settled

    @property
    def ends_program(self) -> bool:
        return True

    @uncompiled(callees=True)
    def loop_began(self, source: str) -> None:
        if self._order.is_settled:
            self._compiled.append(self._journal.step)  # Like a compilation, it is no steady step.
        else:
            if self._loops:
                self._observer.restart()
                self._timer, self._step_ms, self._compiled = StepTimer(), {}, []
            self._observer.begin_work()
            self._loops += 1
            self._send(event="loop", source=source, at=time.time() - self._waited_s)
        self.step_ended()

    @uncompiled(callees=True)
    def step_ended(self) -> None:
        if self._owner != os.getpid() or is_capturing():
            return
        step = self._last_step = self._journal.step
        self._stepped_at = time.monotonic()
        if self._timer.lap(step):
            self._gather_times()
        if self._frames != (frames := compiled_frames()):
            self._frames = frames
            self._compiled.append(step)
            self._journal.note("compiled", "", True)
        elif self._has_captured:
            self._compiled.append(step)
        self._has_captured = False
        self._observer.end_step()
        order = self._order
        if order.until is not None and step >= order.until and self._loops >= order.loop:
            self._report("pause")
            self._journal.next_step()
            self._take_order()
        else:
            self._journal.next_step()
            if self._stepped_at - self._heard_at > _SIGN_OF_LIFE_SECONDS:
                self._send(event="step", step=step)
        self._observer.begin_step()
        if not self._timer.is_running:
            self._timer.start()

    def _hold_back_cuda(self) -> None:
        """A run takes no GPU memory until the command knows that there is room for it."""
        start = cuda._lazy_init

        @uncompiled(callees=True)
        def wait_and_start() -> None:
            if not cuda.is_initialized():
                began = time.monotonic()
                while not os.path.exists(os.path.join(self._folder, ADMITTED)):
                    time.sleep(_POLL_SECONDS)
                self._waited_s += time.monotonic() - began
            start()

        cuda._lazy_init = wait_and_start

    def _notice_captures(self) -> None:
        """A step that captures a CUDA graph is no more steady than one that compiles."""
        begin = cuda.CUDAGraph.capture_begin

        @uncompiled(callees=True)
        def note_and_begin(*args: object, **kwargs: object) -> None:
            self._has_captured = True
            begin(*args, **kwargs)

        cuda.CUDAGraph.capture_begin = note_and_begin

    def _connect(self) -> None:
        with socket.socket(socket.AF_UNIX) as connection:
            connection.connect(os.path.join(self._folder, SOCKET))
            self._line = connection.makefile("rw", encoding="utf-8")
        self._owner = os.getpid()
        is_ranked = torch.distributed.is_available() and torch.distributed.is_initialized()
        rank, ranks = (torch.distributed.get_rank(), torch.distributed.get_world_size()) if is_ranked else (0, 1)
        self._send(event="hello", rank=rank, ranks=ranks)
        atexit.register(self._end)
        multiprocessing.util.Finalize(None, self._end, exitpriority=0)  # A process that it forks skips atexit.
        began = time.monotonic()
        self._take_order()
        self._waited_s += time.monotonic() - began

    def _take_order(self) -> None:
        assert self._line is not None
        while True:
            line = self._line.readline()
            if not line:
                os._exit(0)  # Not SystemExit: a program's `finally` may publish a model that is half trained.
            self._order = order = Order(**json.loads(line))
            if not order.look_ahead:
                break
            for rates in rates_ahead():
                self._journal.note("schedule", "", rates)
            self._report("pause")
        self._stepped_at = time.monotonic()
        self._observer.begin_stretch(order)
        if (gpu := gpu_in_use()) is not None:
            cuda.synchronize(gpu)

    def _end(self) -> None:
        # After a crash the GPU may fail every call, and an error from here would bury the program's own.
        # StopIteration is how a loop may meet the end of a shortened loader.
        if self._owner == os.getpid() and isinstance(getattr(sys, "last_value", None), StopIteration | None):
            with contextlib.suppress(RuntimeError, OSError):
                self._report("end")
        self._owner = 0

    def _report(self, event: str) -> None:
        self._timer.stop()
        if (gpu := gpu_in_use()) is not None:
            cuda.synchronize(gpu)
        self._gather_times()
        memory = _memory(gpu)
        if self._order.is_observed or self._order.until is not None:
            self._observer.end_stretch()
        self._send(
            event=event,
            step=self._last_step,
            idle_s=time.monotonic() - self._stepped_at,
            step_ms=list(self._step_ms.items()),
            compiled=self._compiled,
            journal=self._journal.drain(),
            passes=self._observer.loaders.under_way(),
            memory=memory,
        )
        self._step_ms, self._compiled = {}, []

    def _gather_times(self) -> None:
        """A step is over when the GPU is through with it, however far ahead the host is."""
        for step, host_ns, gpu_ns in self._timer.finished():
            self._step_ms[step] = (gpu_ns or host_ns) / 1e6

    def _send(self, **message: object) -> None:
        if self._line is not None and self._owner == os.getpid():
            self._heard_at = time.monotonic()
            self._line.write(json.dumps(message, default=lambda tensor: tensor.tolist()) + "\n")
            self._line.flush()


def _memory(gpu: int | None) -> dict[str, int] | None:
    if gpu is None:
        return None
    fullest = max(range(cuda.device_count()), key=cuda.max_memory_reserved)
    return {
        "allocated": cuda.max_memory_allocated(fullest),
        "reserved": cuda.max_memory_reserved(fullest),
        "free": cuda.mem_get_info(fullest if cuda.max_memory_reserved(fullest) else gpu)[0],
        "retries": cuda.memory_stats(fullest).get("num_alloc_retries", 0),
    }
