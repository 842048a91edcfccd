"""Options that several commands take."""

import math

import click

format_option = click.option(
    "--format", "format_name", type=click.Choice(["text", "json"]), default="text", show_default=True
)
workers_option = click.option(
    "--workers", type=click.IntRange(min=1), help="Ranks to analyze at once.  [default: one for each core]"
)
scheduler_option = click.option("--scheduler", metavar="ADDRESS", help="Analyze the ranks on this Dask scheduler.")


def share(_context: click.Context, _parameter: click.Parameter, value: str | None) -> float | None:
    """Of a whole."""
    if value is not None and not 0 <= _number(value) <= 1:
        raise click.BadParameter(f"{value!r} is not a share from 0 to 1, such as 0.05 or 5%")
    return None if value is None else _number(value)


def change(_context: click.Context, _parameter: click.Parameter, value: str | None) -> float | None:
    """It may be over 100%. But a bare 5 is more likely meant as 5% than as 500%."""
    if value is not None and not 0 <= _number(value) < (math.inf if value.endswith("%") else 1):
        raise click.BadParameter(f"{value!r} is not a share such as 0.05 or 5%")
    return None if value is None else _number(value)


def _number(share: str) -> float:
    try:
        return float(share.removesuffix("%")) / (100 if share.endswith("%") else 1)
    except ValueError:
        return math.nan
