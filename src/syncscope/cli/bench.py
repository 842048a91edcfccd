"""`syncscope bench`: time two versions of a script against each other."""

import math
import shlex
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

from syncscope.cli.output import emit, output_option, refuse_overwrite, terminal_style
from syncscope.timing.versions import STEP_CHOICES, Settings, Version

if TYPE_CHECKING:
    from syncscope.timing.rounds import Progress

_EXIT_CODES = {"passed": 0, "failed": 1, "cannot-tell": 3}
_INTERRUPTED = 130


def _share(ctx: click.Context, param: click.Parameter, value: str | None) -> float | None:
    if value is None:
        return None
    try:
        share = float(value[:-1]) / 100 if value.endswith("%") else float(value)
    except ValueError:
        share = math.nan
    # A bare 5 is more likely meant as 5% than as 500%.
    if not 0 <= share < (math.inf if value.endswith("%") else 1):
        raise click.BadParameter(f"{value!r} is not a share such as 0.05 or 5%")
    return share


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


@click.command("bench", context_settings={"allow_interspersed_args": False})
@click.option("--before-args", metavar="TEXT", default="", callback=_words, help="More arguments for BEFORE alone.")
@click.option("--after-args", metavar="TEXT", default="", callback=_words, help="More arguments for AFTER alone.")
@click.option("--before-env", metavar="NAME=VALUE", multiple=True, callback=_variables, help="A variable for BEFORE.")
@click.option("--after-env", metavar="NAME=VALUE", multiple=True, callback=_variables, help="A variable for AFTER.")
@click.option("-m", "is_module", is_flag=True, help="BEFORE and AFTER are modules, as with python -m.")
@click.option("--budget", metavar="SECONDS", type=float, help="In all.  [default: 120 to 600, as the scripts need]")
@click.option(
    "--precision",
    metavar="SHARE",
    default=f"{Settings.precision:.0%}",
    callback=_share,
    show_default=True,
    help="Stop once the interval reaches this far to each side.",
)
@click.option("--max-slowdown", metavar="SHARE", callback=_share, help="Fail if AFTER is slower by more: 0.05 or 5%.")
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
@click.option("--write-checkpoints", is_flag=True, help="Let torch.save write where the script says.")
@click.option(
    "--format", "format_name", type=click.Choice(["text", "json", "markdown"]), default="text", show_default=True
)
@output_option
@click.argument("before")
@click.argument("rest", metavar="AFTER [ARG]...", nargs=-1, type=click.UNPROCESSED)
def command(before: str, rest: tuple[str, ...], format_name: str, output: Path | None, **options: Any) -> None:
    """Time two versions of a script against each other, and compare what they compute.

    Each runs several times for a few seconds, so its side effects repeat. Options come first: all that follows AFTER
    goes to both scripts. REVISION:SCRIPT names a script in git.

    \b
        syncscope bench train.py faster.py --epochs 3
        syncscope bench --max-slowdown 5% main:train.py train.py
        syncscope bench --after-args "--workers 8" train.py

    Exits with 1 if the gate fails, 2 on bad input or if a script fails, and 3 if the gate cannot tell.
    """
    from syncscope.render.bench import render_bench
    from syncscope.render.plain import printable
    from syncscope.timing.rounds import compare
    from syncscope.timing.trial import ScriptError

    old, new = _versions(before, rest, options)
    settings = Settings(
        seed=not options.pop("no_seed"), keep_checkpoints=not options.pop("write_checkpoints"), **options
    )
    refuse_overwrite(output, [old.script, new.script])
    for misplaced in {"--format", "--budget", "--max-slowdown", "--step-on"}.intersection(rest):
        click.echo(f"syncscope: {misplaced} goes to the scripts; if it is for bench, put it before them", err=True)
    try:
        with _terminating_as_interrupt(), _progress_bar() as progress:
            result = compare(old, new, settings, progress)
    except ScriptError as error:
        click.echo("\n    ".join(map(printable, [f"Error: {error.summary}", *error.output])), err=True)
        raise SystemExit(2) from None
    except KeyboardInterrupt:
        click.echo("Interrupted before each version had run once.", err=True)
        raise SystemExit(_INTERRUPTED) from None

    if output:  # First, so that minutes of timing are not lost to a file that cannot be written
        click.echo(render_bench(result, "text"), err=True, nl=False)
    emit(render_bench(result, format_name, *terminal_style(output)), output)
    if result.ended_by == "interrupt":
        raise SystemExit(_INTERRUPTED)
    raise SystemExit(_EXIT_CODES[result.gate.outcome] if result.gate else 0)


def _versions(before: str, rest: tuple[str, ...], options: dict[str, Any]) -> list[Version]:
    """Takes the options that describe them out of `options`."""
    sides = [(options.pop(f"{side}_args"), options.pop(f"{side}_env")) for side in ("before", "after")]
    if rest and not rest[0].startswith("-"):
        after, shared = rest[0], rest[1:]
    elif sides[0] != sides[1]:
        after, shared = before, rest
    else:
        raise click.UsageError("Name a second script after the first, or tell two runs apart with --after-args.")
    is_module = options.pop("is_module")
    shared = shared[1:] if shared[:1] == ("--",) else shared
    return [
        Version.named(name, [*shared, *arguments], variables, is_module)
        for name, (arguments, variables) in zip((before, after), sides, strict=True)
    ]


@contextmanager
def _terminating_as_interrupt() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


@contextmanager
def _progress_bar() -> Iterator[Callable[["Progress"], None]]:
    """In a log, a line for each round."""
    from rich import console, progress

    from syncscope.render.bench import speedup_with_range

    columns = (progress.BarColumn(), progress.TimeElapsedColumn(), progress.TextColumn("{task.description}"))
    # No thread refreshes it: it would take time from the scripts.
    bar = progress.Progress(*columns, console=console.Console(stderr=True), transient=True, auto_refresh=False)
    task, logged = bar.add_task("", total=1), set()

    def show(state: "Progress") -> None:
        so_far = state.so_far
        known = f"{speedup_with_range(so_far)} after round {so_far.rounds}" if so_far else "finding the steps to time"
        if sys.stderr.isatty():
            bar.start()
            bar.update(task, completed=state.done, description=f"{state.side:6}  {known}", refresh=True)
        elif known not in logged:
            logged.add(known)
            click.echo(f"syncscope: {known}", err=True)

    try:
        yield show
    finally:
        if bar.live.is_started:
            bar.stop()
