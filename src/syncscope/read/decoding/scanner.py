"""Walks a JSON document in bounded memory and turns its event list into batches.

Whatever the fast path in `pieces` cannot decode is walked here one event at a time, and repaired where it must be.
"""

import re
from collections.abc import Generator, Iterator
from typing import Any

import msgspec

from syncscope.read import limits
from syncscope.read.damage import Damage, Repair
from syncscope.read.decoding.batch import Batch, batch_of
from syncscope.read.decoding.broken_json import Incomplete, Malformed
from syncscope.read.decoding.buffer import Buffer
from syncscope.read.decoding.events import Event, decode_event, event_from
from syncscope.read.decoding.pieces import Pieces
from syncscope.read.files.unpack import CUT_OFF, Blocks
from syncscope.read.limits import OtherContent, Unreadable

_METADATA_KEYS = frozenset(
    {"baseTimeNanoseconds", "computeProperties", "deviceProperties", "distributedInfo", "host_name"}
    | {"record_shapes", "syncscope"}
)
_MAX_PREAMBLE_BYTES = 16 * 1024
_JSON_START = re.compile(rb'\{\s*+"|\[\s*+\{')
_BEFORE_TRACE = re.compile(rb'\n[ \t]*+(?=\{\s*+"(?:schemaVersion|traceEvents|displayTimeUnit|syncscope)")')
_EVENT_START = re.compile(rb'\{\s{0,64}+"(?:ph|cat|name|pid|tid|ts|dur|args|id|bp)"\s{0,8}+:')
_MAX_HEAD_BYTES = 256 * 1024  # Before the first event of a trace that follows another
_TRACE_SIGN = re.compile(rb'"traceEvents"|"ph"\s{0,8}+:')
_NEXT_TRACE_OR_EVENT = re.compile(rb"%s|%s" % (_BEFORE_TRACE.pattern, _TRACE_SIGN.pattern))
_BEFORE_EVENT = re.compile(rb"[,\n]\s{0,64}+(?=%s)" % _EVENT_START.pattern)


class Scanner:
    """Iterate over `batches()`; `metadata` is complete after the last one. While `has_more`, another trace follows."""

    def __init__(self, blocks: Blocks, damage: Damage) -> None:
        self.metadata: dict[str, Any] = {}
        self.has_more = False
        self._damage = damage
        self._buffer = Buffer(blocks, damage)
        self._pieces = Pieces(self._buffer)
        self._has_event_list = False

    def batches(self) -> Generator[Batch, None, None]:
        buffer, damage = self._buffer, self._damage
        self.metadata, self.has_more, self._has_event_list = {}, False, False
        self._pieces = Pieces(buffer)
        self._skip_preamble()
        first, _ = buffer.next_token()
        if not first:
            raise Unreadable(f"{damage.cut.lower()} before any content" if damage.cut else "it is empty")
        try:
            if first == b"[":
                buffer.position += 1
                self._check_first_item()
                yield from self._events(may_stay_open=True)
            elif first != b"{":
                raise OtherContent("it is not a trace: a trace is a JSON object or array")
            elif self._starts_with_event():
                yield from self._events(may_stay_open=True, is_list=False)
            else:
                yield from self._document()
            self._look_past_the_end()
        except Incomplete:
            damage.cut = damage.cut or CUT_OFF
        except Malformed:
            if not self._has_event_list:
                raise Unreadable(f"it is not valid JSON near byte {buffer.offset:,}, and cannot be repaired") from None
            self._look_past_the_end()
        finally:
            self._pieces.close()

    def _look_past_the_end(self) -> None:
        """Log lines can follow a trace, but events must never pass for those."""
        buffer = self._buffer
        if not buffer.next_token()[0]:
            return
        end = buffer.offset
        buffer.fill(_MAX_HEAD_BYTES)
        is_next = _JSON_START.match(buffer.data, buffer.position) and not _EVENT_START.match(
            buffer.data, buffer.position
        )
        if is_next and _TRACE_SIGN.search(buffer.data, buffer.position, buffer.position + _MAX_HEAD_BYTES):
            self.has_more = True
            return
        self._damage.repairs[Repair.STRAY_TEXT] += 1
        buffer.skip_past(_NEXT_TRACE_OR_EVENT)
        if token := buffer.next_token()[0]:
            if token != b"{":
                raise Unreadable(f"events follow the end of its trace, near byte {end:,}; cut the file in two there")
            self.has_more = True

    def _skip_preamble(self) -> None:
        """A trace that went through standard output can have log lines above it."""
        buffer = self._buffer
        buffer.next_token()
        buffer.fill(_MAX_PREAMBLE_BYTES)
        if not _JSON_START.match(buffer.data, buffer.position) and (
            found := _BEFORE_TRACE.search(buffer.data, buffer.position, buffer.position + _MAX_PREAMBLE_BYTES)
        ):
            buffer.position = found.end()
            self._damage.repairs[Repair.STRAY_TEXT] += 1

    def _check_first_item(self) -> None:
        """Refuse another kind of array at once, however long it is."""
        token, _ = self._buffer.next_token()
        item = self._buffer.glimpse()
        if token not in b"{]" or (isinstance(item, dict) and item and "ph" not in item):
            raise OtherContent("it is JSON but not a trace: its array holds no trace events")

    def _starts_with_event(self) -> bool:
        """Whether the file has one event to a line, with no list around them."""
        self._buffer.fill(256)
        if not _EVENT_START.match(self._buffer.data, self._buffer.position):
            return False
        first = self._buffer.glimpse()
        return isinstance(first, dict) and "ph" in first and "traceEvents" not in first

    def _document(self) -> Iterator[Batch]:
        buffer = self._buffer
        buffer.position += 1
        for _ in range(limits.MAX_TOP_LEVEL_KEYS):
            token, _commas = buffer.next_token()
            if token == b"}":
                buffer.position += 1
                break
            if not token:
                raise Incomplete
            key = buffer.key()
            token, commas = buffer.next_token()
            if commas:
                self._damage.repairs[Repair.BAD_VALUE] += 1
            elif key == "traceEvents" and token == b"[":
                buffer.position += 1
                self._has_event_list = True
                yield from self._events(may_stay_open=False)
            elif key in _METADATA_KEYS:
                self.metadata[key] = buffer.value(msgspec.json.decode)
            else:
                buffer.value(len)
        if not self._has_event_list:
            raise OtherContent('it is JSON but not a trace: it has no "traceEvents" list')

    def _events(self, may_stay_open: bool, is_list: bool = True) -> Iterator[Batch]:
        buffer, damage = self._buffer, self._damage
        events: list[Event] = []
        careful_until = read = 0
        needs_comma = False
        while True:
            token, commas = buffer.next_token()
            is_end = token in b"]"
            if is_list and token and commas != (needs_comma and not is_end):
                damage.repairs[Repair.PUNCTUATION] += 1
            if is_end:
                break
            if buffer.offset >= careful_until:
                if events:
                    yield batch_of(events)
                    events = []
                careful_until = yield from self._pieces.clean_run()
            try:
                events.append(self._event())
                read, needs_comma = read + 1, True
            except Incomplete:
                token, may_stay_open = b"", False
                break
            except Malformed:
                self._skip_event(read)
                needs_comma = False

        yield batch_of(events)
        if token:
            buffer.position += 1
        elif damage.cut or not may_stay_open:
            damage.events_cut = True
            raise Incomplete
        elif is_list:
            damage.repairs[Repair.UNCLOSED_ARRAY] += 1

    def _event(self) -> Event:
        if not self._buffer.data.startswith(b"{", self._buffer.position):
            raise Malformed
        event = self._buffer.value(decode_event)
        return event if isinstance(event, Event) else event_from(event)

    def _skip_event(self, read_carefully: int) -> None:
        self._damage.lost_events += 1
        if self._damage.lost_events > limits.MAX_LOST_EVENTS + read_carefully:
            raise Unreadable(f"its event list is beyond repair near byte {self._buffer.offset:,}")
        self._buffer.skip_past(_BEFORE_EVENT)
