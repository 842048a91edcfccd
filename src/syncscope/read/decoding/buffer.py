"""A window on a stream of bytes, and the JSON values at its position."""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import msgspec

from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.decoding.broken_json import Incomplete, Malformed, Parser
from syncscope.read.decoding.events import DECODE_ERRORS
from syncscope.read.files.unpack import Blocks
from syncscope.read.limits import Unreadable

T = TypeVar("T")

_LOOKAHEAD = 16 * 1024  # How far past a value the lenient parser may have to look to be sure of its end
_SEPARATORS = re.compile(rb"[ \t\r\n,\x00\x1a]*+")  # A crash can leave NULs, and DOS tools end a file with Ctrl-Z.
_FOLLOWER = re.compile(rb"\s*+(?:[,\]{}]|\Z)")
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_skip_value = msgspec.json.Decoder(msgspec.Raw).decode


class Buffer:
    def __init__(self, blocks: Blocks, damage: Damage) -> None:
        self.data = b""
        self.position = 0
        self.is_exhausted = False
        self._blocks = blocks
        self._damage = damage
        self._passed = 0  # Bytes that came before `data`

    @property
    def offset(self) -> int:
        return self._passed + self.position

    def fill(self, wanted: int) -> None:
        """Hold at least `wanted` unread bytes, or all that are left."""
        held = len(self.data) - self.position
        if held >= wanted or self.is_exhausted:
            return
        parts = [self.data[self.position :]]
        while held < wanted and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            held += len(block)
        self.is_exhausted = held < wanted
        self._passed += self.position
        self.data, self.position = b"".join(parts), 0

    def put_back(self, parts: list[memoryview]) -> None:
        """Undo the reading of these parts, which were the last to be read."""
        self._passed = self.offset - sum(map(len, parts))
        self.data, self.position = b"".join([*parts, memoryview(self.data)[self.position :]]), 0

    def next_token(self) -> tuple[bytes, int]:
        """Move past separators. Gives the byte after them, or nothing at the end, and the number of commas."""
        commas = 0
        while True:
            if separators := _SEPARATORS.match(self.data, self.position):
                commas += self.data.count(b",", self.position, separators.end())
                self.position = separators.end()
            if self.position < len(self.data) or self.is_exhausted:
                return self.data[self.position : self.position + 1], commas
            self.fill(1)

    def skip_past(self, pattern: re.Pattern[bytes]) -> None:
        """Move past the next match of a short pattern, or to the end."""
        while not (found := pattern.search(self.data, self.position)):
            if self.is_exhausted:
                self.position = len(self.data)
                return
            self.position = max(self.position, len(self.data) - 256)
            self.fill(_LOOKAHEAD)
        self.position = found.end()

    def glimpse(self) -> object:
        """The next value without moving, or None if it is long or broken."""
        self.fill(_LOOKAHEAD)
        try:
            return Parser(self.data[self.position : self.position + _LOOKAHEAD]).value(in_object=False)
        except (Incomplete, Malformed):
            return None

    def key(self) -> str:
        return self._leniently(Parser.key)

    def value(self, decode: Callable[[memoryview], object]) -> Any:
        """The next value: from `decode` if it is a valid object or array, else from the lenient parser."""
        if self.data.startswith((b"{", b"["), self.position) and (end := self._end_of_valid_value()):
            try:
                value = decode(memoryview(self.data)[self.position : end])
            except DECODE_ERRORS:
                pass
            else:
                self.position = end
                return value
        return self._leniently(Parser.value)

    def _end_of_valid_value(self) -> int | None:
        """msgspec skips a value far faster than the lenient parser, and its complaint tells where the value ended."""
        while True:
            try:
                _skip_value(memoryview(self.data)[self.position :])
            except DECODE_ERRORS as error:
                message = str(error)
            else:
                return len(self.data)
            if trailing := _TRAILING.search(message):
                end = self.position + int(trailing[1]) - 1
                return end if _FOLLOWER.match(self.data, end) else None
            if "truncated" not in message or self.is_exhausted:
                return None
            self._grow()

    def _leniently(self, parse: Callable[[Parser], T]) -> T:
        while True:
            parser = Parser(self.data, self.position)
            try:
                value = parse(parser)
            except Incomplete:
                if self.is_exhausted:
                    raise
                self._grow()
                continue
            if self.is_exhausted or len(self.data) - parser.position >= _LOOKAHEAD:
                self.position = parser.position
                self._damage.repairs.update(parser.repairs)
                return value
            self.fill(parser.position - self.position + _LOOKAHEAD)

    def _grow(self) -> None:
        held = len(self.data) - self.position
        if held > limits.MAX_VALUE_BYTES:
            raise Unreadable(
                f"the string or value at byte {self.offset:,} is longer than the limit of "
                f"{limits.MAX_VALUE_BYTES // limits.MIB} MiB"
            )
        self.fill(min(4 * held, limits.MAX_VALUE_BYTES) + 1)
