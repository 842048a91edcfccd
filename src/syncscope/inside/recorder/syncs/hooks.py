"""Notices syncs as they happen: through sync debug mode's warnings, and by wrapping the calls that give none."""

import functools
import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter_ns
from types import FrameType
from typing import Any, Protocol

import torch

from syncscope.inside.patching import AnyFunction, is_compiling, patched, uncompiled
from syncscope.inside.recorder.syncs.debug_mode import DebugMode
from syncscope.inside.recorder.syncs.native_warnings import NativeWarnings
from syncscope.inside.recorder.syncs.warning_filter import FirstFilter

# Is told the kind, the calling frame, the start and the end. "around" spans a call; a warning comes "after" its
# operator has returned or, from C++, "before" the wait.
OnSync = Callable[[str, FrameType, int, int], None]

_SYNC_WARNING = "called a synchronizing"
_PROTOTYPE_WARNING = "Synchronization debug mode is a prototype"

# The bindings, not torch.cuda's functions, which a program may have imported by name.
_SILENT_WAITS = (
    (torch._C, "_cuda_synchronize"),
    (torch._C, "_cuda_emptyCache"),
    (torch._C, "_accelerator_synchronizeDevice"),
    (torch._C, "_accelerator_emptyCache"),
    (torch.cuda.Event, "synchronize"),
)
POLLS = ((torch.cuda.Event, "query"), (torch.cuda.Stream, "query"))


class Listener(Protocol):
    @property
    def wants_warnings(self) -> bool: ...

    def synced(self, kind: str, frame: FrameType, start: int, end: int) -> None: ...


class _SyncHooks:
    """A process has one set, however many listen."""

    def __init__(self) -> None:
        self._listeners: tuple[Listener, ...] = ()
        self._undo = ExitStack()
        self._mode = DebugMode()
        self._filter = FirstFilter(_SYNC_WARNING, self._on_warning)
        self._native = NativeWarnings.of_torch(self._on_native_warning)
        self._thread = threading.local()

    @property
    def is_quiet(self) -> bool:
        """Whether debug mode can stay on for long with nothing printed. Gloo's own threads sync in each collective."""
        distributed = torch.distributed.is_available() and torch.distributed.is_initialized()
        return self._native is not None and not (distributed and torch.distributed.get_backend() == "gloo")

    @contextmanager
    def heard_by(self, listener: Listener) -> Iterator[None]:
        if not self._listeners:
            self._undo.enter_context(wrapped(_SILENT_WAITS, self._tell))
            self._undo.enter_context(self._filter.installed())
            if self._native:
                self._undo.enter_context(self._native.installed())
            self._undo.enter_context(self._mode.borrowed())
        self._listeners += (listener,)
        try:
            self.refresh()
            yield
        finally:
            self._listeners = tuple(each for each in self._listeners if each is not listener)
            self.refresh()
            if not self._listeners:
                self._undo.close()

    def refresh(self) -> None:
        """Call when a listener's wish may have changed."""
        self._filter.put_first()
        self._mode.want(any(each.wants_warnings for each in self._listeners))

    def _tell(self, kind: str, frame: FrameType, start: int, end: int) -> None:
        for listener in self._listeners:
            listener.synced(kind, frame, start, end)

    @uncompiled(callees=True)
    def _on_warning(self, message: str) -> bool:
        if not self._listeners:
            return False
        if not message.startswith(_SYNC_WARNING):
            return message.startswith(_PROTOTYPE_WARNING)
        now = perf_counter_ns()
        self._tell("after", sys._getframe(1), now, now)
        # A thread that was running before the hooks were set shows itself here.
        if self._native and not hasattr(self._thread, "has_joined"):
            self._thread.has_joined = True
            self._native.join()
        return not self._mode.programs

    def _on_native_warning(self, message: bytes) -> bool:
        if not message.startswith(_SYNC_WARNING.encode()):
            return False
        now = perf_counter_ns()
        self._tell("before", sys._getframe(2), now, now)
        return not self._mode.programs


@contextmanager
def wrapped(calls: Iterable[tuple[object, str]], on_sync: OnSync) -> Iterator[None]:
    with ExitStack() as undo:
        for owner, name in calls:
            if hasattr(owner, name):
                undo.enter_context(patched(owner, name, marked(getattr(owner, name), on_sync)))
        yield


def marked(function: AnyFunction, on_sync: OnSync) -> AnyFunction:
    @functools.wraps(function)
    @uncompiled(callees=True)
    def call(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        start = perf_counter_ns()
        try:
            return function(*args, **kwargs)
        finally:
            on_sync("around", sys._getframe(), start, perf_counter_ns())

    return call


SYNC_HOOKS = _SyncHooks()
