"""Where and how each object was made, and the register of such objects."""

import inspect
import sys
import weakref
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, Generic, TypeVar

from syncscope.inside.facts.expressions import locals_of
from syncscope.inside.facts.user_frames import Stack, UserFrames
from syncscope.inside.facts.values import plain_fields, type_name

_MOST_STACKS = 8
_WRAPPERS_BETWEEN = 3  # Frames of decorators between a class's __init__ and that of its base

Entry = TypeVar("Entry")


@dataclass
class Origin:
    kind: type
    stack: Stack = ()
    through: str = ""
    arguments: dict[str, Any] = field(default_factory=dict)
    uses: dict[str, dict[Stack, None]] = field(default_factory=dict)  # By their field, such as "copies"

    def note(self, use: str, stack: Stack) -> None:
        if len(stacks := self.uses.setdefault(use, {})) < _MOST_STACKS:
            stacks[stack] = None

    def stacks(self, use: str, user_frames: UserFrames) -> list[Any]:
        return [user_frames.stored(each) for each in tuple(self.uses.get(use, ()))]

    def stored(self, user_frames: UserFrames) -> dict[str, Any]:
        return {
            "type": type_name(self.kind),
            "bases": [type_name(each) for each in self.kind.__mro__[1:-1]],
            "stack": user_frames.stored(self.stack),
            "through": self.through,
            "arguments": self.arguments,
            **{use: self.stacks(use, user_frames) for use in ("copies", "saved", "resumed")},
        }


def origin_of(made: object, user_frames: UserFrames, passed: Callable[[], dict[str, Any]] = dict) -> Origin:
    """Call in an `__init__` of `made`. `passed` gives that one's arguments, which count if it is the outermost."""
    frame: FrameType | None = sys._getframe()
    outermost, arguments, others = None, None, 0
    while frame is not None and others <= _WRAPPERS_BETWEEN:
        code = frame.f_code
        is_init = code.co_name == "__init__"
        # Lightning, for one, wraps the __init__ of a DataLoader.
        may_be_own = is_init or (code.co_flags & inspect.CO_VARKEYWORDS and code.co_freevars)
        if may_be_own and code.co_argcount and (own := locals_of(frame)).get(code.co_varnames[0]) is made:
            outermost, arguments, others = frame, own if is_init else arguments, 0
        elif user_frames.paths[code.co_filename] is not None:
            others += 1
        frame = frame.f_back
    where = user_frames.here(outermost and outermost.f_back, past_torch=False)
    given = passed() if arguments is None else _not_defaults(type(made), arguments)
    return Origin(type(made), where.stack, where.through, plain_fields(given))


def passed_to(function: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
    """By name, less `self`."""
    return dict(zip(list(inspect.signature(function).parameters)[1:], args, strict=False)) | kwargs


def _not_defaults(kind: Any, variables: dict[str, Any]) -> dict[str, Any]:
    """A running function cannot tell an argument from an equal default."""
    found: dict[str, Any] = {}
    for name, parameter in list(inspect.signature(kind.__init__).parameters.items())[1:]:
        if parameter.kind is parameter.VAR_KEYWORD:
            found |= variables.get(name, {})
        elif (
            parameter.kind is not parameter.VAR_POSITIONAL
            and variables.get(name, parameter.default) is not parameter.default
        ):
            found[name] = variables[name]
    return found


class Register(Generic[Entry]):
    """An entry for each object, by identity. It keeps no object alive."""

    def __init__(self) -> None:
        self._entries: dict[int, tuple[weakref.ref[Any], Entry]] = {}

    def add(self, value: object, entry: Entry) -> Entry:
        key = id(value)
        self._entries[key] = weakref.ref(value, lambda _: self._entries.pop(key, None)), entry
        return entry

    def get(self, value: object) -> Entry | None:
        found = self._entries.get(id(value))
        return found[1] if found else None

    def alive(self) -> Iterator[tuple[Any, Entry]]:
        for reference, entry in tuple(self._entries.values()):
            if (value := reference()) is not None:
                yield value, entry
