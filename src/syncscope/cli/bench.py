"""`syncscope bench`: time two versions of a script against each other."""

import os
import shlex
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from syncscope.cli.failures import GATE_EXIT_CODES, INTERRUPTED, stop_with_output
from syncscope.cli.interrupts import terminating_as_interrupt
from syncscope.cli.options import change
from syncscope.cli.output import emit, output_option, refuse_overwrite, terminal_style
from syncscope.timing import STEP_CHOICES, ScriptError, Settings

if TYPE_CHECKING:
    from syncscope.running import Command
    from syncscope.timing import Progress


def _words(ctx: click.Context, param: click.Parameter, value: str) -> list[str]:
    try:
        return shlex.split(value)
    except ValueError as error:
        raise click.BadParameter(f"{value!r}: {error}") from None


def _variables(ctx: click.Context, param: click.Parameter, values: tuple[str, ...]) -> dict[str, str]:
    for value in values:
        if value.find("=") < 1:
            raise click.BadParameter(f"{value!r} is not NAME=VALUE")
    return dict(value.split("=", 1) for value in values)


@click.command(
    "bench",
    short_help="Time two versions, and compare their results.",
    context_settings={"allow_interspersed_args": False},
)
@click.option("--before-args", metavar="TEXT", default="", callback=_words, help="More arguments for BEFORE alone.")
@click.option("--after-args", metavar="TEXT", default="", callback=_words, help="More arguments for AFTER alone.")
@click.option("--before-env", metavar="NAME=VALUE", multiple=True, callback=_variables, help="A variable for BEFORE.")
@click.option("--after-env", metavar="NAME=VALUE", multiple=True, callback=_variables, help="A variable for AFTER.")
@click.option("-m", "is_module", is_flag=True, help="BEFORE and AFTER are modules, as with python -m.")
@click.option(
    "--budget", metavar="SECONDS", type=float, help="In all.  [default: about 60, and up to 600 for slow programs]"
)
@click.option(
    "--precision",
    metavar="SHARE",
    default=f"{Settings.precision:.0%}",
    callback=change,
    show_default=True,
    help="Stop once the interval reaches this far to each side.",
)
@click.option("--max-slowdown", metavar="SHARE", callback=change, help="Fail if AFTER is slower by more: 0.05 or 5%.")
@click.option("--steps", metavar="N", type=click.IntRange(1), help="Time at least this many steps in each process.")
@click.option(
    "--step-on",
    type=click.Choice(STEP_CHOICES),
    default="auto",
    show_default=True,
    help="What ends a step. With none, whole runs are timed.",
)
@click.option(
    "--timeout",
    metavar="SECONDS",
    type=float,
    default=Settings.timeout,
    show_default=True,
    help="A script that takes no step for so long has hung.",
)
@click.option("--no-seed", is_flag=True, help="Do not seed the random generators of scripts that set no seeds.")
@click.option("--write-checkpoints", is_flag=True, help="Let the programs write your files for real.")
@click.option(
    "--format",
    "format_name",
    type=click.Choice(["text", "json", "markdown", "html"]),
    default="text",
    show_default=True,
)
@output_option
@click.argument("before")
@click.argument("rest", metavar="[AFTER] [ARG]...", nargs=-1, type=click.UNPROCESSED)
def command(before: str, rest: tuple[str, ...], format_name: str, output: Path | None, **options: Any) -> None:
    """Time two versions of a program against each other, and compare what they compute.

    Each runs several times for a few seconds, in a workspace that protects your files. Options come first: all that
    follows AFTER goes to both. REVISION:SCRIPT names a script in git.

    \b
        syncscope bench train.py faster.py --epochs 3
        syncscope bench --max-slowdown 5% main:train.py train.py
        syncscope bench --after-args "--workers 8" torchrun --nproc-per-node 2 train.py
        syncscope bench "accelerate launch old.py" "accelerate launch new.py"

    Exits with 1 if the gate fails, 2 on bad input or if a script fails, and 3 if the gate cannot tell.
    """
    from syncscope.render.bench import render_bench
    from syncscope.timing import compare

    old, new = _versions(before, rest, options)
    settings = Settings(
        seed=not options.pop("no_seed"), keep_checkpoints=not options.pop("write_checkpoints"), **options
    )
    refuse_overwrite(output, filter(os.path.isfile, [*old.words, *new.words]))
    diff = _script_diff(old, new) if format_name == "html" else ""  # Now, since a script may be edited meanwhile
    for misplaced in {"--format", "--budget", "--max-slowdown", "--step-on"}.intersection(rest):
        click.echo(f"syncscope: {misplaced} goes to the scripts; if it is for bench, put it before them", err=True)
    try:
        with terminating_as_interrupt(), _progress_bar() as progress:
            result = compare(old, new, settings, progress)
    except ScriptError as error:
        stop_with_output(error.summary, error.output)
    except KeyboardInterrupt:
        click.echo("Interrupted before each version had run once.", err=True)
        raise SystemExit(INTERRUPTED) from None

    if output:  # First, so that minutes of timing are not lost to a file that cannot be written
        click.echo(render_bench(result, "text"), err=True, nl=False)
    if format_name == "html":
        from syncscope.render.results import render_bench_html

        emit(render_bench_html(result, diff), output)
    else:
        emit(render_bench(result, format_name, *terminal_style(output)), output)
    if result.ended_by == "interrupt":
        raise SystemExit(INTERRUPTED)
    raise SystemExit(GATE_EXIT_CODES[result.gate.outcome] if result.gate else 0)


def _script_diff(before: "Command", after: "Command") -> str:
    """A patch for the first script. Other files stay out of a page that gets passed on: settings may hold secrets."""
    from syncscope.source.patch import unified_diff
    from syncscope.support.masking import mask_source

    def text(command: "Command", script: Path) -> str:
        content = command.sources.get(script.resolve()) or script.read_bytes()
        return mask_source(content if isinstance(content, str) else content.decode(errors="replace"))

    if not (before.script and after.script):
        return ""
    path = before.script.resolve()
    root = Path.cwd().resolve() if path.is_relative_to(Path.cwd().resolve()) else path.parent
    return unified_diff(root, {path: text(before, before.script)}, {path: text(after, after.script)})


def _versions(before: str, rest: tuple[str, ...], options: dict[str, Any]) -> list["Command"]:
    """Takes the options that describe them out of `options`."""
    from syncscope.timing.versions import version_named

    sides = [(options.pop(f"{side}_args"), options.pop(f"{side}_env")) for side in ("before", "after")]
    is_module = options.pop("is_module")
    if rest and _names_a_second_version(before, rest[0], is_module, sides_differ=sides[0] != sides[1]):
        after, shared = rest[0], rest[1:]
    elif sides[0] != sides[1]:
        after, shared = before, rest
    else:
        raise click.UsageError(
            "Name a second script after the first, or give two commands, each in quotes, or tell two runs of one "
            "command apart with --after-args or --after-env."
        )
    shared = shared[1:] if shared[:1] == ("--",) else shared
    return [
        version_named(name, [*shared, *arguments], variables, is_module)
        for name, (arguments, variables) in zip((before, after), sides, strict=True)
    ]


def _names_a_second_version(before: str, word: str, is_module: bool, sides_differ: bool) -> bool:
    """If not, `word` is the first argument of the only command, as in `accelerate launch` or `train.py 100`."""
    if word.startswith("-"):
        return False
    if is_module:
        return "=" not in word and (not sides_differ or all(map(str.isidentifier, word.rpartition(":")[2].split("."))))
    if " " in before.strip() and not os.path.exists(before):
        return True
    if shutil.which(before) and not before.endswith((".py", ".sh")):
        return not sides_differ and bool(shutil.which(word)) and not word.endswith((".py", ".sh"))
    return not sides_differ or word.endswith((".py", ".sh"))


@contextmanager
def _progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """In a log, a line for each stage and each new estimate."""
    from rich import console, progress

    from syncscope.render.bench import speedup_with_range

    columns = (progress.BarColumn(), progress.TimeElapsedColumn(), progress.TextColumn("{task.description}"))
    # No thread refreshes it: it would take time from the scripts.
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, auto_refresh=False)
    task, logged = bar.add_task("", total=1), set()

    def show(state: "Progress") -> None:
        so_far = state.so_far
        known = state.stage + (f": {speedup_with_range(so_far)} so far" if so_far and so_far.speedup_range else "")
        if sys.stderr.isatty():
            bar.start()
            bar.update(task, completed=state.done, description=known, refresh=True)
        elif known not in logged:
            logged.add(known)
            click.echo(f"syncscope: {known}", err=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
