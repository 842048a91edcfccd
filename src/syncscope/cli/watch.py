"""`syncscope watch`: a report for each new trace in a log directory."""

import time
from contextlib import suppress
from pathlib import Path

import click

from syncscope.watch.layout import DEFAULT_FOLDER, DEFAULT_FORMATS, SUFFIXES


@click.command("watch", short_help="Write a report for each new trace in a log directory.")
@click.argument("logs", metavar="DIR", type=click.Path(exists=True, file_okay=False, path_type=Path))
@click.option(
    "-o",
    "--output",
    type=click.Path(file_okay=False, path_type=Path),
    help=f"The folder of reports.  [default: DIR/{DEFAULT_FOLDER}]",
)
@click.option(
    "--format",
    "formats",
    type=click.Choice(list(SUFFIXES)),
    multiple=True,
    default=DEFAULT_FORMATS,
    show_default=True,
    help="Give it once for each format.",
)
@click.option("--once", is_flag=True, help="Report what is there now, then exit.")
@click.option(
    "--interval",
    metavar="SECONDS",
    type=click.FloatRange(0.01, 86400),
    default=2,
    show_default=True,
    help="The time between scans.",
)
@click.option(
    "--patience",
    metavar="SECONDS",
    type=click.FloatRange(0),
    default=60,
    show_default=True,
    help="How long to wait for an unfinished file that does not change. Then it is reported as cut off or failed.",
)
def command(
    logs: Path, output: Path | None, formats: tuple[str, ...], once: bool, interval: float, patience: float
) -> None:
    """Write a report for each trace in DIR and its subfolders, with an index, until Ctrl-C.

    It waits for files that are still being written, continues after a bad one, and repeats no work after a restart.
    """
    from syncscope.read.files.log_directory import SETTLE_SECONDS
    from syncscope.render.plain import printable
    from syncscope.watch.folder import ReportFolder
    from syncscope.watch.watcher import Watcher

    folder = ReportFolder(output or logs / DEFAULT_FOLDER)
    folder.write_index()
    watcher = Watcher(logs, folder, formats, patience)
    click.echo(printable(f"Reports on {logs} are listed in {folder.path / 'index.html'}"), err=True)

    def scan() -> None:
        for entry in watcher.scan():
            click.echo(printable(f"{entry.state:9}{entry.trace}: {entry.message}"))

    if once:
        scan()
        if watcher.is_settling:
            time.sleep(SETTLE_SECONDS)
            scan()
        return
    with suppress(KeyboardInterrupt):  # Ctrl-C is how this ends.
        while True:
            scan()
            time.sleep(interval)
