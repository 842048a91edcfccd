"""Request bodies on their way in.

Waitress spools a whole body to disk before the application sees the request, and drops the connection if that
fails. Here a body that must not or cannot be kept is read and thrown away, so that its sender gets to hear why.
Waitress has no public hook for that, so its version has an upper bound.
"""

import errno
import json
import sqlite3
from contextlib import suppress
from typing import Any

from waitress.buffers import OverflowableBuffer
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.server import BaseWSGIServer
from waitress.utilities import Error
from werkzeug.datastructures import Headers
from werkzeug.sansio.request import Request

from syncscope.web.guard import Guard

MOST_UPLOADS = 128  # Under way at once, so that however many stall, connections are left for reading
_STRANGER_BYTES = 4096  # Enough to sign in


def storage_error(error: OSError | sqlite3.Error) -> tuple[int, str]:
    """The status and message for a failure to read or write the data folder."""
    if isinstance(error, OSError):
        full, cause = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), error.strerror
    else:
        full, cause = error.sqlite_errorcode == sqlite3.SQLITE_FULL, str(error)
    if full:
        return 507, "The server's disk is full, so nothing was changed. Delete some traces and try again."
    return 500, f"The server cannot use its data folder: {cause}."


class _Refusal(Error):
    reason = "Refused"

    def __init__(self, code: int, message: str) -> None:
        super().__init__(message)
        self.code = code

    def to_response(self, ident: str | None = None) -> tuple[str, list[tuple[str, str]], Any]:
        body = json.dumps({"error": self.body}).encode()
        return f"{self.code} {self.reason}", [("Content-Type", "application/json")], body


class _Spool(OverflowableBuffer):
    def __init__(self, overflow: int, room: int, too_large: _Refusal) -> None:
        super().__init__(overflow)
        self.refusal: _Refusal | None = None
        self._room = room
        self._too_large = too_large

    def append(self, s: bytes) -> None:
        if self.refusal is not None:
            return
        self._room -= len(s)
        try:
            if self._room < 0:
                self._give_up(self._too_large)
            else:
                super().append(s)
        except OSError as error:
            self._give_up(_Refusal(*storage_error(error)))

    def _give_up(self, refusal: _Refusal) -> None:
        self.refusal = refusal
        with suppress(OSError):
            self.close()


def guarded_channel(server: BaseWSGIServer, guard: Guard, max_upload_mb: int) -> type[HTTPChannel]:
    def uploads_under_way() -> int:
        channels: Any = server.active_channels  # A dict, which the stubs declare wrongly
        requests = (channel.request for channel in channels.values())
        return sum(request is not None and request.body_rcv is not None for request in requests)

    class Parser(HTTPRequestParser):
        spool: _Spool | None = None

        def parse_header(self, header_plus: bytes) -> None:
            super().parse_header(header_plus)
            if self.body_rcv is None:
                return
            if (self.chunked or self.content_length > _STRANGER_BYTES) and uploads_under_way() > MOST_UPLOADS:
                # Answered at once: to read the body to its end would hold one more connection.
                self.error = _Refusal(503, f"The server is receiving {MOST_UPLOADS} uploads. Try again shortly.")
                self.completed, self.expect_continue = True, False
                return
            headers = Headers({name.replace("_", "-"): value for name, value in self.headers.items()})
            if denied := guard.refusal(Request("POST", "http", None, "", "", b"", headers, None)):
                room, refusal = _STRANGER_BYTES, _Refusal(denied.code or 403, denied.description or "")
            else:
                room = max_upload_mb * 10**6
                refusal = _Refusal(413, f"The upload is over this server's limit of {max_upload_mb} MB.")
            self.spool = _Spool(self.adj.inbuf_overflow, room if self.content_length <= room else 0, refusal)
            self.body_rcv.buf = self.spool

        def received(self, data: bytes) -> int:
            consumed = super().received(data)
            if self.completed and self.spool is not None and self.spool.refusal is not None:
                self.error = self.spool.refusal
            return consumed

    class Channel(HTTPChannel):
        parser_class = Parser

    return Channel
