"""Notices syncs as they happen: through sync debug mode's warnings, and by wrapping the calls that give none."""

import functools
import re
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import perf_counter_ns
from types import MethodType
from typing import Any

import torch

from syncscope.recording.patching import AnyFunction, is_compiling, patched, uncompiled
from syncscope.recording.settings import say
from syncscope.recording.sites import SiteLog

_SYNC_WARNING = "called a synchronizing"
_PROTOTYPE_WARNING = "Synchronization debug mode is a prototype"

# The bindings, not torch.cuda's functions, which a program may have imported by name.
_SILENT_CALLS = (
    (torch._C, "_cuda_synchronize"),
    (torch._C, "_cuda_emptyCache"),
    (torch._C, "_accelerator_synchronizeDevice"),
    (torch._C, "_accelerator_emptyCache"),
    (torch.cuda.Event, "synchronize"),
    (torch.cuda.Event, "query"),
    (torch.cuda.Stream, "query"),
)
_COPIES = ("to", "cuda", "copy_")


@contextmanager
def watching_syncs(log: SiteLog) -> Iterator[None]:
    with ExitStack() as undo:
        for owner, name in _SILENT_CALLS:
            if hasattr(owner, name):
                undo.enter_context(patched(owner, name, _marked(getattr(owner, name), log)))
        for name in _COPIES:
            undo.enter_context(patched(torch.Tensor, name, _CopyMethod(getattr(torch.Tensor, name), log)))
        program_mode = _debug_mode()
        undo.enter_context(_first_filter(_SyncWarning(log, shown=bool(program_mode))))
        if program_mode == 0:
            with warnings.catch_warnings():
                warnings.filterwarnings("ignore", _PROTOTYPE_WARNING)
                torch.cuda.set_sync_debug_mode("warn")
            undo.callback(torch.cuda.set_sync_debug_mode, "default")
        yield


def _marked(function: AnyFunction, log: SiteLog) -> AnyFunction:
    @functools.wraps(function)
    @uncompiled(callees=True)
    def marked(*args: Any, **kwargs: Any) -> Any:
        if is_compiling():
            return function(*args, **kwargs)
        start = perf_counter_ns()
        try:
            return function(*args, **kwargs)
        finally:
            log.mark("around", start, perf_counter_ns())

    return marked


class _CopyMethod:
    """Marks `non_blocking` copies, which wait without a warning when the host's memory is pageable.

    `torch.Tensor.to` itself stays the original, since tensor subclasses compare it with what they stored at import.
    """

    def __init__(self, method: AnyFunction, log: SiteLog) -> None:
        marked = _marked(method, log)

        @functools.wraps(method)
        @uncompiled(callees=True)
        def copy(*args: Any, **kwargs: Any) -> Any:
            non_blocking = kwargs.get("non_blocking") or args[-1] is True
            return (marked if non_blocking else method)(*args, **kwargs)

        self._method = method
        self._copy = copy

    @uncompiled(callees=True)
    def __get__(self, tensor: object, owner: type | None = None) -> AnyFunction:
        return self._method if tensor is None else MethodType(self._copy, tensor)


class _SyncWarning:
    """Stands in a warning filter for the message's pattern.

    Python consults it before it builds a warning, which makes it far cheaper than `showwarning`, and keeps it
    clear of whatever the program does to log or collect its warnings.
    """

    pattern = _SYNC_WARNING

    def __init__(self, log: SiteLog, shown: bool) -> None:
        self._log = log
        self._shown = shown

    @uncompiled(callees=True)
    def match(self, message: str) -> bool:
        if not message.startswith(_SYNC_WARNING):
            return False
        now = perf_counter_ns()
        self._log.mark("after", now, now)
        return not self._shown

    def __reduce__(self) -> tuple[AnyFunction, tuple[str]]:
        # scikit-learn, for one, sends the filters to its worker processes.
        return re.compile, (self.pattern,)


@contextmanager
def _first_filter(matcher: _SyncWarning) -> Iterator[None]:
    """Stay ahead of the filters that the program adds: "ignore" would hide a line, and "error" would raise."""
    module: Any = warnings
    entry = ("ignore", matcher, UserWarning, None, 0)
    used_lists = []

    def put_first() -> None:
        if entry in module.filters:
            module.filters.remove(entry)
        module.filters.insert(0, entry)
        used_lists.append(module.filters)

    def add_filter(*args: Any, **kwargs: Any) -> None:
        add_any_filter(*args, **kwargs)
        put_first()

    add_any_filter = module._add_filter
    put_first()
    with warnings.catch_warnings():
        pass  # Makes Python forget which warnings it has shown already.
    try:
        with patched(warnings, "_add_filter", add_filter):
            yield
    finally:
        # catch_warnings swaps the list, and may put an earlier one back after the recording is over.
        for filters in (*used_lists, module.filters):
            if entry in filters:
                filters.remove(entry)


def _debug_mode() -> int | None:
    """The program's own setting, which stays if it is on. None where there is no such mode."""
    if not torch.cuda.is_available():
        return None
    if not hasattr(torch._C, "_cuda_set_sync_debug_mode"):
        say("this torch has no sync debug mode, so most syncs will have no exact line")
        return None
    return torch.cuda.get_sync_debug_mode()
