"""The `syncscope` command. Each subcommand is the `command` of the module with its name."""

import atexit
import gc
import importlib
import os

import click

from syncscope._version import __version__
from syncscope.cli.failures import plain_failures

_COMMANDS = (
    "analyze",
    "explain",
    "what-if",
    "path",
    "export",
    "scaling",
    "run",
    "check",
    "diff",
    "bench",
    "fix",
    "watch",
    "serve",
)


class _Commands(click.Group):
    """Imports a subcommand only when it is called, to keep start-up short."""

    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(_COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in _COMMANDS:
            return None
        command: click.Command = importlib.import_module(f"{__name__}.{cmd_name.replace('-', '_')}").command
        return command

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        with plain_failures():
            return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        with plain_failures():
            return super().invoke(ctx)


@click.group(cls=_Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(__version__, prog_name="syncscope")
@click.pass_context
def main(context: click.Context) -> None:
    """Find where the host stops running ahead of the GPU, and what each fix will gain."""
    # Imports make many objects and no garbage. Looking for it, at start-up and at exit, is a tenth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    # OpenBLAS's threads are slow to start and of no use here. A script that is run must not inherit the setting.
    if context.invoked_subcommand not in ("run", "bench", "fix"):
        os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
