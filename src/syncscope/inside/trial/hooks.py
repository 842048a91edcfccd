"""Wraps torch's functions for as long as the process lives, out of sight of torch.compile and of CUDA graphs."""

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch.utils.data import get_worker_info

from syncscope.inside.devices import is_capturing
from syncscope.inside.patching import AnyFunction, cuda, is_compiling, uncompiled
from syncscope.inside.trial.journal import Journal

Arguments = tuple[Any, ...]
Keywords = dict[str, Any]
Around = Callable[[AnyFunction, Arguments, Keywords], Any]


class Hooks:
    def __init__(self, journal: Journal) -> None:
        self.before_first_work: Callable[[], None] | None = None
        self._journal = journal
        self._running: set[str] = set()
        self.hook(cuda.CUDAGraph, "replay", self._replay)

    def begin_work(self) -> None:
        """The program is past its set-up: it fetches a batch, calls a model or updates one."""
        if self.before_first_work and get_worker_info() is None:
            act, self.before_first_work = self.before_first_work, None
            act()

    def hook(self, owner: object, name: str, around: Around, *, under_modes: bool = False) -> None:
        setattr(owner, name, self.wrapped(name, getattr(owner, name), around, under_modes=under_modes))

    def wrapped(self, name: str, function: AnyFunction, around: Around, *, under_modes: bool = False) -> AnyFunction:
        """Of the calls under one name, `around` sees only the outermost.

        With `under_modes` it also sees those under a dispatch mode, and must keep its own work out of that mode.
        """

        @functools.wraps(function)
        @uncompiled(callees=False)
        def observed(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or name in self._running or not self.can_observe(under_modes=under_modes):
                return function(*args, **kwargs)
            self._running.add(name)
            try:
                return around(function, args, kwargs)
            finally:
                self._running.discard(name)

        return observed

    @uncompiled(callees=True)
    def can_observe(self, *, under_modes: bool = False) -> bool:
        """Not while a graph is captured or traced, since our kernels would become part of it."""
        if get_worker_info() is not None:
            return False
        is_in_mode = torch._C._len_torch_dispatch_stack() and not under_modes
        if is_capturing() or torch._C._get_tracing_state() or is_in_mode:
            self._note_hidden()
            return False
        return True

    @uncompiled(callees=False)
    def _replay(self, replay: AnyFunction, args: Arguments, kwargs: Keywords) -> Any:
        self._note_hidden()
        return replay(*args, **kwargs)

    @uncompiled(callees=True)
    def _note_hidden(self) -> None:
        if self._journal.is_thorough:
            self._journal.note_once_a_step("hidden", "", True)
