"""The routes that only `syncscope serve` has: pages, sign-in, and the uploads themselves."""

import sqlite3
import tempfile
import zipfile
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import IO

import msgspec
from flask import Flask, Response, request, send_file
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, Unauthorized
from werkzeug.formparser import FormDataParser

from syncscope.render import assets
from syncscope.render.page.words import badge, gain_chip
from syncscope.render.plain import printable
from syncscope.render.sections.items import Speedup
from syncscope.web.app import create_app, json_response, require_run
from syncscope.web.file_names import NAME_LENGTH, download_name
from syncscope.web.guard import Guard
from syncscope.web.index import Outcome, Upload
from syncscope.web.intake import storage_error
from syncscope.web.product_cache import ProductCache
from syncscope.web.store import Store
from syncscope.web.tasks import REPORT

_MAX_FILES = 512  # Each is held open while the upload is split up.
_OPEN_TO_ALL = {"page", "code", "styles", "sign_in"}  # They hold no data, and show the sign-in form.


def create_upload_app(store: Store, products: ProductCache, guard: Guard, max_upload_mb: int) -> Flask:
    app = create_app(store, products, "server.js")

    def entry(upload: Upload) -> dict[str, object]:
        return _entry(upload, products.progress(store.run_of(upload)))

    @app.before_request
    def admit() -> None:
        if refusal := guard.refusal(request, needs_token=request.endpoint not in _OPEN_TO_ALL):
            raise refusal

    @app.get("/")
    @app.get("/traces/<key>")
    @app.get("/compare/<key>/<after>")
    def page(**_: str) -> str:
        return assets.page(
            '<link rel="stylesheet" href="/internal/app.css"><script type="module" src="/internal/app.js"></script>'
        )

    @app.post("/internal/session")
    def sign_in() -> Response:
        if not guard.is_token(request.get_data(as_text=True)):
            raise Unauthorized("That is not this server's token.")
        response = json_response({})
        secure = (request.origin or "").startswith("https:")
        response.set_cookie(guard.cookie, guard.session, httponly=True, samesite="Strict", secure=secure)
        return response

    @app.get("/api/traces")
    def listing() -> Response:
        return json_response({"traces": list(map(entry, store.index.uploads())), "max_upload_mb": max_upload_mb})

    @app.get("/internal/uploads")
    def library() -> Response:
        rows = [entry(upload) | _in_words(upload.outcome or Outcome()) for upload in store.index.uploads()]
        return json_response({"uploads": rows, "max_upload_mb": max_upload_mb})

    @app.post("/api/traces")
    def receive() -> Response:
        with ExitStack() as cleanup:
            upload = store.add(_received_files(store.incoming, cleanup))
        products.get(store.run_of(upload), REPORT)
        response = json_response({"id": upload.id}, 201)
        response.location = f"/traces/{upload.id}"
        return response

    @app.get("/api/traces/<key>/download")
    def download(key: str) -> Response:
        run = require_run(store, key)
        if len(run.files) == 1:
            return send_file(Path(run.folder, run.files[0]), "application/octet-stream", True, run.files[0])
        packed = tempfile.TemporaryFile(dir=store.incoming)  # noqa: SIM115 - the response closes it
        with zipfile.ZipFile(packed, "w") as archive:
            for name in run.files:
                archive.write(Path(run.folder, name), name)
        packed.seek(0)
        return send_file(packed, "application/zip", True, download_name(run.name, "zip"))

    @app.patch("/api/traces/<key>")
    def rename(key: str) -> Response:
        request.max_content_length = 1 << 16
        body = request.get_json(force=True, silent=True)
        name = body.get("name") if isinstance(body, dict) else None
        if not isinstance(name, str) or not 0 < len(name.strip()) <= NAME_LENGTH:
            raise BadRequest(f'A name has 1 to {NAME_LENGTH} characters. Send it as {{"name": "…"}}.')
        store.index.set_name(require_run(store, key).key, printable(name.strip()))
        return Response(status=204)

    @app.delete("/api/traces/<key>")
    def delete(key: str) -> Response:
        run = require_run(store, key)
        store.delete(run)
        products.forget(run)
        return Response(status=204)

    @app.post("/internal/traces/<key>/retry")
    def retry(key: str) -> Response:
        run = require_run(store, key)
        products.forget(run)
        store.record(run, None)
        products.get(run, REPORT)
        return json_response({})

    @app.errorhandler(OSError)
    @app.errorhandler(sqlite3.OperationalError)
    def storage_failed(error: OSError | sqlite3.OperationalError) -> Response:
        status, message = storage_error(error)
        return json_response({"error": message}, status)

    return app


def _received_files(incoming: Path, cleanup: ExitStack) -> list[tuple[str, IO[bytes]]]:
    def open_part(*_: object, **__: object) -> IO[bytes]:
        file = tempfile.NamedTemporaryFile(dir=incoming, delete=False)  # noqa: SIM115
        cleanup.callback(_discard, file)
        return file

    parser = FormDataParser(open_part, max_form_memory_size=1 << 20, max_form_parts=_MAX_FILES)
    try:
        _, _, parts = parser.parse(request.stream, request.mimetype, request.content_length, request.mimetype_params)
    except RequestEntityTooLarge:
        raise RequestEntityTooLarge(
            f"An upload takes at most {_MAX_FILES} files, each as a file and not as text. Put more in a zip."
        ) from None
    if files := [(part.filename or "", part.stream) for part in parts.getlist("file")]:
        return files
    raise BadRequest("Send each trace as a file in the multipart field 'file'.")


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # Closing flushes, which fails again on a full disk.
        file.close()
    Path(file.name).unlink(missing_ok=True)


def _entry(upload: Upload, progress: float | None) -> dict[str, object]:
    if upload.outcome is None:
        state = "queued" if progress is None else "analyzing"
    else:
        state = "done" if upload.outcome.error is None else "failed"
    entry = msgspec.structs.asdict(upload) | msgspec.structs.asdict(upload.outcome or Outcome())
    del entry["outcome"], entry["separate_traces"], entry["held_up_by"]
    return entry | {"state": state}


def _in_words(outcome: Outcome) -> dict[str, object]:
    factor = outcome.reachable_speedup or outcome.predicted_speedup
    return {
        "badge": outcome.bound and badge(outcome.bound, outcome.held_up_by),
        "gain": gain_chip(Speedup(factor) if factor else None),
        "separate_traces": outcome.separate_traces,
    }
