"""Hooks that only look: the program's call goes through as it is, whatever happens in them."""

import functools
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack
from types import MethodType
from typing import Any

import torch
from torch.utils.data import get_worker_info

from syncscope.inside.patching import AnyFunction, is_compiling, patched, uncompiled

# Is given a call's arguments before it runs. What it returns is given the result, or None after an exception.
Look = Callable[..., Callable[[Any], object] | None]

_bindings: Any = torch._C


class _Thread(threading.local):
    is_looking = False


_thread = _Thread()


@uncompiled(callees=True)
def quietly(look: AnyFunction, /, *args: Any, **kwargs: Any) -> Any:
    """None if it fails: a fact that is missing proves nothing, and must not end the program."""
    if _thread.is_looking or _bindings._get_tracing_state():
        return None
    _thread.is_looking = True
    try:
        with _bindings.DisableTorchFunctionSubclass():
            return look(*args, **kwargs)
    except Exception:
        return None
    finally:
        _thread.is_looking = False


class Hooks:
    """A set that comes off together. It comes off by itself in a loader's worker."""

    def __init__(self) -> None:
        self.undo, self._left = ExitStack(), ExitStack()
        self._is_closed = False
        self._process = os.getpid()

    def close(self, *, leave_in_place: bool = False) -> None:
        """Hooks that are left in place pass each call straight on."""
        self._is_closed = True
        undo = self.undo.pop_all()
        if leave_in_place:
            self._left = undo
        else:
            undo.close()

    @property
    def is_open(self) -> bool:
        if not self._is_closed and os.getpid() != self._process and get_worker_info() is not None:
            self.close()
        return not self._is_closed

    def around(self, owner: object, name: str, look: Look) -> None:
        if not self._is_closed and hasattr(owner, name):
            self.undo.enter_context(patched(owner, name, self._wrapper(getattr(owner, name), look)))

    def around_tensors(self, name: str, look: Look) -> None:
        method = getattr(torch.Tensor, name)
        wrapper = self._wrapper(method, look)
        self.undo.enter_context(patched(torch.Tensor, name, _TensorMethod(method, lambda it: MethodType(wrapper, it))))

    def before_conversion(self, name: str, look: Look) -> None:
        """For `float(tensor)` and the like. With no frame of ours around it, torch's warnings name the user's line."""
        method = getattr(torch.Tensor, name)

        @uncompiled(callees=True)
        def bound(tensor: torch.Tensor) -> Any:
            if self.is_open:
                quietly(look, tensor)
            return method.__get__(tensor, type(tensor))

        self.undo.enter_context(patched(torch.Tensor, name, _TensorMethod(method, bound)))

    def _wrapper(self, function: AnyFunction, look: Look) -> AnyFunction:
        @uncompiled(callees=True)
        def begin(args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
            return quietly(look, *args, **kwargs) if self.is_open else None

        @functools.wraps(function)
        @uncompiled(callees=False)
        def call(*args: Any, **kwargs: Any) -> Any:
            if is_compiling() or (after := begin(args, kwargs)) is None:
                return function(*args, **kwargs)
            result = None
            try:
                result = function(*args, **kwargs)
            finally:
                quietly(after, result)
            return result

        return call


class _TensorMethod:
    """`torch.Tensor.item` itself stays the original, since tensor subclasses compare it with what they stored."""

    def __init__(self, method: AnyFunction, bind: Callable[[Any], AnyFunction]) -> None:
        self._method, self._bind = method, bind

    @uncompiled(callees=True)
    def __get__(self, tensor: object, owner: type | None = None) -> AnyFunction:
        return self._method if tensor is None else self._bind(tensor)
