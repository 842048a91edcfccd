"""`syncscope serve`, put together."""

import socket
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path

from cheroot.wsgi import Server

from syncscope.errors import SyncscopeError
from syncscope.web.guard import Guard, is_loopback
from syncscope.web.intake import Intake
from syncscope.web.process import Limits
from syncscope.web.product_cache import ProductCache
from syncscope.web.store import Store
from syncscope.web.tasks import REPORT
from syncscope.web.uploads import create_upload_app

_SHORTEST_TOKEN = 16
_MOST_CONNECTIONS = 500  # With the uploads' files, within the usual limit of 1,024 open files
_LONGEST_HEAD_BYTES = 1 << 18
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
    port = _free_port(settings.host, settings.port)
    products = ProductCache(store.cache, settings.limits, store.record)
    guard = Guard(settings.host, settings.token, settings.allowed_hosts)
    server = Server(
        (settings.host, port),
        Intake(create_upload_app(store, products, guard, settings.max_upload_mb), guard, settings.max_upload_mb),
        numthreads=_MOST_CONNECTIONS,
        server_name="syncscope",
        request_queue_size=_MOST_CONNECTIONS,
        timeout=_SILENT_SECONDS,
        shutdown_timeout=1,
        accepted_queue_size=1,
    )
    server.max_request_header_size = _LONGEST_HEAD_BYTES
    server.keep_alive_conn_limit = 0  # To keep a connection, the server would read a refused body into memory.
    server.prepare()
    try:
        _resume_analyses(store, products)
        host = socket.gethostname() if settings.host in ("0.0.0.0", "::") else settings.host
        announce(f"http://{f'[{host}]' if ':' in host else host}:{port}/")
        server.serve()
    finally:
        server.stop()


def _free_port(host: str, port: int) -> int:
    """A port that cheroot picks itself cannot be used again for a minute after the server stops."""
    try:
        with socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET) as probe:
            return int(probe.getsockname()[1])
    except OSError as error:
        raise SyncscopeError(f"Cannot listen on {host}, port {port}: {error.strerror}") from None


def _resume_analyses(store: Store, products: ProductCache) -> None:
    for upload in reversed(store.index.uploads()):
        if upload.outcome is None:
            run = store.run_of(upload)
            if isinstance(report := products.get(run, REPORT), Path):  # Finished just before a crash
                store.record(run, report)


def _check_token(settings: Settings) -> None:
    advice = 'Set SYNCSCOPE_TOKEN, for example to the output of: python -c "import secrets; print(secrets.token_hex())"'
    if settings.token is None:
        if not is_loopback(settings.host):
            raise SyncscopeError(f"Other machines could reach {settings.host!r}, so the server needs a token. {advice}")
    elif len(settings.token) < _SHORTEST_TOKEN or not settings.token.isascii():
        raise SyncscopeError(f"The token needs at least {_SHORTEST_TOKEN} characters, all ASCII. {advice}")
