"""`syncscope serve`: the upload page."""

from importlib.util import find_spec
from pathlib import Path

import click

from syncscope.errors import missing_extra

_POSITIVE = click.IntRange(min=1)


@click.command(short_help="Start the upload server.", context_settings={"show_default": True})
@click.option("--port", type=click.IntRange(0, 65535), default=8765, help="0 takes a free port.")
@click.option(
    "--data-dir",
    type=click.Path(file_okay=False, path_type=Path),
    default="syncscope-data",
    help="Where uploads are kept.",
)
@click.option("--host", default="127.0.0.1", help="The address to listen on. Any except loopback needs a token.")
@click.option("--token", envvar="SYNCSCOPE_TOKEN", show_envvar=True, help="The secret that visitors must give.")
@click.option("--allow-host", multiple=True, metavar="NAME", help="Another host name that the server accepts.")
@click.option("--max-upload-mb", type=_POSITIVE, default=2000, help="The largest upload.")
@click.option("--workers", type=_POSITIVE, default=2, help="Analyses at once.")
@click.option(
    "--time-limit", type=click.FloatRange(0, 1e6, min_open=True), default=600, help="Seconds for one analysis."
)
@click.option("--memory-limit-mb", type=_POSITIVE, default=4000, help="For each worker, on Linux.")
def command(
    port: int,
    data_dir: Path,
    host: str,
    token: str | None,
    allow_host: tuple[str, ...],
    max_upload_mb: int,
    workers: int,
    time_limit: float,
    memory_limit_mb: int,
) -> None:
    """Serve a page that takes traces, and shows, keeps and compares their reports."""
    if not (find_spec("flask") and find_spec("cheroot")):
        raise missing_extra("The server", "web")
    from syncscope.web.process import Limits
    from syncscope.web.server import Settings, serve

    limits = Limits(workers, time_limit, memory_limit_mb)
    serve(
        Settings(data_dir, host, port, token, allow_host, max_upload_mb, limits),
        lambda address: click.echo(f"Serving {address} with data in {data_dir}. Stop with Ctrl-C.", err=True),
    )
