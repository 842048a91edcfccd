from pathlib import Path

import click

from syncscope.cli.answers import scheduler_option, workers_option
from syncscope.cli.output import emit, output_option, progress_bar, refuse_overwrite, terminal_style
from syncscope.render.formats import FORMATS, render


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
    if format_name == "text":
        from syncscope.render.text import render_text

        emit(render_text(analysis.report, *terminal_style(output), everything), output)
    else:
        emit(render(analysis, format_name), output)
