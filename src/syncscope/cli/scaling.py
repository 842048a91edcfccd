from pathlib import Path

import click

from syncscope.cli.options import format_option, scheduler_option, workers_option
from syncscope.cli.output import emit_answer, output_option, progress_bar, refuse_overwrite


@click.command("scaling", short_help="Compare runs with different numbers of ranks.")
@click.argument("runs", nargs=-1, required=True, metavar="RUN RUN...")
@click.option("--per-rank-batch", is_flag=True, help="Each rank kept its batch size, so the global batch grew.")
@format_option
@output_option
@workers_option
@scheduler_option
def command(
    runs: tuple[str, ...],
    per_rank_batch: bool,
    format_name: str,
    output: Path | None,
    workers: int | None,
    scheduler: str | None,
) -> None:
    """Compare runs at different world sizes, and say where the added time went.

    Each RUN is a folder of ranks, or the trace of a single one.
    """
    from syncscope.analysis.job.scaling import compare_scaling
    from syncscope.render.text.answers import scaling_text

    if len(runs) < 2:
        raise click.UsageError("Give two runs or more.")
    refuse_overwrite(output, runs)
    with progress_bar() as progress:
        scaling = compare_scaling(runs, per_rank_batch, progress, workers, scheduler)
    emit_answer(scaling, scaling_text, format_name, output)
