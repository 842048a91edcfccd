from pathlib import Path

import click

from syncscope.cli.options import format_option
from syncscope.cli.output import emit_answer, output_option, progress_bar, refuse_overwrite


@click.command("path")
@click.argument("trace")
@click.option("--step-number", metavar="N", type=int, help="The step's number in the report.  [default: a typical one]")
@click.option("--step", type=click.IntRange(min=0), help="The step's position in the trace, counted from 0.")
@format_option
@output_option
def command(trace: str, step_number: int | None, step: int | None, format_name: str, output: Path | None) -> None:
    """Show the critical path of a step."""
    from syncscope.analysis import study_one
    from syncscope.analysis.questions import critical_path_answer, step_numbered
    from syncscope.render.text.answers import critical_path_text

    if step is not None and step_number is not None:
        raise click.UsageError("give --step-number or --step, not both")
    refuse_overwrite(output, [trace])
    with progress_bar() as progress:
        study = study_one(trace, progress)
    step = step if step_number is None else step_numbered(study, step_number)
    emit_answer(critical_path_answer(study, step), critical_path_text, format_name, output)
