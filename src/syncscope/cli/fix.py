"""`syncscope fix`: write the patch, time it, and check that the results agree."""

import importlib.util
import os
import shutil
import sys
from pathlib import Path
from typing import TYPE_CHECKING

import click

from syncscope.cli.bench import _terminating_as_interrupt
from syncscope.cli.output import emit, output_option, progress_bar, refuse_overwrite
from syncscope.errors import FileError, missing_extra
from syncscope.inside.recorder.settings import require_torch, say
from syncscope.timing.versions import STEP_CHOICES, Settings, Version

if TYPE_CHECKING:
    from syncscope.findings.fixes import Fixed

_Result = tuple["Fixed", dict[Path, str], dict[Path, str]]  # With the files' old and new text
_INTERRUPTED = 130
_OWN_OPTIONS = ("--apply", "--unsafe-fixes", "--budget", "--from")


@click.command("fix", context_settings={"allow_interspersed_args": False})
@click.option("--from", "recording", metavar="RECORDING", help="Run nothing: print every edit for it, untimed.")
@click.option("--unsafe-fixes", "unsafe", is_flag=True, help="Also change rounding, random streams, checks or logs.")
@click.option("--apply", is_flag=True, help="Write the edits to the files.")
@click.option("--budget", metavar="SECONDS", type=float, default=600, show_default=True, help="In all.")
@click.option("--step-on", type=click.Choice(STEP_CHOICES), default="auto", help="What ends a step, as for bench.")
@click.option("--format", "format_name", type=click.Choice(["diff", "json"]), default="diff", show_default=True)
@output_option
@click.argument("script", required=False)
@click.argument("arguments", metavar="[ARG]...", nargs=-1, type=click.UNPROCESSED)
def command(
    recording: str | None,
    unsafe: bool,
    apply: bool,
    budget: float,
    step_on: str,
    format_name: str,
    output: Path | None,
    script: str | None,
    arguments: tuple[str, ...],
) -> None:
    """Write edits for a script, time them, and print a diff of those that are faster and compute the same.

    The script runs several times for a few steps, so its side effects repeat. Options come first: all that follows
    SCRIPT goes to the script. The diff goes to standard output, and what was kept and why to standard error.

    \b
        syncscope fix train.py --epochs 3
        syncscope fix --unsafe-fixes --apply train.py
        syncscope fix --from syncscope-traces | git apply
    """
    from syncscope.findings.document import encode_json

    if importlib.util.find_spec("libcst") is None:
        raise missing_extra("syncscope fix", "fix")
    refuse_overwrite(output, filter(None, [recording, script]))
    if recording is not None and not arguments:
        fixed, original, edited = _from_recording(recording, script, unsafe)
    elif recording is None and script is not None:
        fixed, original, edited = _search(Version(script, arguments), Settings(budget, step_on=step_on), unsafe)
    else:
        raise click.UsageError("Name a script after the options, or a recording with --from, which takes no arguments.")

    refuse_overwrite(output, map(str, original))
    try:
        emit(encode_json(fixed).decode() if format_name == "json" else fixed.diff, output)
    except FileError:  # Minutes of timing must not be lost.
        emit(fixed.diff, None)
        raise
    _summarize(fixed)
    if fixed.ended_by == "interrupt":
        raise SystemExit(_INTERRUPTED)
    if apply and edited:
        from syncscope.fixing.files import write_edits

        write_edits(original, edited)
        click.echo(f"Wrote {', '.join(path.name for path in edited)}.", err=True)


def _from_recording(recording: str, script: str | None, unsafe: bool) -> _Result:
    from syncscope.analysis import analyze_paths
    from syncscope.findings.fixes import Attempt, Fixed
    from syncscope.fixing.describing import described
    from syncscope.fixing.matching import recorded_frames
    from syncscope.fixing.patch import unified_diff
    from syncscope.fixing.proposals import propose
    from syncscope.fixing.rewrite import rewritten

    root = Path.cwd().resolve()
    path = _script(script, root) if script else None
    with progress_bar() as progress:
        analysis = analyze_paths([recording], progress)
    if len(analysis.files) > 1 and not analysis.report.job:
        raise FileError(recording, f"it holds {len(analysis.files)} recordings; name one, such as {analysis.files[-1]}")
    if (proposals := propose(analysis, root, unsafe=unsafe, script=path)) is None:
        if name := next(iter(recorded_frames(analysis)), None):
            raise FileError(recording, f"its source, {name}, is not in the working directory; run this in the project")
        raise FileError(
            recording,
            "it holds no line of your source. Record with syncscope run, or name the script after the options for "
            "the edits that need no line",
        )
    edited = rewritten(proposals.edits)
    original = {path: proposals.texts[path] for path in edited}
    attempt = Attempt(edits=[described(edit, root) for edit in proposals.edits], outcome="untimed")
    fixed = Fixed(diff=unified_diff(root, original, edited), attempts=[attempt] * bool(edited), left=proposals.left)
    return fixed, original, edited


def _search(version: Version, settings: Settings, unsafe: bool) -> _Result:
    from syncscope.fixing.search import Search
    from syncscope.render.plain import printable
    from syncscope.timing.trial import ScriptError

    here, folder = Path.cwd().resolve(), Path(version.script).resolve().parent
    root = here if folder.is_relative_to(here) else folder
    _script(version.script, root)
    require_torch()
    for misplaced in filter(version.arguments.__contains__, _OWN_OPTIONS):
        say(f"{misplaced} goes to the script; if it is for fix, put it before the script")
    say(
        f"{version.script} will run several times for a few steps each, for up to {settings.budget:g} s. Its side "
        "effects repeat, such as logs and files that it writes; torch.save is diverted. Ctrl-C gives the best patch "
        "so far."
    )
    search = Search(version, root, settings, unsafe=unsafe, tell=say)
    try:
        with _terminating_as_interrupt():
            fixed = search.run()
    except ScriptError as error:
        click.echo("\n    ".join(map(printable, [f"Error: {error.summary}", *error.output])), err=True)
        raise SystemExit(2) from None
    if root != here and fixed.diff:
        fixed.notes.append(f"The diff's paths begin in {root}.")
    return fixed, search.original, search.edited


def _script(name: str, root: Path) -> Path:
    from syncscope.fixing.files import is_editable

    if not Path(name).is_file():
        raise FileError(name, "not a script; leave it out" if name in ("python", "python3") else "no such file")
    if not is_editable(Path(name), root):
        raise FileError(name, "only .py files of the project are edited, and none that is installed")
    return Path(name).resolve()


def _summarize(fixed: "Fixed") -> None:
    from syncscope.render.fixes import render_fixed
    from syncscope.render.terminal import DEFAULT_WIDTH

    is_terminal = sys.stderr.isatty()
    width = min(max(shutil.get_terminal_size().columns, 60), DEFAULT_WIDTH) if is_terminal else DEFAULT_WIDTH
    click.echo(render_fixed(fixed, width, is_terminal and not os.environ.get("NO_COLOR")), err=True, nl=False)
