"""Marks `non_blocking` copies, which wait without a warning when the host's memory is pageable."""

import functools
import importlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import MethodType
from typing import Any

import torch

from syncscope.inside.patching import AnyFunction, compiled_frames, patched, uncompiled
from syncscope.inside.recorder.syncs.hooks import OnSync, marked

_COPIES = ("to", "cuda", "copy_")


@contextmanager
def marking_copies(on_sync: OnSync) -> Iterator[None]:
    """Until torch.compile begins to compile, since it must find Tensor's methods as they are."""
    compiler = getattr(importlib.import_module("torch._dynamo"), "callback_handler", None)
    with ExitStack() as patches, ExitStack() as undo:

        def withdraw(*_: object) -> None:
            patches.close()

        if compiler:
            compiler.register_start_callback(withdraw)
            undo.callback(lambda: withdraw in compiler.start_callbacks and compiler.remove_start_callback(withdraw))
        # Early releases of torch do not tell when they begin.
        for name in _COPIES if compiler or not compiled_frames() else ():
            patches.enter_context(patched(torch.Tensor, name, _CopyMethod(getattr(torch.Tensor, name), on_sync)))
        yield


class _CopyMethod:
    """`torch.Tensor.to` itself stays the original, since tensor subclasses compare it with what they stored."""

    def __init__(self, method: AnyFunction, on_sync: OnSync) -> None:
        marked_method = marked(method, on_sync)

        @functools.wraps(method)
        @uncompiled(callees=True)
        def copy(*args: Any, **kwargs: Any) -> Any:
            non_blocking = kwargs.get("non_blocking") or args[-1] is True
            return (marked_method if non_blocking else method)(*args, **kwargs)

        self._method = method
        self._copy = copy

    @uncompiled(callees=True)
    def __get__(self, tensor: object, owner: type | None = None) -> AnyFunction:
        return self._method if tensor is None else MethodType(self._copy, tensor)
