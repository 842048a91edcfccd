"""`syncscope run`: record an unchanged script, and report on it."""

import os
import re
import subprocess
import sys
from pathlib import Path

import click

from syncscope.errors import FileError, SyncscopeError
from syncscope.inside.orders import STEP_SOURCES
from syncscope.inside.recorder.launch import environment_for
from syncscope.inside.recorder.other_frameworks import advice_for
from syncscope.inside.recorder.settings import Settings, Steps, make_directory, require_torch

_LAUNCHERS = {
    "python": "leave it out: syncscope run train.py",
    "python3": "leave it out: syncscope run train.py",
    "torchrun": "put it first: torchrun --nproc-per-node 4 -m syncscope run train.py",
}


@click.command(context_settings={"allow_interspersed_args": False, "show_default": True})
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="syncscope-traces",
    help="The folder for the traces, one for each rank.",
)
@click.option("-m", "is_module", is_flag=True, help="SCRIPT is a module, as with python -m.")
@click.option("--steps", type=click.IntRange(1), help=f"Steps to record, if not {Settings.steps}. Fixes the window.")
@click.option(
    "--skip",
    type=click.IntRange(0),
    help=f"Steps to leave alone at the start, if not {Settings.skip}. Fixes the window.",
)
@click.option(
    "--timed",
    type=click.IntRange(0),
    help=f"Steps to time with no profiler, if not {Settings.timed}. Fixes the window.",
)
@click.option(
    "--step-on",
    type=click.Choice(["auto", *STEP_SOURCES, "none"]),
    default="auto",
    help="What ends a step. With none, the whole program is recorded.",
)
@click.option("--stop", is_flag=True, help="End the program once the steps are recorded.")
@click.option("--source-text/--no-source-text", default=True, help="Keep the text of each sync's lines in the trace.")
@click.option("--with-stack", is_flag=True, help="Also record every Python call, which slows the steps.")
@click.option("--record-shapes", is_flag=True, help="Also record each operator's input shapes, for FLOP/s.")
@click.option("--profile-memory", is_flag=True, help="Also record each allocation, for the memory curve.")
@click.option("--whole-run/--no-whole-run", default=True, help="Time every step of the run, and count its syncs.")
@click.argument("script")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(
    output: Path,
    is_module: bool,
    steps: int | None,
    skip: int | None,
    timed: int | None,
    step_on: str,
    stop: bool,
    script: str,
    arguments: tuple[str, ...],
    **options: bool,
) -> None:
    """Watch an unchanged script, record a few of its steps, and print the report.

    All that follows SCRIPT goes to the script, and the exit code is the script's. With several ranks:

    \b
        torchrun --nproc-per-node 4 -m syncscope run -o out train.py
    """
    if not is_module and not Path(script).exists():
        raise FileError(script, f"not a script; {_LAUNCHERS[script]}" if script in _LAUNCHERS else "no such file")
    _require_torch_for(script)
    recorded_steps: Steps = None if step_on == "none" else steps or "auto"
    settings = Settings.chosen(make_directory(output), recorded_steps, skip, timed, **options)
    environment = environment_for(settings, step_on, stop)
    unbuffered = ["-u"] if "-u" in sys.orig_argv[1:2] else []  # torchrun asks for it.
    program = [sys.executable, *unbuffered, *(["-m"] if is_module else []), script, *arguments]
    if sys.platform == "win32":  # There exec returns to the shell at once.
        sys.exit(subprocess.call(program, env=environment))
    os.execve(sys.executable, program, environment)


def _require_torch_for(script: str) -> None:
    """Installing torch would not help a script of another framework."""
    try:
        require_torch()
    except SyncscopeError:
        source = Path(script).read_text(errors="replace") if Path(script).is_file() else ""
        imported = re.findall(r"^\s*(?:import|from)\s+(\w+)", source, re.MULTILINE)
        if "torch" not in imported and (advice := advice_for(imported)):
            raise FileError(script, advice) from None
        raise
