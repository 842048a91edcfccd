"""Where the user's code is, when something happens."""

import sys
from itertools import islice
from types import CodeType, FrameType
from typing import Any, NamedTuple

from syncscope.inside.recorder.paths import PortablePaths

Stack = tuple[tuple[CodeType, int], ...]  # With the offset of the running instruction, outermost first

_OWN, _USERS, _STANDARD = "<own>", "<user>", "<standard>"
_PROGRESS_BARS = ("tqdm", "rich")


class Where(NamedTuple):
    stack: Stack
    through: str
    frame: FrameType | None  # The stack's last. Never keep it: it holds the program's variables.


def span_of(code: CodeType, offset: int) -> tuple[int | None, int | None, int | None, int | None]:
    """The first and last line, and their columns."""
    return next(islice(code.co_positions(), offset // 2, None))


class UserFrames:
    def __init__(self) -> None:
        self.paths = PortablePaths()
        self.files: dict[str, str] = {}  # Each stored name, and the real one
        self._owners: dict[str, str] = {}

    def here(self, frame: FrameType | None = None, *, past_torch: bool = True) -> Where:
        """`past_torch` is for what always goes through torch's own Python code, such as an optimizer's step."""
        frame = frame or sys._getframe()
        stack: list[tuple[CodeType, int]] = []
        last, through = None, ""
        while frame is not None:
            owner = self._owner(frame.f_code.co_filename)
            if owner == _USERS:
                last = last or frame
                stack.append((frame.f_code, frame.f_lasti))
            elif last is None and owner not in (_OWN, _STANDARD, *_PROGRESS_BARS):
                through = owner if owner != "torch" else through or ("" if past_torch else owner)
            frame = frame.f_back
        return Where(tuple(reversed(stack)), through, last)

    def is_users(self, file: str) -> bool:
        return self._owner(file) == _USERS

    def name(self, file: str) -> str:
        name = self.paths[file] or ""
        self.files[name] = file
        return name

    def stored(self, stack: Stack) -> list[dict[str, Any]]:
        return [self._place(code, offset) for code, offset in stack]

    def first_line(self, code: CodeType) -> dict[str, Any]:
        return {"file": self.name(code.co_filename), "function": code.co_name, "line": code.co_firstlineno}

    def _place(self, code: CodeType, offset: int) -> dict[str, Any]:
        line, end_line, column, end_column = span_of(code, offset)
        span = {"line": line or 0, "end_line": end_line, "column": column, "end_column": end_column}
        return self.first_line(code) | span

    def _owner(self, file: str) -> str:
        if (owner := self._owners.get(file)) is None:
            name = self.paths[file]
            if name is None:
                owner = _OWN
            elif name.startswith("site-packages/"):
                owner = name.split("/")[1].removesuffix(".py")
            else:
                owner = _USERS if self.paths.is_users(file) and not name.startswith("<") else _STANDARD
            self._owners[file] = owner
        return owner
