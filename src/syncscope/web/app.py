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
from syncscope.render.labels import trace_labels
from syncscope.render.page.comparison import Compared, comparison_of
from syncscope.render.page.report import overview_of
from syncscope.web.file_names import download_name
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


def error_response(error: HTTPException) -> Response:
    return json_response({"error": error.description}, error.code or 500)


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

    def download(key: str, product: Product, ending: str) -> Response:
        name = download_name(require_run(runs, key).name, ending)
        return send_file(made(key, product), "application/octet-stream", True, name)

    def route(rule: str) -> Callable[[Callable[..., Response]], object]:
        return app.get(f"/internal/traces/<key>{rule}")

    @app.get("/api/traces/<key>/report")
    def report(key: str) -> Response:
        name = download_name(require_run(runs, key).name, "report.json")
        return send_file(made(key, REPORT, wait=0), "application/json", download_name=name)

    @route("")
    def overview(key: str) -> Response:
        return json_response(overview_of(load_report(made(key, REPORT, wait=0.2)), require_run(runs, key).name))

    @route("/view/<int:trace>")
    def view(key: str, trace: int) -> Response:
        return _packed_json(made(key, Product("view", trace)))

    @route("/what-if/<int:trace>")
    def what_if(key: str, trace: int) -> Response:
        return _packed_json(made(key, Product("what-if", trace, _ticked())))

    @route("/job-what-if/<int:job>")
    def job_what_if(key: str, job: int) -> Response:
        return _packed_json(made(key, Product("job-what-if", findings=_ticked(), job=job)))

    @route("/json")
    def json(key: str) -> Response:
        return download(key, REPORT, "report.json")

    @route("/html")
    def html(key: str) -> Response:
        return download(key, Product("html"), "report.html")

    @route("/perfetto/<int:trace>")
    def perfetto(key: str, trace: int) -> Response:
        report = load_report(made(key, REPORT))
        which = f"{trace_labels(report)[trace].slug}." if trace < len(report.traces) > 1 else ""
        return download(key, Product("perfetto", trace), f"{which}perfetto.json.gz")

    @route("/compare/<after>")
    def compare(key: str, after: str) -> Response:
        both = [require_run(runs, key), require_run(runs, after)]
        products.get(both[1], REPORT)  # Let both analyses run at once.
        sides = [
            Compared(run.name, load_report(made(run.key, REPORT)), request.args.get(side))
            for run, side in zip(both, ("before", "after"), strict=True)
        ]
        return json_response(comparison_of(sides[0], sides[1], request.args.get("shown"), same_upload=key == after))

    @app.get("/internal/app.js")
    def code() -> Response:
        return Response(assets.script(script), mimetype="text/javascript")

    @app.get("/internal/app.css")
    def styles() -> Response:
        return Response(assets.styles(), mimetype="text/css")

    app.register_error_handler(HTTPException, error_response)

    @app.after_request
    def protect(response: Response) -> Response:
        response.headers.update(_HEADERS)
        return response

    return app


def _ticked() -> tuple[str, ...]:
    return tuple(sorted(set(request.args.getlist("fix"))))


def _not_ready(order: Order) -> Response:
    if failure := order.failure:
        body = {"state": "failed", "error": failure.message, "cause": failure.cause, "id": order.run.key}
        return json_response(body, 422)
    state = "queued" if order.progress is None else "analyzing"
    return json_response({"state": state, "progress": order.progress or 0}, 202)


def _packed_json(path: Path) -> Response:
    if request.accept_encodings["gzip"]:
        return Response(path.read_bytes(), mimetype="application/json", headers={"Content-Encoding": "gzip"})
    return Response(gzip.decompress(path.read_bytes()), mimetype="application/json")
