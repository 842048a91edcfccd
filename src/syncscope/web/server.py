"""`syncscope serve`, put together."""

import logging
import socket
import sys
import tempfile
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from waitress.server import BaseWSGIServer, create_server

from syncscope.errors import SyncscopeError
from syncscope.web.guard import Guard, is_loopback
from syncscope.web.intake import guarded_channel
from syncscope.web.process import Limits
from syncscope.web.product_cache import ProductCache
from syncscope.web.store import Store
from syncscope.web.tasks import REPORT
from syncscope.web.uploads import create_upload_app

_SHORTEST_TOKEN = 16
_MOST_CONNECTIONS = 500  # With the uploads' files, within the usual limit of 1,024 open files
_SILENT_SECONDS = 30  # Then a connection is closed.


@dataclass(frozen=True)
class Settings:
    data_dir: Path
    host: str
    port: int
    token: str | None
    allowed_hosts: Sequence[str]
    max_upload_mb: int
    limits: Limits


def serve(settings: Settings, announce: Callable[[str], None]) -> None:
    """Run until interrupted. `announce` gets the address once it answers."""
    _check_token(settings)
    store = Store(settings.data_dir)
    listener = _listen(settings.host, settings.port)
    tempfile.tempdir = str(store.incoming)  # Waitress spools there; the system's folder may be held in memory.
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)  # A short queue is normal.

    products = ProductCache(store.cache, settings.limits, store.record)
    for upload in reversed(store.index.uploads()):
        if upload.outcome is None:
            run = store.run_of(upload)
            if isinstance(report := products.get(run, REPORT), Path):  # Finished just before a crash
                store.record(run, report)

    guard = Guard(settings.host, settings.token, settings.allowed_hosts)
    server = create_server(
        create_upload_app(store, products, guard, settings.max_upload_mb),
        sockets=[listener],
        threads=8,
        connection_limit=_MOST_CONNECTIONS,
        channel_timeout=_SILENT_SECONDS,
        cleanup_interval=5,
        ident="syncscope",
        recv_bytes=1 << 18,
        asyncore_use_poll=True,
        max_request_body_size=sys.maxsize,  # The channel holds the limit.
    )
    assert isinstance(server, BaseWSGIServer)
    server.channel_class = guarded_channel(server, guard, settings.max_upload_mb)
    host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
    announce(f"http://{f'[{host}]' if ':' in host else host}:{listener.getsockname()[1]}/")
    server.run()


def _check_token(settings: Settings) -> None:
    advice = 'Set SYNCSCOPE_TOKEN, for example to the output of: python -c "import secrets; print(secrets.token_hex())"'
    if settings.token is None:
        if not is_loopback(settings.host):
            raise SyncscopeError(f"Other machines could reach {settings.host!r}, so the server needs a token. {advice}")
    elif len(settings.token) < _SHORTEST_TOKEN or not settings.token.isascii():
        raise SyncscopeError(f"The token needs at least {_SHORTEST_TOKEN} characters, all ASCII. {advice}")


def _listen(host: str, port: int) -> socket.socket:
    try:
        return socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except OSError as error:
        raise SyncscopeError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None
