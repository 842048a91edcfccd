"""The routes that show a run, which the upload server and the TensorBoard tab share.

Everything under /internal/ serves the front end alone, and may change in any release.
"""

import gzip
from collections.abc import Callable
from pathlib import Path
from typing import Protocol

import msgspec
from flask import Flask, Response, abort, request, send_file
from werkzeug.exceptions import HTTPException, NotFound

from syncscope.findings.document import load_report
from syncscope.render import assets
from syncscope.render.overview import comparison_of, overview_of
from syncscope.web.product_cache import Order, ProductCache
from syncscope.web.tasks import REPORT, Product, Run

_PATIENCE_SECONDS = 1.0  # A quick product is answered at once, with no round of polling.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src data:; connect-src 'self';"
        " base-uri 'none'; form-action 'none'; frame-ancestors 'none'"
    ),
    "Cache-Control": "no-store",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
}


class Runs(Protocol):
    def find(self, key: str) -> Run | None: ...


def json_response(content: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(content), status, mimetype="application/json")


def require_run(runs: Runs, key: str) -> Run:
    if run := runs.find(key):
        return run
    raise NotFound("There is no such trace. It may have been deleted.")


def create_app(runs: Runs, products: ProductCache, script: str) -> Flask:
    """`script` names the front end's entry module."""
    app = Flask(__name__, static_folder=None)

    def made(key: str, product: Product, wait: float = _PATIENCE_SECONDS) -> Path:
        """The product's file. Until there is one, the request ends here with 202, or with 422 and the reason."""
        result = products.get(require_run(runs, key), product, wait)
        if isinstance(result, Order):
            abort(_not_ready(result))
        return result

    def route(rule: str) -> Callable[[Callable[..., Response]], object]:
        return app.get(f"/internal/traces/<key>{rule}")

    @app.get("/api/traces/<key>/report")
    def report(key: str) -> Response:
        return send_file(made(key, REPORT, wait=0), "application/json")

    @route("")
    def overview(key: str) -> Response:
        return json_response(overview_of(load_report(made(key, REPORT, wait=0.2)), require_run(runs, key).name))

    @route("/view/<int:trace>")
    def view(key: str, trace: int) -> Response:
        return _packed_json(made(key, Product("view", trace)))

    @route("/what-if/<int:trace>")
    def what_if(key: str, trace: int) -> Response:
        return _packed_json(made(key, Product("what-if", trace, _ticked())))

    @route("/job-what-if")
    def job_what_if(key: str) -> Response:
        return _packed_json(made(key, Product("job-what-if", findings=_ticked())))

    @route("/html")
    def html(key: str) -> Response:
        return send_file(made(key, Product("html")), "application/octet-stream", True, "syncscope-report.html")

    @route("/perfetto/<int:trace>")
    def perfetto(key: str, trace: int) -> Response:
        return send_file(made(key, Product("perfetto", trace)), "application/gzip", True, "syncscope-perfetto.json.gz")

    @route("/compare/<after>")
    def compare(key: str, after: str) -> Response:
        both = [require_run(runs, key), require_run(runs, after)]
        products.get(both[1], REPORT)  # Let both analyses run at once.
        reports = [load_report(made(run.key, REPORT)) for run in both]
        return json_response(comparison_of(reports, [run.name for run in both]))

    @app.get("/internal/app.js")
    def code() -> Response:
        return Response(assets.script(script), mimetype="text/javascript")

    @app.get("/internal/app.css")
    def styles() -> Response:
        return Response(assets.styles(), mimetype="text/css")

    @app.errorhandler(HTTPException)
    def refuse(error: HTTPException) -> Response:
        return json_response({"error": error.description}, error.code or 500)

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _ticked() -> tuple[str, ...]:
    return tuple(sorted(set(request.args.getlist("fix"))))


def _not_ready(order: Order) -> Response:
    if order.error is not None:
        return json_response({"state": "failed", "error": order.error}, 422)
    state = "queued" if order.progress is None else "analyzing"
    return json_response({"state": state, "progress": order.progress or 0}, 202)


def _packed_json(path: Path) -> Response:
    if request.accept_encodings["gzip"]:
        return Response(path.read_bytes(), mimetype="application/json", headers={"Content-Encoding": "gzip"})
    return Response(gzip.decompress(path.read_bytes()), mimetype="application/json")
