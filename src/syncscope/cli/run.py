"""`syncscope run`: record an unchanged program, and report on it."""

import re
import signal
import sys
import time
from dataclasses import replace
from pathlib import Path

import click

from syncscope.cli.interrupts import terminating_as_interrupt
from syncscope.errors import FileError, SyncscopeError
from syncscope.inside.orders import STEP_SOURCES
from syncscope.inside.recorder.other_frameworks import advice_for
from syncscope.inside.recorder.reporting import is_reporting_rank, print_report
from syncscope.inside.recorder.settings import Settings, Steps, make_directory, require_torch, say
from syncscope.running import Command
from syncscope.running.foreground import exit_like
from syncscope.running.recording import record

_NOTHING_RECORDED = 2


@click.command(
    short_help="Record an unchanged program, and print the report.",
    context_settings={"allow_interspersed_args": False, "show_default": True},
)
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    default="syncscope-traces",
    help="The folder for the traces, one for each rank.",
)
@click.option("-m", "is_module", is_flag=True, help="COMMAND is a module, as with python -m.")
@click.option(
    "--steps",
    type=click.IntRange(1),
    help=f"Steps to record, {Settings.steps} by default. If set, no later steps replace them.",
)
@click.option(
    "--skip",
    type=click.IntRange(0),
    help=f"Steps to skip at the start, {Settings.skip} by default. If set, no later steps are recorded.",
)
@click.option(
    "--timed",
    type=click.IntRange(0),
    help=f"Steps to time with no profiler, {Settings.timed} by default. If set, no later steps are recorded.",
)
@click.option(
    "--step-on",
    type=click.Choice(["auto", *STEP_SOURCES, "none"]),
    default="auto",
    help="What ends a step. With none, the whole program is recorded.",
)
@click.option("--stop", is_flag=True, help="End the program once the steps are recorded, and keep none of its writes.")
@click.option("--write-checkpoints", is_flag=True, help="With --stop, let the program write its files for real.")
@click.option("--source-text/--no-source-text", default=True, help="Keep the text of each sync's lines in the trace.")
@click.option("--with-stack", is_flag=True, help="Also record every Python call, which slows the steps.")
@click.option("--record-shapes", is_flag=True, help="Also record each operator's input shapes, for FLOP/s.")
@click.option("--profile-memory", is_flag=True, help="Also record each allocation, for the memory curve.")
@click.option("--whole-run/--no-whole-run", default=True, help="Time every step of the run, and count its syncs.")
@click.argument("words", metavar="COMMAND...", required=True, nargs=-1, type=click.UNPROCESSED)
def command(
    output: Path,
    is_module: bool,
    steps: int | None,
    skip: int | None,
    timed: int | None,
    step_on: str,
    stop: bool,
    write_checkpoints: bool,
    words: tuple[str, ...],
    **options: bool,
) -> None:
    """Watch an unchanged program, record a few of its steps, and print the report.

    COMMAND is a script, or any command that starts Python. Options come before it.

    \b
        syncscope run -o out train.py --epochs 3
        syncscope run --stop torchrun --nproc-per-node 4 train.py

    The exit code is the program's. It is 2 if the program ends well and nothing was recorded.
    """
    program = Command.parse(words, is_module)
    if program.implied and program.argv[0] == sys.executable:
        _require_torch_for(program)
        if "-u" in sys.orig_argv[1:2]:  # torchrun asks for it.
            program = replace(program, argv=(sys.executable, "-u", *program.argv[1:]), implied=2)
    recorded_steps: Steps = None if step_on == "none" else steps or "auto"
    settings = Settings.chosen(make_directory(output), recorded_steps, skip, timed, **options)
    began_ns = time.time_ns()
    with terminating_as_interrupt():
        outcome = record(program, settings, step_on, stop=stop, protected=not write_checkpoints)
    code = outcome.exit_code
    # A program that was told to end has no time for a report. After a failure, other ranks may wait for this one.
    if is_reporting_rank() and code != -signal.SIGTERM and not print_report(settings.directory, began_ns, not code):
        say(f"there is no trace to report on. {outcome.why_no_trace}".strip())
        code = code or _NOTHING_RECORDED
    exit_like(code)


def _require_torch_for(program: Command) -> None:
    """Installing torch would not help a script of another framework."""
    try:
        require_torch()
    except SyncscopeError:
        source = program.script.read_text(errors="replace") if program.script else ""
        imported = re.findall(r"^\s*(?:import|from)\s+(\w+)", source, re.MULTILINE)
        if "torch" not in imported and (advice := advice_for(imported)):
            raise FileError(program.words[0], advice) from None
        raise
