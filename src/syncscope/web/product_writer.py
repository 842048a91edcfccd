"""Writes products, inside a worker process."""

import os
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from syncscope.analysis import Analysis, analyze_paths
from syncscope.errors import SyncscopeError
from syncscope.findings.document import encode_json
from syncscope.render.assets import packed
from syncscope.render.html import render_html, view_of
from syncscope.render.labels import traces_by_interest
from syncscope.render.page.findings import Gains
from syncscope.view.perfetto import write_perfetto
from syncscope.view.trace_view import TraceView, prediction
from syncscope.web.tasks import PARTIAL_PREFIX, REPORT, Product, Run


class ProductWriter:
    """Holds on to the latest analysis, so that further questions about it are quick."""

    def __init__(self, progress: Callable[[float], None]) -> None:
        self._progress = progress
        self._latest: dict[tuple[str, str, tuple[str, ...]], Analysis] = {}

    def write(self, run: Run, product: Product, target: Path) -> None:
        # What the readers unpack goes there too, so that all that a kill leaves behind is swept.
        with tempfile.TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=target, ignore_cleanup_errors=True) as scratch:
            tempfile.tempdir = scratch
            analysis = self._analysis(run)
            _store(analysis, product, Path(scratch))
            if product == REPORT:
                # A page asks for this next. If it fails here, it fails again then, and the page hears why.
                with suppress(Exception):
                    _store(analysis, Product("view", traces_by_interest(analysis.report)[0]), Path(scratch))

    def _analysis(self, run: Run) -> Analysis:
        source = run.key, run.folder, run.files
        if source not in self._latest:
            self._latest.clear()
            try:
                os.chdir(run.folder)
            except OSError as error:
                raise SyncscopeError(f"{run.name}: {error.strerror}") from None
            self._latest[source] = analyze_paths(run.files, self._progress, workers=1)
        return self._latest[source]


def _store(analysis: Analysis, product: Product, scratch: Path) -> None:
    """A product appears whole, or not at all."""
    partial = scratch / "product.gz"  # The suffix makes the Perfetto export compress.
    _write(analysis, product, partial)
    with partial.open("rb+") as file:
        os.fsync(file.fileno())
    partial.replace(scratch.parent / product.file_name)


def _write(analysis: Analysis, product: Product, path: Path) -> None:
    if product.trace >= len(analysis.report.traces):
        raise SyncscopeError(f"There is no trace {product.trace} in this report.")
    match product.kind:
        case "report":
            path.write_bytes(encode_json(analysis.report))
        case "view":
            path.write_bytes(packed(view_of(analysis, product.trace)))
        case "what-if":
            predicted = TraceView(analysis.study(product.trace)).predicted(product.findings)
            path.write_bytes(packed(Gains(analysis.report.traces[product.trace]).worded(predicted)))
        case "job-what-if":
            if product.job >= len(analysis.report.jobs):
                raise SyncscopeError(f"There is no job {product.job} in this report.")
            predicted = prediction(product.findings, analysis.of_job(product.job).what_if(product.findings))
            path.write_bytes(packed(Gains(analysis.report.jobs[product.job]).worded(predicted)))
        case "html":
            path.write_bytes(render_html(analysis).encode())
        case "perfetto":
            write_perfetto(analysis.study(product.trace), path)
