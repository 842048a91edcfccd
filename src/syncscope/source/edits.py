"""An edit is a range of a file and the text that takes its place. This is the one place that puts edits together."""

import io
import re
import tokenize
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from msgspec import Struct, field


class DeclinedError(Exception):
    """The edit cannot be written. The message says why, to the user."""


class OverlapError(DeclinedError):
    """Two edits change the same text."""


class Kept(Struct, frozen=True):
    """A range of the old text inside an edit's new text. Other edits within that range are still made."""

    start: int
    end: int
    indent: tuple[str, str] = ("", "")  # Each of its lines loses the first, and gains the second.


class Edit(Struct, frozen=True):
    """Offsets count characters. An edit of a file that does not exist has the range 0 to 0, and creates it."""

    path: Path
    start: int
    end: int
    parts: tuple[str | Kept, ...]

    @property
    def wraps(self) -> bool:
        """Whether it only puts text around its range."""
        return any(isinstance(each, Kept) and (each.start, each.end) == (self.start, self.end) for each in self.parts)

    @property
    def indents(self) -> bool:
        return any(isinstance(each, Kept) and any(each.indent) for each in self.parts)


class _Nest(Struct):
    edit: Edit
    inner: dict[Kept, list["_Nest"]] = field(default_factory=dict)


def applied(text: str, edits: Iterable[Edit]) -> str:
    """Equal edits are made once, and text that is added at one place keeps the edits' order. Raises OverlapError."""
    unique = list(dict.fromkeys(edits))

    def outermost_first(edit: Edit) -> tuple[int, bool, int, bool, bool, int]:
        # What goes before a statement nests inwards, and what goes after it outwards.
        is_after = edit.wraps and isinstance(edit.parts[0], Kept)
        order = unique.index(edit) * (-1 if is_after else 1)
        return edit.start, edit.end > edit.start, -edit.end, not edit.wraps, edit.indents, order

    top: list[_Nest] = []
    for edit in sorted(unique, key=outermost_first):
        _place(text, top, edit)
    return _written(text, 0, len(text), top)


def _place(text: str, siblings: list[_Nest], edit: Edit) -> None:
    if not siblings or siblings[-1].edit.end <= edit.start:
        siblings.append(_Nest(edit))
        return None
    outer = siblings[-1]
    for part in outer.edit.parts:
        if isinstance(part, Kept) and part.start <= edit.start and edit.end <= part.end:
            return _place(text, outer.inner.setdefault(part, []), edit)
    raise OverlapError(f"another edit changes line {text.count(chr(10), 0, edit.start) + 1} of {edit.path.name}")


def _written(text: str, start: int, end: int, nests: list[_Nest]) -> str:
    pieces = []
    for nest in nests:
        pieces.append(text[start : nest.edit.start])
        for part in nest.edit.parts:
            if isinstance(part, Kept):
                part = _indented(_written(text, part.start, part.end, nest.inner.get(part, [])), *part.indent)
            pieces.append(part)
        start = nest.edit.end
    return "".join([*pieces, text[start:end]])


def _indented(code: str, old: str, new: str) -> str:
    if old == new:
        return code
    lines = lines_of(code)
    in_strings = _lines_in_strings(lines)
    return "".join(
        new + line.removeprefix(old) if line.strip() and number not in in_strings else line
        for number, line in enumerate(lines, 1)
    )


def _lines_in_strings(lines: list[str]) -> set[int]:
    """Those that begin inside a string, whose value their indentation is part of."""
    found: set[int] = set()
    with suppress(tokenize.TokenError, SyntaxError):
        for token in tokenize.generate_tokens(io.StringIO("".join(line.lstrip(" \t") for line in lines)).readline):
            found.update(range(token.start[0] + 1, token.end[0] + 1))
    return found


def lines_of(text: str) -> list[str]:
    """With their ends, as git has them: `splitlines` also splits at a form feed."""
    return re.findall(r"[^\n]*\n|[^\n]+", text)


def length_in_common(old: Sequence[str], new: Sequence[str]) -> int:
    """Of their beginnings."""
    different = (at for at, pair in enumerate(zip(old, new, strict=False)) if pair[0] != pair[1])
    return next(different, min(len(old), len(new)))
