"""Stands in for a built-in function."""

import functools
from collections.abc import Callable
from typing import Any


class _Builtin(functools.partial[Any]):
    """Like a built-in, it does not become a method in a class, and it is pickled by name."""

    def __get__(self, *_: object) -> Any:
        return self

    def __reduce__(self) -> Any:
        return vars(self)["__name__"]


def wrap(module: Any, name: str, replacement: Callable[..., Any]) -> None:
    """`replacement` gets the original as its first argument."""
    original = getattr(module, name)
    wrapper = _Builtin(replacement, original)
    vars(wrapper).update(__name__=name, __qualname__=name, __module__=module.__name__, __wrapped__=original)
    setattr(module, name, wrapper)
