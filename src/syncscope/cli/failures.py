"""How a command ends when it cannot finish. Python and click would exit with 1, which means that the gate failed."""

import os
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import NoReturn, TextIO

import click

from syncscope.errors import SyncscopeError

_BAD_INPUT, _BUG, INTERRUPTED = 2, 70, 130
GATE_EXIT_CODES = {"passed": 0, "failed": 1, "cannot-tell": 3}
_NO_MEMORY = "out of memory; record fewer steps, or analyze fewer ranks at once with --workers"
# How a library or a thread that finds no room is reported
_SIGNS_OF_NO_MEMORY = ("failed to map segment", "annot allocate memory", "can't start new thread")


@contextmanager
def plain_failures() -> Iterator[None]:
    try:
        yield
    except click.exceptions.Exit:
        raise
    except (KeyboardInterrupt, click.Abort):
        _stop(INTERRUPTED, "Interrupted.")
    except click.ClickException as error:
        with suppress(OSError):
            error.show()
        _stop(_BAD_INPUT)
    except Exception as error:
        if cause := _cause(error):
            _stop(_BAD_INPUT, f"Error: {cause}")
        import traceback

        _stop(_BUG, f"{traceback.format_exc()}\nThis is a bug in syncscope. Please report it with the lines above.")


def stop_with_output(summary: str, output: Iterable[str]) -> NoReturn:
    """For a program that failed, with the end of what it printed."""
    from syncscope.render.plain import printable

    _stop(_BAD_INPUT, "\n    ".join(map(printable, [f"Error: {summary}", *output])))


def _cause(error: Exception) -> str | None:
    if isinstance(error, MemoryError) or (
        isinstance(error, ImportError | RuntimeError) and any(sign in str(error) for sign in _SIGNS_OF_NO_MEMORY)
    ):
        return _NO_MEMORY
    if isinstance(error, BrokenPipeError):
        return "standard output was closed before all was written"
    if not isinstance(error, SyncscopeError | OSError):
        return None

    from syncscope.render.plain import printable
    from syncscope.support.masking import mask_source

    if isinstance(error, OSError) and error.strerror:
        return printable(f"{error.filename}: {error.strerror}" if error.filename else error.strerror)
    return printable(mask_source(str(error)) if "://" in str(error) else str(error))


def _stop(code: int, message: str | None = None) -> NoReturn:
    if message:
        with suppress(OSError):
            click.echo(message, err=True)
    for stream in filter(None, (sys.stdout, sys.stderr)):
        _drop_what_cannot_be_written(stream)
    raise click.exceptions.Exit(code)


def _drop_what_cannot_be_written(stream: TextIO) -> None:
    """Python flushes once more as it exits, and would complain and change the exit code."""
    try:
        stream.flush()
    except (OSError, ValueError):
        with suppress(OSError, ValueError):
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
