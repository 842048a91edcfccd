"""The WSGI application of the TensorBoard tab. It only reads."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from flask import Response

from syncscope.web.app import create_app, json_response
from syncscope.web.logdirs import Logdirs
from syncscope.web.process import Limits
from syncscope.web.product_cache import ProductCache


def create_tab(logdirs: Logdirs, mount: str) -> WSGIApplication:
    """`mount` is the path under which TensorBoard routes requests here."""
    cache = tempfile.mkdtemp(prefix="syncscope-")  # The log directory may be read-only, or shared.
    atexit.register(shutil.rmtree, cache, ignore_errors=True)
    app = create_app(logdirs, ProductCache(Path(cache), Limits(workers=1)), "tab.js")

    @app.get("/internal/choices")
    def choices() -> Response:
        logdirs.refresh_soon()
        logdirs.scanned.wait(timeout=2)
        return json_response(logdirs.choices)

    def mounted(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return app({**environ, "PATH_INFO": environ["PATH_INFO"].removeprefix(mount)}, start_response)

    return mounted
