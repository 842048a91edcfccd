"""`syncscope check`: the gate."""

import math
from pathlib import Path

import click

from syncscope.cli.failures import GATE_EXIT_CODES
from syncscope.cli.options import share
from syncscope.cli.output import emit, output_option, progress_bar, refuse_overwrite, terminal_style


def _count(ctx: click.Context, param: click.Parameter, value: float | None) -> float | None:
    if value is not None and not 0 <= value < math.inf:
        raise click.BadParameter(f"{value:g} is not a count of 0 or more")
    return value


@click.command("check", short_help="Fail when a sync comes back, or a budget is broken.")
@click.argument("paths", metavar="PATH...", nargs=-1, required=True)
@click.option("--baseline", metavar="REPORT.json", help="Fail on a new site, or a higher count per step than here.")
@click.option(
    "--max-syncs-per-step",
    metavar="N",
    type=float,
    callback=_count,
    help="The most syncs in a step. Accepted syncs do not count.",
)
@click.option(
    "--max-predicted-loss", metavar="SHARE", callback=share, help="The most of a step that syncs may cost: 0.05 or 5%."
)
@click.option(
    "--max-gpu-idle-share", metavar="SHARE", callback=share, help="The most that the GPU may be idle: 0.2 or 20%."
)
@click.option("--allow-missing-ranks", is_flag=True, default=None, help="Check a job even if some ranks are missing.")
@click.option("--config", type=click.Path(path_type=Path), help="Read [tool.syncscope] here, not in pyproject.toml.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json", "markdown", "sarif", "junit", "csv"]),
    default="text",
    show_default=True,
)
@output_option
def command(
    paths: tuple[str, ...], config: Path | None, format_name: str, output: Path | None, **given: object
) -> None:
    """Check the syncs of a trace, a folder of ranks or a saved JSON report.

    Options override [tool.syncscope] of pyproject.toml. With no baseline and no budget, any sync in a step fails
    unless it is accepted there. To make a baseline: syncscope analyze PATH --format json -o baseline.json

    Exits with 0 if the gate passes, 1 if it fails, 2 on bad input and 3 if the recording cannot tell.
    """
    import msgspec

    from syncscope.gate.check import check_report
    from syncscope.gate.loading import load_or_analyze
    from syncscope.gate.settings import find_settings, load_settings
    from syncscope.render.gate_formats import render_check

    settings = load_settings(config) if config else find_settings(Path.cwd())
    settings = msgspec.structs.replace(settings, **{key: value for key, value in given.items() if value is not None})
    if settings.baseline == "":  # As from an unset shell variable
        raise click.BadParameter("the path is empty", param_hint="--baseline")
    refuse_overwrite(output, [*paths, *filter(None, [settings.baseline, str(config or "pyproject.toml")])])
    with progress_bar() as progress:
        baseline = None if settings.baseline is None else load_or_analyze([settings.baseline], progress)
        report = load_or_analyze(list(paths), progress)
    result = check_report(report, settings, baseline, paths)

    emit(render_check(result, report, format_name, *terminal_style(output)), output)
    if output:  # The log of a failed job should say why
        click.echo(render_check(result, report, "text"), err=True, nl=False)
    raise SystemExit(GATE_EXIT_CODES[result.outcome])
