"""The fast path: cuts the event list where an event seems to end, and decodes each piece as an array.

No cut is trusted. A piece that starts between events decodes only if it also ends between events, because a cut
anywhere else leaves a string or a bracket open. So a piece counts only once all before it have decoded.
"""

import re
from collections import deque
from collections.abc import Generator
from typing import TYPE_CHECKING, NamedTuple

from syncscope.read.decoding.batch import Batch, PieceDecoder
from syncscope.read.decoding.buffer import Buffer

if TYPE_CHECKING:
    from syncscope.read.decoding.second_core import SecondCore

PIECE_BYTES = 768 * 1024
SECOND_CORE_AFTER = 4  # Clean pieces. A small trace is read before a process could help.
_MAX_WAITING = 8
_SEAM = re.compile(rb"\}\s*+,\s*+(?=\{)")


class _Piece(NamedTuple):
    source: memoryview  # With the comma that follows
    is_remote: bool
    batch: Batch | None = None


class Pieces:
    def __init__(self, buffer: Buffer) -> None:
        self._buffer = buffer
        self._decoder = PieceDecoder()
        self._clean = 0
        self._second_core: SecondCore | None = None

    def clean_run(self) -> Generator[Batch, None, int]:
        """Batches up to the first piece that does not decode, which stays unread. Returns where that piece ends."""
        waiting: deque[_Piece] = deque()
        can_cut, is_first = True, True
        while True:
            helper = self._second_core
            if can_cut:
                # In a file that is damaged throughout, the first piece fails and reading ahead would be wasted.
                waiting.append(self._cut(None if is_first else helper))
                can_cut, is_first = waiting[-1].is_remote or waiting[-1].batch is not None, False
            while waiting:
                piece = waiting[0]
                batch = piece.batch
                if piece.is_remote and helper:
                    if can_cut and len(waiting) < _MAX_WAITING and not helper.has_answer:
                        break
                    batch = helper.answer()
                if batch is None:
                    self._buffer.put_back([piece.source for piece in waiting])
                    if helper:
                        helper.discard_answers()
                    return self._buffer.offset + len(piece.source)
                waiting.popleft()
                yield batch
                self._count_clean_piece()

    def close(self) -> None:
        if self._second_core:
            self._second_core.close()

    def _cut(self, helper: "SecondCore | None") -> _Piece:
        buffer = self._buffer
        buffer.fill(PIECE_BYTES)
        data, start = buffer.data, buffer.position
        limit = min(len(data), start + 2 * PIECE_BYTES)
        for reach in (2048, 2 * PIECE_BYTES):
            if seams := list(_SEAM.finditer(data, max(start, limit - reach), limit)):
                break
        buffer.position = seams[-1].end() if seams else limit
        source = memoryview(data)[start : buffer.position]
        if not seams:
            return _Piece(source, is_remote=False)
        events = source[: seams[-1].start() + 1 - start]
        if helper and helper.has_room:
            helper.request(events)
            return _Piece(source, is_remote=True)
        return _Piece(source, is_remote=False, batch=self._decoder.decode(events))

    def _count_clean_piece(self) -> None:
        self._clean += 1
        if self._clean == SECOND_CORE_AFTER:
            from syncscope.read.decoding import second_core

            self._second_core = second_core.start(2 * PIECE_BYTES)
