"""`syncscope bench`: time two versions of a script against each other."""

import click

from syncscope.errors import SyncscopeError


@click.command("bench", context_settings={"allow_interspersed_args": False}, hidden=True)
@click.argument("before")
@click.argument("after")
@click.argument("arguments", nargs=-1, type=click.UNPROCESSED)
def command(before: str, after: str, arguments: tuple[str, ...]) -> None:
    """Time two versions of a script against each other."""
    raise SyncscopeError("bench cannot time scripts yet")
