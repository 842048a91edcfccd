"""`%%syncscope`: records the loop of a notebook's cell, and shows the report under it."""

import shlex
from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from syncscope.cli import run
from syncscope.errors import SyncscopeError
from syncscope.inside.recorder.settings import Settings, Steps, require_torch, say

_FOR_COMMANDS = ("is_module", "stop", "write_checkpoints", "words")
_OPTIONS = click.Command("%%syncscope", params=[each for each in run.command.params if each.name not in _FOR_COMMANDS])


def register(shell: Any) -> None:
    def syncscope(line: str, cell: str) -> object:
        """Record a few steps of this cell's loop, and show the report. It takes the options of `syncscope run`."""
        from IPython.core.error import UsageError

        try:
            options = _OPTIONS.make_context(_OPTIONS.name, shlex.split(line)).params
            path = _record(shell, cell, **options)
        except click.exceptions.Exit:
            return None
        except click.ClickException as error:
            raise UsageError(error.format_message()) from None
        except SyncscopeError as error:
            raise UsageError(str(error)) from None
        from syncscope.api.report import analyze

        return path and analyze(path)

    shell.register_magic_function(syncscope, "cell")


def _record(
    shell: Any,
    cell: str,
    output: Path,
    steps: int | None,
    skip: int | None,
    timed: int | None,
    step_on: str,
    **more: bool,
) -> Path | None:
    require_torch()
    from syncscope.inside.recorder.listener import RecordedSteps
    from syncscope.inside.recorder.recorder import Recorder
    from syncscope.inside.steps import StepFinder

    code = _compiled(shell, cell)
    recorded_steps: Steps = None if step_on == "none" else steps or "auto"
    recorder = Recorder(Settings.chosen(output, recorded_steps, skip, timed, **more))
    with ExitStack() as ending:
        ending.callback(recorder.finish)
        if recorded_steps is None:
            recorder.start()
        else:
            finder = StepFinder(step_on)
            ending.callback(finder.close)
            finder.follow_earlier_optimizers()
            RecordedSteps(finder, recorder, None)
        try:
            exec(code, shell.user_global_ns, shell.user_ns)
        except KeyboardInterrupt:  # The usual end of a long loop in a notebook
            if recorder.path is None:
                raise
    if not recorder.started:
        say("the cell took no step with an optimizer, a data loader or a module; --step-on none records it whole")
    return recorder.path


def _compiled(shell: Any, cell: str) -> Any:
    """Under the cell's own number. The first line stands for the magic's, so that the line numbers are the cell's."""
    text = f"#\n{cell}"
    source = shell.transform_cell(text)
    name = shell.compile.cache(source, len(shell.history_manager.input_hist_raw) - 1, raw_code=text)
    return shell.compile(source, name, "exec")
