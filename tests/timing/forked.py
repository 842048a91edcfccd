"""Runs `bench` with processes that are forked from one that has torch, which saves seconds for each.

All is real but the workspace: each run just gets an empty folder.
"""

import contextlib
import multiprocessing
import os
import runpy
import signal
import sys
import tempfile
import time
from pathlib import Path
from unittest import mock

import psutil

from syncscope import running, timing

_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload(["torch", "torch._dynamo"])


def _main(words, variables, folder):
    from syncscope.inside import agent

    os.environ.update(variables)
    os.chdir(folder)
    sys.argv, sys.stdout = list(words), open(os.devnull, "w")  # noqa: SIM115
    multiprocessing.set_start_method("fork", force=True)
    agent.install()
    runpy.run_path(words[0], run_name="__main__")


class _Program:
    def __init__(self, command, variables, folder):
        self._folder, self._project, self._began = Path(folder), command.directory.resolve(), time.monotonic()
        words = (str(command.script), *command.words[1:])
        self.process = _FORKS.Process(target=_main, args=(words, {**command.variables, **variables}, folder))
        self.process.start()

    exit_code = property(lambda self: self.process.exitcode)
    seconds = property(lambda self: time.monotonic() - self._began)
    stack = last_words = staticmethod(list)
    with_real_paths = staticmethod(str)

    def pause(self):
        self.signal(signal.SIGSTOP)

    def resume(self):
        self.signal(signal.SIGCONT)

    def signal(self, number):
        with contextlib.suppress(psutil.Error):
            for process in [parent := psutil.Process(self.process.pid), *parent.children()]:
                process.send_signal(number)

    def written(self):
        return {
            self._project / path.relative_to(self._folder): path for path in self._folder.rglob("*") if path.is_file()
        }


@contextlib.contextmanager
def _start(command, variables, *_):
    with tempfile.TemporaryDirectory() as folder:
        program = _Program(command, variables, folder)
        try:
            yield program
        finally:
            program.signal(signal.SIGKILL)
            program.process.join()


def bench(script, before, after, give_up=None, **settings):
    """`before` and `after` are each version's variables."""
    commands = [running.Command.parse([str(script)], variables=each) for each in (before, after)]
    with mock.patch.object(running, "start", _start):
        return timing.compare(*commands, timing.Settings(**settings), give_up=give_up)
