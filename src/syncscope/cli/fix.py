"""`syncscope fix`: write the patch, time it, and check that the results agree."""

import importlib.util
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from syncscope.cli.failures import INTERRUPTED, stop_with_output
from syncscope.cli.interrupts import terminating_as_interrupt
from syncscope.cli.output import emit, output_option, progress_bar, refuse_overwrite, terminal_style
from syncscope.errors import FileError, missing_extra
from syncscope.inside.orders import STEP_SOURCES
from syncscope.inside.recorder.settings import require_torch, say

if TYPE_CHECKING:
    from syncscope.findings.fixes import Fixed
    from syncscope.fixing.outcome import Result
    from syncscope.running import Command
    from syncscope.timing import Settings

_EXTRA = ("yaml", "tomlkit")
_OWN_OPTIONS = ("--apply", "--unsafe-fixes", "--budget", "--from")


@click.command(
    "fix",
    short_help="Write a patch, time it, and check its results.",
    context_settings={"allow_interspersed_args": False},
)
@click.option("--from", "recording", metavar="RECORDING", help="Run nothing: print every edit for it, untimed.")
@click.option("--unsafe-fixes", "unsafe", is_flag=True, help="Also change rounding, random streams, checks or logs.")
@click.option("--apply", is_flag=True, help="Write the edits to the files.")
@click.option("-m", "is_module", is_flag=True, help="COMMAND is a module, as with python -m.")
@click.option("--budget", metavar="SECONDS", type=float, default=600, show_default=True, help="In all.")
@click.option(
    "--step-on",
    type=click.Choice(["auto", *STEP_SOURCES, "none"]),
    default="auto",
    help="What ends a step, as for bench.",
)
@click.option("--write-checkpoints", is_flag=True, help="Let the program write its files for real.")
@click.option("--format", "format_name", type=click.Choice(["diff", "json", "html"]), default="diff", show_default=True)
@output_option
@click.argument("words", metavar="[COMMAND]...", nargs=-1, type=click.UNPROCESSED)
def command(
    recording: str | None,
    unsafe: bool,
    apply: bool,
    is_module: bool,
    budget: float,
    step_on: str,
    write_checkpoints: bool,
    format_name: str,
    output: Path | None,
    words: tuple[str, ...],
) -> None:
    """Write edits for a program, time them, and print a diff of those that are faster and compute the same.

    COMMAND is a script, or any command that starts Python. Options come before it. It runs several times for a few
    steps, and none of its writes are kept. The diff goes to standard output, and what was kept and why to standard
    error.

    \b
        syncscope fix train.py --epochs 3
        syncscope fix --unsafe-fixes --apply -m lab.train --config base.yaml
        syncscope fix --from syncscope-traces | git apply
    """
    if not all(map(importlib.util.find_spec, _EXTRA)):
        raise missing_extra("syncscope fix", "fix")
    refuse_overwrite(output, filter(None, [recording, *filter(os.path.isfile, words)]))
    if recording is not None and len(words) <= 1 and not is_module:
        result = _from_recording(recording, words[0] if words else None, unsafe)
    elif recording is None and words:
        from syncscope.running import Command
        from syncscope.timing import Settings

        settings = Settings(budget=budget, step_on=step_on, keep_checkpoints=not write_checkpoints)
        result = _search(Command.parse(words, is_module), settings, unsafe, apply)
    else:
        raise click.UsageError(
            "Name a command after the options, or a recording with --from, which takes no arguments."
        )

    fixed = result.fixed
    try:
        refuse_overwrite(output, map(str, result.edited))
        emit(_rendered(fixed, format_name), output)
    except FileError:  # Minutes of timing must not be lost.
        emit(fixed.diff, None)
        raise
    _summarize(fixed)
    if fixed.ended_by == "interrupt":
        raise SystemExit(INTERRUPTED)
    if apply and result.edited:
        from syncscope.fixing.ways import refuse_read_only
        from syncscope.source.files import write_edits

        refuse_read_only(result.edited)
        write_edits(result.original, result.edited)
        click.echo(f"Wrote {', '.join(os.path.relpath(path) for path in result.edited)}.", err=True)


def _rendered(fixed: "Fixed", format_name: str) -> str:
    from syncscope.findings.document import encode_json

    if format_name == "html":
        from syncscope.render.results import render_fix_html

        return render_fix_html(fixed)
    return encode_json(fixed).decode() if format_name == "json" else fixed.diff


def _from_recording(recording: str, script: str | None, unsafe: bool) -> "Result":
    from syncscope.analysis import analyze_paths
    from syncscope.fixing.ways import fix_from

    with progress_bar() as progress:
        analysis = analyze_paths([recording], progress)
    if len(analysis.files) > 1 and not analysis.report.job:
        raise FileError(recording, f"it holds {len(analysis.files)} recordings; name one, such as {analysis.files[-1]}")
    return fix_from(analysis, recording, script, unsafe=unsafe)


def _search(program: "Command", settings: "Settings", unsafe: bool, apply: bool) -> "Result":
    from syncscope.fixing.ways import fix
    from syncscope.render.plain import printable
    from syncscope.timing import ScriptError

    if program.implied and program.argv[0] == sys.executable:
        require_torch()
    for misplaced in filter(program.words.__contains__, _OWN_OPTIONS):
        say(f"{misplaced} goes to the program; if it is for fix, put it before the command")
    writes = "None of its writes are kept" if settings.keep_checkpoints else "It writes its files for real each time"
    say(
        f"{program.label} will run several times for a few steps each, for up to {settings.budget:g} s. {writes}. "
        "Ctrl-C gives the best patch so far."
    )
    try:
        with terminating_as_interrupt():
            return fix(program, settings, unsafe=unsafe, will_write=apply, tell=lambda text: say(printable(text)))
    except ScriptError as error:
        stop_with_output(error.summary, error.output)


def _summarize(fixed: "Fixed") -> None:
    from syncscope.render.fixes import render_fixed

    click.echo(render_fixed(fixed, *terminal_style(stream=sys.stderr)), err=True, nl=False)
