"""Runs a command as the user's real run: with our terminal, our files and the signals that we get."""

import contextlib
import os
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import NoReturn

from syncscope.errors import FileError
from syncscope.running.command import Command
from syncscope.running.environment import environment_of

_PASSED_ON = ("SIGINT", "SIGTERM", "SIGHUP", "SIGQUIT", "SIGUSR1", "SIGUSR2")
_WITNESS_SECONDS = 0.2


def run_in_foreground(command: Command, variables: Mapping[str, str]) -> int:
    """The exit code, which is negative for a signal."""
    with contextlib.ExitStack() as stack:
        environment = stack.enter_context(environment_of(command, variables))
        try:
            process = subprocess.Popen(
                command.argv,
                env=environment,
                cwd=command.directory,
                close_fds=False,
                preexec_fn=_die_with_parent if sys.platform == "linux" else None,
            )
        except OSError as error:
            raise FileError(command.argv[0], f"cannot be started: {error.strerror}") from None
        if sys.platform == "win32":
            stack.callback(signal.signal, signal.SIGINT, signal.signal(signal.SIGINT, signal.SIG_IGN))
        else:
            relay = stack.enter_context(contextlib.closing(_Relay(process.pid)))
            for number in (getattr(signal, name) for name in _PASSED_ON):
                stack.callback(signal.signal, number, signal.signal(number, relay.pass_on))
        return process.wait()


def exit_like(code: int) -> NoReturn:
    """A shell or a scheduler can then tell that the program died of a signal."""
    if code < 0:
        with contextlib.suppress(OSError):
            signal.signal(-code, signal.SIG_DFL)
        signal.raise_signal(-code)
    raise SystemExit(code)


class _Relay:
    """Ctrl-C and most schedulers signal a whole group. A trainer that got the signal twice would not save.

    So a witness waits in the group. If the signal kills it, the program has had the signal too.
    """

    def __init__(self, program: int) -> None:
        self._program = program
        self._witness = self._new_witness()

    def pass_on(self, number: int, _frame: object) -> None:
        try:
            self._witness.wait(_WITNESS_SECONDS)
        except subprocess.TimeoutExpired:
            with contextlib.suppress(OSError):
                os.kill(self._program, number)
        else:
            self.close()
            self._witness = self._new_witness()

    def close(self) -> None:
        self._witness.communicate()

    @staticmethod
    def _new_witness() -> "subprocess.Popen[bytes]":
        waits = (
            "import os, signal as s\n"
            f"for name in {_PASSED_ON}: s.signal(getattr(s, name), lambda *_: os._exit(0))\n"
            "os.read(0, 1)"
        )
        quiet = subprocess.DEVNULL
        return subprocess.Popen([sys.executable, "-IS", "-c", waits], stdin=subprocess.PIPE, stdout=quiet, stderr=quiet)


def _die_with_parent() -> None:
    from syncscope.running.keeper import libc

    libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
