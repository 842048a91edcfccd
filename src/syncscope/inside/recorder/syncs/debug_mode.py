"""Borrows torch's sync debug mode, while the program goes on reading and setting a mode of its own.

It uses the bindings, since torch.cuda's functions would start CUDA.
"""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from syncscope.inside.patching import AnyFunction, patched, uncompiled

_GET, _SET = "_cuda_get_sync_debug_mode", "_cuda_set_sync_debug_mode"
_OFF, _WARN = 0, 1


class DebugMode:
    def __init__(self) -> None:
        self.programs = _OFF
        self._wanted = False
        self._set: AnyFunction | None = None

    @staticmethod
    def exists() -> bool:
        return hasattr(torch._C, _SET)

    def want(self, warnings: bool) -> None:
        if warnings != self._wanted:
            self._wanted = warnings
            self._apply()

    @contextmanager
    def borrowed(self) -> Iterator[None]:
        if not self.exists():
            yield
            return
        self.programs, self._set = getattr(torch._C, _GET)(), getattr(torch._C, _SET)
        try:
            with patched(torch._C, _GET, lambda: self.programs), patched(torch._C, _SET, self._set_programs):
                yield
        finally:
            self.want(False)
            self.programs, self._set = _OFF, None

    @uncompiled(callees=True)
    def _set_programs(self, mode: int) -> None:
        if self._set:
            self._set(mode)  # Refuses what torch refuses
        self.programs = mode
        self._apply()

    def _apply(self) -> None:
        if self._set:
            self._set(self.programs or (_WARN if self._wanted else _OFF))
