"""Keeps track of the program's own profilers. A process can run one at a time, and a second can crash it."""

import functools
import gc
import importlib
import weakref
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from syncscope.inside.patching import AnyFunction, autograd, patched

ONE_PROFILER = "the program runs a torch.profiler of its own, and a process can have only one"


class OtherProfilers:
    def __init__(self) -> None:
        # torch does not tell of a profiler that is warming up. One is open until it has new results.
        self._prepared: weakref.WeakKeyDictionary[Any, int] = weakref.WeakKeyDictionary()
        self._is_ours = False

    @property
    def any_open(self) -> bool:
        if autograd._profiler_enabled():
            return True
        return bool(self._prepared) and any(id(each.kineto_results) == was for each, was in self._prepared.items())

    @contextmanager
    def followed(self, before_one_opens: Callable[[], None]) -> Iterator[None]:
        kineto, legacy = autograd.profiler.profile, importlib.import_module("torch.autograd.profiler_legacy").profile
        for each in gc.get_referrers(kineto):
            if type(each) is kineto and getattr(each, "entered", False) and each.kineto_results is None:
                self._prepared[each] = id(None)

        def announced(method: AnyFunction) -> AnyFunction:
            @functools.wraps(method)
            def announce(profiler: Any, *args: Any, **kwargs: Any) -> Any:
                if not self._is_ours and getattr(profiler, "enabled", True):
                    before_one_opens()
                    if isinstance(profiler, kineto):
                        self._prepared[profiler] = id(profiler.kineto_results)
                return method(profiler, *args, **kwargs)

            return announce

        emitters = (autograd.profiler.emit_nvtx, autograd.profiler.emit_itt, legacy)
        with ExitStack() as undo:
            for owner, name in ((kineto, "_prepare_trace"), *((each, "__enter__") for each in emitters)):
                undo.enter_context(patched(owner, name, announced(getattr(owner, name))))
            yield

    @contextmanager
    def opening_ours(self) -> Iterator[None]:
        self._is_ours = True
        try:
            yield
        finally:
            self._is_ours = False
