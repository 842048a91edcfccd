"""What the commands that answer one question share."""

from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, TypeVar

import click

from syncscope.cli.output import emit, terminal_style

if TYPE_CHECKING:
    from rich.console import RenderableType

_Answer = TypeVar("_Answer")

format_option = click.option(
    "--format", "format_name", type=click.Choice(["text", "json"]), default="text", show_default=True
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Ranks to analyze at once.  [default: one for each core]"
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Analyze the ranks on this Dask scheduler.")


def emit_answer(
    answer: _Answer, as_text: "Callable[[_Answer], list[RenderableType]]", format_name: str, output: Path | None
) -> None:
    from syncscope.findings.document import encode_json
    from syncscope.render.terminal import to_string

    if format_name == "json":
        emit(encode_json(answer).decode(), output)
    else:
        emit(to_string(as_text(answer), *terminal_style(output)), output)
