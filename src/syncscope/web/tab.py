"""The WSGI application of the TensorBoard tab. It only reads."""

import atexit
import shutil
import tempfile
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from wsgiref.types import StartResponse, WSGIApplication, WSGIEnvironment

from filelock import FileLock
from flask import Response

from syncscope.web.app import create_app, json_response
from syncscope.web.logdirs import Logdirs
from syncscope.web.process import Limits
from syncscope.web.product_cache import ProductCache

_CACHE_PREFIX = "syncscope-tab-"


def create_tab(logdirs: Logdirs, mount: str) -> WSGIApplication:
    """`mount` is the path under which TensorBoard routes requests here."""
    app = create_app(logdirs, ProductCache(_cache_folder(), Limits(workers=1)), "tab.js")

    @app.get("/internal/choices")
    def choices() -> Response:
        logdirs.refresh_soon()
        if not logdirs.scanned.wait(timeout=2):
            return json_response({"state": "scanning"}, 202)
        return json_response({"choices": logdirs.choices, "why_empty": logdirs.why_empty})

    def mounted(environ: WSGIEnvironment, start_response: StartResponse) -> Iterable[bytes]:
        return app({**environ, "PATH_INFO": environ["PATH_INFO"].removeprefix(mount)}, start_response)

    return mounted


def _cache_folder() -> Path:
    """Not in the log directory, which may be read-only or shared. Those of killed TensorBoards are swept."""
    for marker in Path(tempfile.gettempdir()).glob(f"{_CACHE_PREFIX}*/claimed"):
        with suppress(OSError), FileLock(marker.with_name("lock"), timeout=0):
            shutil.rmtree(marker.parent, ignore_errors=True)
    folder = Path(tempfile.mkdtemp(prefix=_CACHE_PREFIX))
    claim = FileLock(folder / "lock", thread_local=False)
    claim.acquire()
    (folder / "claimed").touch()
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    atexit.register(claim.release)
    return folder
