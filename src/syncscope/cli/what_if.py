from pathlib import Path

import click

from syncscope.cli.options import format_option
from syncscope.cli.output import emit_answer, output_option, progress_bar, refuse_overwrite


def _factors(_context: click.Context, _parameter: click.Parameter, values: tuple[str, ...]) -> dict[str, float]:
    factors = {}
    for value in values:
        name, _, factor = value.rpartition("=")
        try:
            factors[name] = float(factor)
        except ValueError:
            name = ""
        if not name:
            raise click.BadParameter(f"{value!r} is not NAME=FACTOR, such as tokenize=0.5")
    return factors


@click.command("what-if")
@click.argument("path")
@click.option(
    "--fix",
    multiple=True,
    metavar="FINDING",
    help="A number that the report prints, a finding's id, a rule, a category, or 'syncs' for all syncs.",
)
@click.option(
    "--host",
    multiple=True,
    metavar="NAME=FACTOR",
    callback=_factors,
    help="Scale the host time of a phase, region, module, function or operator.",
)
@click.option(
    "--kernels",
    multiple=True,
    metavar="NAME=FACTOR",
    callback=_factors,
    help="Scale the time of kernels: by class, by name, or by what launches them.",
)
@click.option("--queue-depth", type=click.IntRange(min=1), help="Launches that the queue holds.")
@click.option("--ranks", multiple=True, type=click.IntRange(min=1), metavar="N", help="Run the job on N ranks.")
@click.option("--link", type=float, metavar="GB_PER_S", help="Another link's bus bandwidth, as nccl-tests prints it.")
@click.option("--latency", type=float, metavar="MICROSECONDS", help="Another link's latency for each hop.")
@format_option
@output_option
def command(
    path: str,
    fix: tuple[str, ...],
    host: dict[str, float],
    kernels: dict[str, float],
    queue_depth: int | None,
    ranks: tuple[int, ...],
    link: float | None,
    latency: float | None,
    format_name: str,
    output: Path | None,
) -> None:
    """Predict the step time after a change.

    Options can be repeated and combined. NAME is part of a name or a glob, and '*' is everything. A FACTOR of 0.5
    halves the time. --ranks predicts the step and the throughput, both for the same batch on each rank and for
    the same global batch.
    """
    from syncscope.analysis import analyze_paths
    from syncscope.render.text.answers import what_if_text
    from syncscope.render.text.world_size import world_size_text

    resizes = bool(ranks) or link is not None or latency is not None
    if not (fix or host or kernels or queue_depth or resizes):
        raise click.UsageError("Say what to change: --fix, --host, --kernels, --queue-depth, --ranks or --link.")
    refuse_overwrite(output, [path])
    with progress_bar() as progress:
        analysis = analyze_paths([path], progress)
    if len(analysis.files) > 1 and analysis.report.job is None:
        raise click.UsageError(
            f"{click.format_filename(path)} holds {len(analysis.files)} traces that are not one job; name one."
        )
    if resizes:
        answer = analysis.on_ranks(ranks, link, latency, fix, host, kernels, queue_depth)
        emit_answer(answer, world_size_text, format_name, output)
    else:
        emit_answer(analysis.answer(fix, host, kernels, queue_depth), what_if_text, format_name, output)
