"""`syncscope diff`: what a change did."""

from pathlib import Path

import click

from syncscope.cli.output import emit, output_option, progress_bar, refuse_overwrite, terminal_style


@click.command("diff", short_help="Show what a change did.")
@click.argument("before")
@click.argument("after")
@click.option(
    "--format", "format_name", type=click.Choice(["text", "json", "markdown", "csv"]), default="text", show_default=True
)
@output_option
def command(before: str, after: str, format_name: str, output: Path | None) -> None:
    """Show the findings that were fixed, are new or changed. Compare the predicted speedup with the achieved one.

    BEFORE and AFTER are each a trace, a folder of ranks or a saved JSON report. To fail a build, use `check`.
    """
    from syncscope.gate.diff import diff_reports
    from syncscope.gate.loading import load_or_analyze
    from syncscope.render.gate_formats import render_diff

    refuse_overwrite(output, [before, after])
    with progress_bar() as progress:
        diff = diff_reports(load_or_analyze([before], progress), load_or_analyze([after], progress))
    emit(render_diff(diff, format_name, *terminal_style(output)), output)
