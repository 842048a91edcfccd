"""What a frame's running expression names. It is looked up, and none of the program's code is run for that."""

import ast
import builtins
import functools
import inspect
import linecache
import sys
from collections import OrderedDict, defaultdict
from collections.abc import Iterator
from types import FrameType, FunctionType, MethodType
from typing import Any

import torch

from syncscope.inside.facts.user_frames import span_of

UNKNOWN = object()

_CONTAINERS = (dict, defaultdict, OrderedDict, list, tuple)
_PARTS = ("_modules", "_parameters", "_buffers")
_UNSHARED = 3  # References to a frame's locals: the frame's, ours, and the argument of getrefcount


def locals_of(frame: FrameType) -> dict[str, Any]:
    snapshot, code = frame.f_locals, frame.f_code
    copy = dict(snapshot)
    # Before Python 3.13 the frame keeps this snapshot, and with it tensors that the program has long let go of.
    if type(snapshot) is dict and code.co_flags & inspect.CO_OPTIMIZED and sys.getrefcount(snapshot) <= _UNSHARED:
        for name in (*code.co_varnames, *code.co_cellvars, *code.co_freevars):
            snapshot.pop(name, None)
    return copy


def attributes_of(value: object) -> dict[str, Any]:
    try:
        own: dict[str, Any] = dict(object.__getattribute__(value, "__dict__"))
    except (AttributeError, TypeError):
        return {}
    for part in _PARTS if issubclass(type(value), torch.nn.Module) else ():
        own |= dict(own.pop(part, {}).items())
    return own


class Expression:
    def __init__(self, frame: FrameType) -> None:
        self._locals, self._globals = locals_of(frame), frame.f_globals
        line, end_line, column, end_column = span_of(frame.f_code, frame.f_lasti)
        self._path = _path_to(
            _tree(frame.f_code.co_filename), (line or 0, column or 0), (end_line or 0, end_column or 0)
        )

    @property
    def node(self) -> ast.AST | None:
        return self._path[-1] if self._path else None

    def value(self, node: ast.AST) -> Any:
        match node:
            case ast.Constant(value):
                return value
            case ast.Name(name):
                return self._locals.get(name, self._globals.get(name, vars(builtins).get(name, UNKNOWN)))
            case ast.List(items) | ast.Tuple(items):
                values = [self.value(each) for each in items]
                return UNKNOWN if any(each is UNKNOWN for each in values) else values
            case ast.UnaryOp(ast.USub(), ast.Constant(int() | float() as number)):
                return -number
            case ast.Attribute(owner, name) if (held := self.value(owner)) is not UNKNOWN:
                return _attribute(held, name)
            case ast.Subscript(owner, key) if type(held := self.value(owner)) in _CONTAINERS:
                return _item(held, self.value(key))
        return UNKNOWN

    def names(self) -> Iterator[tuple[str, Any]]:
        """The variables of the running statement, or of its head if it has a body."""
        statement = next((each for each in reversed(self._path) if isinstance(each, ast.stmt)), None)
        for part in ast.iter_child_nodes(statement) if statement else ():
            for node in () if isinstance(part, ast.stmt) else ast.walk(part):
                is_name = isinstance(node, ast.Name | ast.Attribute | ast.Subscript)
                if is_name and (value := self.value(node)) is not UNKNOWN:
                    yield ast.unparse(node), value

    def holder(self, wanted: object) -> str | None:
        members = ((f"self.{name}", value) for name, value in attributes_of(self._locals.get("self")).items())
        for names in (self.names(), self._locals.items(), members, tuple(self._globals.items())):
            if found := next((name for name, value in names if value is wanted), None):
                return found
        return None

    def receiver(self) -> tuple[Any, int | str] | None:
        """The function whose argument the running expression is, or is a term of, and which argument."""
        for inner, outer in zip(self._path[::-1], self._path[-2::-1], strict=False):
            if (
                isinstance(outer, ast.Call)
                and inner is not outer.func
                and (callee := self.value(outer.func)) is not UNKNOWN
            ):
                if isinstance(inner, ast.keyword):
                    return (callee, inner.arg) if inner.arg else None
                return callee, next(at for at, each in enumerate(outer.args) if each is inner)
            if not isinstance(outer, ast.BinOp | ast.UnaryOp | ast.keyword):
                break
        return None


def _attribute(owner: object, name: str) -> Any:
    if not isinstance(owner, type) and name in (own := attributes_of(owner)):
        return own[name]
    found = inspect.getattr_static(owner, name, UNKNOWN)
    if isinstance(found, FunctionType) and not isinstance(owner, type):
        return MethodType(found, owner)
    is_computed = hasattr(type(found), "__set__") or (hasattr(type(found), "__get__") and not callable(found))
    return UNKNOWN if is_computed else found


def _item(container: Any, key: object) -> Any:
    if not isinstance(key, int | str):
        return UNKNOWN
    if isinstance(container, dict):
        return container.get(key, UNKNOWN)
    return container[key] if isinstance(key, int) and -len(container) <= key < len(container) else UNKNOWN


@functools.lru_cache(maxsize=32)
def _tree(file: str) -> ast.Module:
    return ast.parse("".join(linecache.getlines(file)))


def _path_to(node: Any, start: tuple[int, int], end: tuple[int, int]) -> list[ast.AST]:
    """From the outermost node that holds the range to the innermost."""
    child: Any
    for child in ast.iter_child_nodes(node):
        if not hasattr(child, "lineno"):
            if inner := _path_to(child, start, end):
                return inner
        elif (child.lineno, child.col_offset) <= start and end <= (child.end_lineno, child.end_col_offset):
            return [child, *_path_to(child, start, end)]
    return []
