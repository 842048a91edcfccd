"""Python frames as the file holds them: numbered, with portable paths and their source."""

import linecache
import tokenize
from collections.abc import Iterable
from contextlib import suppress
from itertools import zip_longest
from typing import Any

from syncscope.inside.recorder.paths import PortablePaths
from syncscope.support.masking import mask_source, without_literals

Frame = tuple[str, int, str]  # File, line, function

_LONGEST_TEXT = 200
_LONGEST_STATEMENT = 4000
_BETWEEN_STATEMENTS = (tokenize.NL, tokenize.COMMENT, tokenize.INDENT, tokenize.DEDENT)


class Sources:
    """Reads each file once, so that an edit during a long run does not shift the lines already seen."""

    def __init__(self, with_text: bool) -> None:
        self.paths = PortablePaths()
        self._with_text = with_text
        self._lines: dict[str, list[str]] = {}
        self._statements: dict[str, dict[int, range]] = {}

    def stored(self, frame: Frame, is_caller: bool = False) -> dict[str, Any]:
        file, line, function = frame
        stored = {"file": self.paths[file], "line": max(line, 0), "function": function, "text": None}
        if not self._with_text:
            return stored
        if file not in self._lines:
            self._lines[file] = linecache.getlines(file)
            self._statements[file] = _statements(self._lines[file]) if self.paths.is_users(file) else {}
        lines = self._lines[file]
        hide = without_literals if is_caller else mask_source
        text = lines[line - 1] if 0 < line <= len(lines) else ""
        if span := self._statements[file].get(line):
            statement = "".join(lines[span.start - 1 : span.stop - 1]).removesuffix("\n")
            if len(statement) <= _LONGEST_STATEMENT:
                masked = hide(statement)  # As a whole: a secret's name may be on the line above.
                text = masked.split("\n")[line - span.start] if masked.count("\n") == len(span) - 1 else ""
                stored |= {} if is_caller else {"statement": masked, "statement_line": span.start}
        return stored | {"text": hide(text).strip()[:_LONGEST_TEXT] or None}


class FrameTable:
    def __init__(self, sources: Sources) -> None:
        self._sources = sources
        self._numbers: dict[Frame, int] = {}
        self._places: set[Frame] = set()

    def numbers(self, stack: Iterable[Frame]) -> list[int]:
        """Without the frames that only start or record the program."""
        paths = self._sources.paths
        shown = [frame for frame in stack if paths[frame[0]]]
        # A line of the user's that only calls more of their code is no finding's place, and is shown only as a step.
        for frame, callee in zip_longest(shown, shown[1:]):
            if not (callee and paths.is_users(frame[0]) and paths.is_in_project(callee[0])):
                self._places.add(frame)
        return [self._numbers.setdefault(frame, len(self._numbers)) for frame in shown]

    def stored(self) -> list[dict[str, Any]]:
        return [self._sources.stored(frame, frame not in self._places) for frame in self._numbers]


def _statements(lines: list[str]) -> dict[int, range]:
    """For each line, the lines of its statement, or of its header where the statement is compound."""
    spans: dict[int, range] = {}
    first = None
    with suppress(SyntaxError, tokenize.TokenError):
        for token in tokenize.generate_tokens(iter(lines).__next__):
            if token.type == tokenize.NEWLINE and first:
                span, first = range(first, token.start[0] + 1), None
                spans |= dict.fromkeys(span, span)
            elif token.type not in _BETWEEN_STATEMENTS:
                first = first or token.start[0]
    return spans
