from pathlib import Path

import click

from syncscope.cli.answers import emit_answer, format_option
from syncscope.cli.output import output_option, progress_bar, refuse_overwrite


@click.command("path")
@click.argument("trace")
@click.option("--step", type=click.IntRange(min=0), help="Counted from 0.  [default: a typical one]")
@format_option
@output_option
def command(trace: str, step: int | None, format_name: str, output: Path | None) -> None:
    """Show the critical path of a step."""
    from syncscope.analysis import study_one
    from syncscope.analysis.questions import critical_path_answer
    from syncscope.render.text_answers import critical_path_text

    refuse_overwrite(output, [trace])
    with progress_bar() as progress:
        study = study_one(trace, progress)
    emit_answer(critical_path_answer(study, step), critical_path_text, format_name, output)
