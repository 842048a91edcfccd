"""Walks a JSON document in bounded memory and turns its event list into batches.

The fast path cuts the list where an event seems to end, and decodes the piece as an array. No cut is trusted: a piece
that starts between events decodes only if it also ends between events, because a cut anywhere else leaves a string or
a bracket open. A piece that fails, for that or any other reason, is walked one event at a time instead.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import msgspec

from syncscope.read import limits
from syncscope.read.batch import Batch, batch_of, decode_batch
from syncscope.read.damage import Damage, Repair
from syncscope.read.events import DECODE_ERRORS, Event, decode_event, event_from
from syncscope.read.lenient import Incomplete, Malformed, Parser
from syncscope.read.limits import OtherContent, Unreadable
from syncscope.read.unpack import CUT_OFF, Blocks

T = TypeVar("T")

PIECE_BYTES = 512 * 1024
_LOOKAHEAD = 16 * 1024  # How far past a value the lenient parser may have to look to be sure of its end
_MAX_LOST_IN_A_ROW = 1000

METADATA_KEYS = frozenset(
    {"baseTimeNanoseconds", "computeProperties", "deviceProperties", "distributedInfo", "host_name"}
    | {"record_shapes", "schemaVersion", "syncscope"}
)
_SEPARATORS = re.compile(rb"[ \t\r\n,\x00\x1a]*+")  # A crash can leave NULs, and DOS tools end a file with Ctrl-Z.
_SEAM = re.compile(rb"\}\s*+,\s*+\{")
_EVENT_START = re.compile(rb'\{\s*+"(?:ph|cat|name|pid|tid|ts|dur|args|id|bp)"\s*+:')
_NEXT_EVENT = re.compile(rb"(?<=[,\n])\s{0,64}+(?=%s)" % _EVENT_START.pattern)
_FOLLOWER = re.compile(rb"\s*+(?:[,\]{}]|\Z)")
_TRAILING = re.compile(r"trailing characters \(byte (\d+)\)")
_skip_value = msgspec.json.Decoder(msgspec.Raw).decode


class Scanner:
    """Iterate over `batches()`; `metadata` is complete after the last one."""

    def __init__(self, blocks: Blocks, damage: Damage) -> None:
        self.metadata: dict[str, Any] = {}
        self._blocks = blocks
        self._damage = damage
        self._data = b""
        self._position = 0
        self._passed = 0  # Bytes that came before `_data`
        self._is_exhausted = False
        self._has_events = False

    def batches(self) -> Iterator[Batch]:
        first, _ = self._next_token()
        if not first:
            raise Unreadable(f"{self._damage.cut.lower()} before any content" if self._damage.cut else "it is empty")
        try:
            if first == b"[":
                self._position += 1
                yield from self._events(is_bare=True)
            elif first != b"{":
                raise OtherContent("it is not a trace: a trace is a JSON object or array")
            elif self._starts_with_event():
                yield from self._events(is_bare=True, is_list=False)
            else:
                yield from self._document()
        except Incomplete:
            self._damage.cut = self._damage.cut or CUT_OFF
        except Malformed:
            if not self._has_events:
                raise Unreadable(f"it is not valid JSON near byte {self._offset:,}, and cannot be repaired") from None
            self._damage.repairs[Repair.TRAILING_DATA] += 1
        else:
            if self._next_token()[0]:
                self._damage.repairs[Repair.TRAILING_DATA] += 1

    @property
    def _offset(self) -> int:
        return self._passed + self._position

    def _starts_with_event(self) -> bool:
        """Whether this is one event to a line, with no list around them."""
        self._fill(_LOOKAHEAD)
        if not _EVENT_START.match(self._data, self._position):
            return False
        try:
            first = Parser(self._data[self._position : self._position + _LOOKAHEAD]).value()
        except (Incomplete, Malformed):
            return False
        return isinstance(first, dict) and "ph" in first and "traceEvents" not in first

    def _document(self) -> Iterator[Batch]:
        self._position += 1
        for _ in range(limits.MAX_TOP_LEVEL_KEYS):
            token, _commas = self._next_token()
            if token == b"}":
                self._position += 1
                break
            if not token:
                raise Incomplete
            key = self._leniently(Parser.key)
            token, commas = self._next_token()
            if commas:
                self._damage.repairs[Repair.BAD_VALUE] += 1
            elif key == "traceEvents" and token == b"[":
                self._position += 1
                self._has_events = True
                yield from self._events(is_bare=False)
            elif key in METADATA_KEYS:
                self.metadata[key] = self._value(msgspec.json.decode)
            else:
                self._value(len)
        if not self._has_events:
            raise OtherContent('it is JSON but not a trace: it has no "traceEvents" list')

    def _events(self, is_bare: bool, is_list: bool = True) -> Iterator[Batch]:
        events: list[Event] = []
        careful_until = 0
        is_first = True
        lost_in_a_row = 0
        while True:
            token, commas = self._next_token()
            is_end = token in (b"", b"]")
            if is_list and token and commas != (not is_first and not is_end):
                self._damage.repairs[Repair.PUNCTUATION] += 1
            if is_end:
                break
            if is_bare and is_first:
                self._check_first_event()
            is_first = False

            if self._offset >= careful_until:
                if events:
                    yield batch_of(events)
                    events = []
                end = self._seam()
                if batch := decode_batch(b"".join((b"[", memoryview(self._data)[self._position : end], b"]"))):
                    self._position = end
                    yield batch
                    continue
                careful_until = self._passed + end

            try:
                events.append(self._event())
                lost_in_a_row = 0
            except Incomplete:
                token, is_bare = b"", False
                break
            except Malformed:
                lost_in_a_row += 1
                if lost_in_a_row > _MAX_LOST_IN_A_ROW:
                    raise Unreadable(f"its event list is beyond repair near byte {self._offset:,}") from None
                self._damage.lost_events += 1
                self._skip_to_next_event()
                is_first = True
                is_bare = False

        yield batch_of(events)
        if token:
            self._position += 1
        elif not is_bare or self._damage.cut:
            self._damage.events_cut = True
            raise Incomplete
        elif is_list:
            self._damage.repairs[Repair.UNCLOSED_ARRAY] += 1

    def _check_first_event(self) -> None:
        """Refuse another kind of array at once, however long it is."""
        self._fill(_LOOKAHEAD)
        try:
            first = Parser(self._data[self._position : self._position + _LOOKAHEAD], 0).value(in_object=False)
        except (Incomplete, Malformed):
            first = {} if self._data.startswith(b"{", self._position) else None
        if not isinstance(first, dict) or (first and "ph" not in first):
            raise OtherContent("it is not a trace: the array holds no trace events")

    def _seam(self) -> int:
        """Where the next piece should end."""
        self._fill(PIECE_BYTES)
        end = min(len(self._data), self._position + 2 * PIECE_BYTES)
        for reach in (2048, 2 * PIECE_BYTES):
            seams = [seam.start() for seam in _SEAM.finditer(self._data, max(self._position, end - reach), end)]
            if seams:
                return seams[-1] + 1
        return end

    def _event(self) -> Event:
        if not self._data.startswith(b"{", self._position):
            raise Malformed
        event = self._value(decode_event)
        return event if isinstance(event, Event) else event_from(event)

    def _skip_to_next_event(self) -> None:
        self._position += 1
        while not (found := _NEXT_EVENT.search(self._data, self._position)):
            if self._is_exhausted:
                self._position = len(self._data)
                return
            self._position = max(self._position, len(self._data) - 256)
            self._fill(PIECE_BYTES)
        self._position = found.end()

    def _value(self, decode: Callable[[memoryview], object]) -> Any:
        """The next value: from `decode` if it is a valid object or array, else from the lenient parser."""
        if self._data.startswith((b"{", b"["), self._position) and (end := self._end_of_valid_value()):
            try:
                value = decode(memoryview(self._data)[self._position : end])
            except DECODE_ERRORS:
                pass
            else:
                self._position = end
                return value
        return self._leniently(Parser.value)

    def _end_of_valid_value(self) -> int | None:
        """msgspec skips a value a hundred times faster than the lenient parser, and its error tells where it ended."""
        while True:
            try:
                _skip_value(memoryview(self._data)[self._position :])
            except DECODE_ERRORS as error:
                message = str(error)
            else:
                return len(self._data)
            if trailing := _TRAILING.search(message):
                end = self._position + int(trailing[1]) - 1
                return end if _FOLLOWER.match(self._data, end) else None
            if "truncated" not in message or self._is_exhausted:
                return None
            self._grow()

    def _leniently(self, parse: Callable[[Parser], T]) -> T:
        while True:
            parser = Parser(self._data, self._position)
            try:
                value = parse(parser)
            except Incomplete:
                if self._is_exhausted:
                    raise
            else:
                if self._is_exhausted or len(self._data) - parser.position >= _LOOKAHEAD:
                    self._position = parser.position
                    self._damage.repairs.update(parser.repairs)
                    return value
            self._grow()

    def _next_token(self) -> tuple[bytes, int]:
        """The first byte after any separators, or nothing at the end, and how many commas came before it."""
        commas = 0
        while True:
            if separators := _SEPARATORS.match(self._data, self._position):
                commas += self._data.count(b",", self._position, separators.end())
                self._position = separators.end()
            if self._position < len(self._data) or self._is_exhausted:
                return self._data[self._position : self._position + 1], commas
            self._fill(1)

    def _grow(self) -> None:
        held = len(self._data) - self._position
        if held > limits.MAX_VALUE_BYTES:
            raise Unreadable(
                f"the string or value at byte {self._offset:,} is longer than the limit of "
                f"{limits.MAX_VALUE_BYTES // limits.MIB} MiB"
            )
        self._fill(min(2 * held, limits.MAX_VALUE_BYTES) + 1)

    def _fill(self, wanted: int) -> None:
        """Hold at least `wanted` unread bytes, or all that are left."""
        held = len(self._data) - self._position
        if held >= wanted or self._is_exhausted:
            return
        parts = [self._data[self._position :]]
        while held < wanted and (block := next(self._blocks, None)) is not None:
            parts.append(block)
            held += len(block)
        self._is_exhausted = held < wanted
        self._passed += self._position
        self._data, self._position = b"".join(parts), 0
