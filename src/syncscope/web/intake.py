"""Request bodies on their way in: how many at once, from whom, and how large.

A body that must not or cannot be kept is read and thrown away. A browser shows no answer until it has sent everything.
"""

import errno
import io
import sqlite3
import threading
from collections.abc import Iterable
from contextlib import suppress
from typing import IO
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from werkzeug.exceptions import ClientDisconnected, RequestEntityTooLarge, ServiceUnavailable
from werkzeug.wrappers import Request, Response

from syncscope.web.app import error_response
from syncscope.web.guard import Guard

_MOST_UPLOADS = 128  # Under way at once, so that however many stall, connections are left for reading
_STRANGER_BYTES = 4096  # Enough to sign in
_BLOCK_BYTES = 1 << 18


def storage_error(error: OSError | sqlite3.Error) -> tuple[int, str]:
    """The status and message for a failure to read or write the data folder."""
    if isinstance(error, OSError):
        full, cause = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG), error.strerror
    else:
        full, cause = error.sqlite_errorcode == sqlite3.SQLITE_FULL, str(error)
    if full:
        return 507, "The server's disk is full, so nothing was changed. Delete some traces and try again."
    return 500, f"The server cannot use its data folder: {cause}."


class Intake:
    """WSGI middleware, for a server that hands a body over while it arrives."""

    def __init__(self, app: WSGIApplication, guard: Guard, max_upload_mb: int) -> None:
        self._app, self._guard, self._most_bytes = app, guard, max_upload_mb * 10**6
        self._too_large = f"The upload is over this server's limit of {max_upload_mb} MB."
        self._places = threading.Semaphore(_MOST_UPLOADS)

    def __call__(self, environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        request = Request(environ)
        if "Transfer-Encoding" not in request.headers and (request.content_length or 0) <= _STRANGER_BYTES:
            # Read first: to close a connection with bytes unread would reset it, and lose the answer.
            with suppress(ClientDisconnected):
                environ["wsgi.input"] = io.BytesIO(request.get_data())
            return self._app(environ, start_response)
        if not self._places.acquire(blocking=False):
            # Answered at once: to read the body to its end would hold one more connection.
            busy = ServiceUnavailable(f"The server is receiving {_MOST_UPLOADS} uploads. Try again shortly.")
            return error_response(busy)(environ, start_response)
        try:
            return self._receive(request)(environ, start_response)
        finally:
            self._places.release()

    def _receive(self, request: Request) -> Response:
        body = _Body(request.input_stream, self._most_bytes)
        refusal = self._guard.refusal(request)
        if refusal and request.content_length is None:
            return error_response(refusal)  # The server would hold a stranger's chunk in memory, however large.
        if refusal:
            body.discard()
            return error_response(refusal)
        if (request.content_length or 0) <= self._most_bytes:
            response = Response.from_app(self._app, request.environ | {"wsgi.input": body})
            body.discard()
            if not body.is_too_large:
                return response
        body.discard()
        return error_response(RequestEntityTooLarge(self._too_large))


class _Body:
    """Counts what is read, since a body that comes in chunks does not state its size."""

    def __init__(self, stream: IO[bytes], room: int) -> None:
        self._stream, self._room = stream, room

    @property
    def is_too_large(self) -> bool:
        return self._room < 0

    def read(self, size: int = -1) -> bytes:
        block = self._take(size if size >= 0 else _BLOCK_BYTES)
        if self.is_too_large:
            raise RequestEntityTooLarge
        return block

    def discard(self) -> None:
        with suppress(ClientDisconnected):
            while self._take(_BLOCK_BYTES):
                pass

    def _take(self, size: int) -> bytes:
        try:
            block = self._stream.read(size)
        except (OSError, ValueError):  # Silence, a lost connection, or a damaged chunk
            raise ClientDisconnected from None
        self._room -= len(block)
        return block
