from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

import click

from syncscope.cli.options import scheduler_option, workers_option
from syncscope.cli.output import emit, output_option, progress_bar, refuse_overwrite, terminal_style
from syncscope.errors import FileError
from syncscope.render.formats import FORMATS, render

if TYPE_CHECKING:
    from syncscope.analysis import Analysis


@click.command("analyze")
@click.argument("paths", nargs=-1, required=True, metavar="PATH...")
@click.option("--format", "format_name", type=click.Choice(FORMATS), default="text", show_default=True)
@output_option
@click.option("--all", "everything", is_flag=True, help="In text, show every finding, table and rank.")
@workers_option
@scheduler_option
def command(
    paths: tuple[str, ...],
    format_name: str,
    output: Path | None,
    everything: bool,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Find what keeps the GPU idle, and what each fix will gain.

    PATH is a trace, a folder or zip of ranks, a URL that fsspec opens, or - for standard input.
    """
    from syncscope.analysis import analyze_paths

    refuse_overwrite(output, paths)
    with progress_bar() as progress:
        analysis = analyze_paths(paths, progress, workers, scheduler)
    if format_name not in ("csv", "junit"):
        _add_edits(analysis)
    if format_name == "text":
        from syncscope.render.text.report import render_text

        emit(render_text(analysis.report, *terminal_style(output), everything), output)
    else:
        emit(render(analysis, format_name), output)


def _add_edits(analysis: "Analysis") -> None:
    """Imports nothing unless the recording has lines of source, and little unless that source is at hand."""
    has_lines = any(frame.source for finding in analysis.findings for frame in finding.stack) or any(
        trace.whole_run for trace in analysis.report.traces
    )
    if not has_lines or not (analysis.report.job or len(analysis.report.traces) == 1):
        return
    from syncscope.fixing.matching import Recorded

    recorded, root = Recorded.of(analysis), Path.cwd().resolve()
    with suppress(FileError):  # A report is still wanted where the source has changed.
        if files := recorded.locate(root, search=False):
            from syncscope.fixing.suggesting import add_edits

            add_edits(analysis, recorded, files, root)
