"""Where a command's result and its progress go."""

import os
import shutil
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, TextIO, TypeVar

import click

from syncscope.errors import FileError
from syncscope.support.atomic_write import write_whole

if TYPE_CHECKING:
    from rich.console import RenderableType
    from rich.progress import Progress, TaskID

_QUIET_SECONDS = 0.5
_Answer = TypeVar("_Answer")

output_option = click.option(
    "-o", "--output", type=click.Path(dir_okay=False, path_type=Path), help="Write to this file, not standard output."
)


def refuse_overwrite(output: Path | None, inputs: Iterable[str]) -> None:
    """Also where the input is a folder that holds the output, a member of it, or a URL or a redirection to it."""
    if output is None or not os.path.isfile(output):
        return
    from syncscope.read.files.discover import local_files

    own = output.stat()
    for file in local_files(inputs):
        with suppress(OSError, ValueError):
            if os.path.samestat(own, os.fstat(0) if file == "-" else os.stat(file)):
                raise FileError(str(output), "it is also an input, and would be lost; give -o another file")


def emit(text: str, output: Path | None) -> None:
    """Write as UTF-8 with the text's own line ends, so that the bytes are the same everywhere."""
    content = text.encode(errors="backslashreplace")
    if output is not None:
        write_whole(output, content)
        return
    if sys.stdout is None:
        raise BrokenPipeError
    try:
        sys.stdout.flush()
        rest = memoryview(content)
        while rest:  # With PYTHONUNBUFFERED, one write may take only a part.
            rest = rest[sys.stdout.buffer.write(rest) or 0 :]
        sys.stdout.buffer.flush()
    except OSError as error:
        error.filename = "standard output"
        raise


def emit_answer(
    answer: _Answer, as_text: "Callable[[_Answer], list[RenderableType]]", format_name: str, output: Path | None
) -> None:
    from syncscope.findings.document import encode_json
    from syncscope.render.terminal import to_string

    if format_name == "json":
        emit(encode_json(answer).decode(), output)
    else:
        emit(to_string(as_text(answer), *terminal_style(output)), output)


@contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Takes the share that is done. Draws only on a terminal, and only once the work proves slow."""
    began = time.monotonic()
    shown: list[tuple[Progress, TaskID]] = []

    def advance(done: float) -> None:
        if not shown and sys.stderr.isatty() and time.monotonic() - began > _QUIET_SECONDS:
            from rich import console, progress

            # With no thread to refresh it, the reader is free to fork.
            bar = progress.Progress(console=console.Console(stderr=True), transient=True, auto_refresh=False)
            shown.append((cleanup.enter_context(bar), bar.add_task("", total=1)))
        for bar, task in shown:
            bar.update(task, completed=done, description="Reading" if done < 1 else "Analyzing", refresh=True)

    with ExitStack() as cleanup:
        yield advance


def terminal_style(output: Path | None = None, stream: TextIO | None = None) -> tuple[int, bool]:
    """The width to lay text out in, and whether to colour it."""
    from syncscope.render.terminal import DEFAULT_WIDTH

    if output is not None or not (stream or sys.stdout).isatty():
        return DEFAULT_WIDTH, False
    return min(max(shutil.get_terminal_size().columns, 60), DEFAULT_WIDTH), not os.environ.get("NO_COLOR")
