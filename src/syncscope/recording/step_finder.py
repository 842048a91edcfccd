"""Finds the steps of a program that knows nothing of syncscope.

A step ends when an optimizer's step, a data loader's next or a top-level module's forward returns: outside the
annotations that torch puts around the first two, so that the steps nest properly in the trace.
"""

import functools
import threading
import time
from collections import Counter
from collections.abc import Callable
from contextlib import ExitStack
from typing import Any

import torch
from torch.utils.data import dataloader, get_worker_info

from syncscope.recording.patching import AnyFunction, compiled_frames, is_compiling, patched, uncompiled
from syncscope.recording.recorder import Recorder
from syncscope.recording.settings import STEP_SOURCES, say

_TAKEOVER_CALLS = 4
_LONGEST_STEP_SECONDS = 30


class StepFinder:
    """Follows one optimizer, loader or module. Another may take over while no profiler is attached."""

    def __init__(self, recorder: Recorder, step_on: str, stop: bool) -> None:
        self._recorder = recorder
        self._stop = stop
        self._sources = STEP_SOURCES if step_on == "auto" else (step_on,)
        self._running: set[str] = set()
        self._leader: tuple[str, int] | None = None
        self._leader_calls = 0
        self._calls_since_leader: Counter[tuple[str, int]] = Counter()
        self._step_began = time.monotonic()
        self._awaits_optimizer = False
        self._has_trace = False

        self._hooks, self._forward_hook = ExitStack(), ExitStack()
        if "optimizer" in self._sources:
            self._hook_optimizers()
        if "loader" in self._sources:
            batches = dataloader._BaseDataLoaderIter
            counted = self._counted("loader", batches.__next__, lambda iterator: iterator._dataset)
            self._hooks.enter_context(patched(batches, "__next__", counted))
        if "forward" in self._sources:
            counted = self._counted("forward", torch.nn.Module.__call__, _model)
            self._forward_hook.enter_context(patched(torch.nn.Module, "__call__", counted))

    def finish(self) -> None:
        self._hooks.close()
        self._forward_hook.close()
        self._recorder.finish()
        if self._awaits_optimizer and self._leader is None and not self._recorder.path:
            say("the program made an optimizer but took no step with it; try --step-on loader or --step-on forward")

    def _hook_optimizers(self) -> None:
        """torch wraps the step of each optimizer class once, when the first instance is made."""
        wrap = torch.optim.Optimizer.profile_hook_step

        def wrap_and_count(step: AnyFunction) -> AnyFunction:
            # Its step is the true period: batches may be accumulated, or an evaluation may come first.
            if not self._recorder.attached and not self._awaits_optimizer:
                self._awaits_optimizer, self._leader = True, None
                self._unhook_forward()
            return self._counted("optimizer", wrap(step), lambda optimizer: optimizer)

        self._hooks.enter_context(patched(torch.optim.Optimizer, "profile_hook_step", staticmethod(wrap_and_count)))

    def _counted(self, source: str, method: AnyFunction, identity: Callable[[Any], object]) -> AnyFunction:
        @functools.wraps(method)
        @uncompiled(callees=False)
        def counted(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or source in self._running or not self._is_watching():
                return method(*args, **kwargs)
            self._running.add(source)
            try:
                result = method(*args, **kwargs)
            finally:
                self._running.discard(source)
            self._returned(source, identity, args[0])
            return result

        return counted

    @uncompiled(callees=True)
    def _is_watching(self) -> bool:
        if self._recorder.over:
            return False
        # The profiler follows one thread.
        return threading.current_thread() is threading.main_thread() and get_worker_info() is None

    @uncompiled(callees=True)
    def _returned(self, source: str, identity: Callable[[Any], object], instance: object) -> None:
        if (owner := identity(instance)) is None:
            return
        caller = (source, id(owner))
        if caller == self._leader:
            self._count_leader()
            self._recorder.step()
        elif self._recorder.attached:
            # The loop is over or paused, and the trace would grow without bound.
            if time.monotonic() - self._step_began > _LONGEST_STEP_SECONDS:
                self._recorder.cut_window()
        elif self._takes_over(caller):
            self._leader, self._leader_calls = caller, 0
            self._count_leader()
            if source != "forward":
                self._unhook_forward()
            self._recorder.start(first_step=1)
        if self._recorder.path and not self._has_trace and caller == self._leader:
            self._has_trace = True
            say(f"each step ends where the {source} returns; --step-on changes that")
            if source == "forward" and self._unhook_forward():
                self._follow_only(type(owner))
        if self._recorder.over:
            self._hooks.close()
            self._unhook_forward()
            if self._stop:
                raise SystemExit(0 if self._recorder.path else 2)

    def _unhook_forward(self) -> bool:
        """Not once torch.compile has run: its graphs depend on the hook, and would be compiled again."""
        if compiled_frames():
            return False
        self._forward_hook.close()
        return True

    def _follow_only(self, kind: Any) -> None:
        """A wrapper round the call of every module would cost too much for a whole run."""

        # Looked up at each call, since torch.fx, for one, patches Module's too.
        @uncompiled(callees=False)
        def inherited(module: Any, /, *args: Any, **kwargs: Any) -> Any:
            base: Any = super(kind, module)
            return base.__call__(*args, **kwargs)

        call = vars(kind).get("__call__", inherited)
        self._forward_hook.enter_context(patched(kind, "__call__", self._counted("forward", call, _model)))

    def _count_leader(self) -> None:
        self._leader_calls += 1
        self._calls_since_leader.clear()
        self._step_began = time.monotonic()

    def _takes_over(self, caller: tuple[str, int]) -> bool:
        if self._awaits_optimizer and caller[0] != "optimizer":
            return False
        if self._leader is None:
            return True
        if STEP_SOURCES.index(caller[0]) > STEP_SOURCES.index(self._leader[0]):
            return False
        if caller[0] != self._leader[0] and not self._has_trace:
            return True
        # An encoder that ran once gives way to the decoder's loop.
        self._calls_since_leader[caller] += 1
        return self._calls_since_leader[caller] >= max(_TAKEOVER_CALLS, self._leader_calls + 1)


def _model(module: torch.nn.Module) -> torch.nn.Module | None:
    """Not a loss, an activation or a transform, which may be called many times in a step."""
    return module if module._modules or module._parameters else None
