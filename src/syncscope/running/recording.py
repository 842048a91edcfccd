"""Runs a command with the recorder in it: for real, or as a trial that ends once its steps are recorded."""

import math
import os
import shutil
import sys
import tempfile
import time
from dataclasses import dataclass, replace
from pathlib import Path

from syncscope.inside.orders import variables_for
from syncscope.inside.recorder.launch import NO_TORCH, orders_for
from syncscope.inside.recorder.notes import LOOPING, NO_TRACE, STOPPED, Notes
from syncscope.inside.recorder.reporting import is_reporting_rank
from syncscope.inside.recorder.settings import TRACE_SUFFIX, Settings, make_directory, say
from syncscope.running import local_ranks, scratch
from syncscope.running.command import Command
from syncscope.running.foreground import run_in_foreground
from syncscope.running.program import Program, start

_POLL_SECONDS = 0.1
_OTHER_RANKS_SECONDS = 60
_NO_AGENT = (
    "No Python of version 3.10 or later started with the recorder. "
    "The command must keep what PYTHONPATH holds, and must not pass -I, -E or -S to Python."
)


@dataclass(frozen=True)
class Outcome:
    exit_code: int
    why_no_trace: str  # In case there is none


def record(command: Command, settings: Settings, step_on: str, *, stop: bool, protected: bool) -> Outcome:
    launcher = ("torchrun", "--nproc-per-node", str(ranks)) if (ranks := local_ranks.count()) > 1 else ()
    settings = replace(settings, command=(*launcher, *command.masked_words))
    new_folder = tempfile.TemporaryDirectory if sys.platform == "win32" else scratch.new_folder
    with new_folder() as name:
        folder = Path(name).resolve()
        notes = Notes(folder)
        if stop and protected:
            code = _record_trial(command, settings, step_on, folder)
        else:
            orders = orders_for(settings, stop, folder)
            code = run_in_foreground(command, variables_for(_base(command), step_on, recorder=orders))
        return Outcome(code, why_no_trace(notes, code))


def why_no_trace(notes: Notes, exit_code: int) -> str:
    reasons = sorted(notes.read(NO_TRACE).values(), key=lambda reason: reason == NO_TORCH)
    return reasons[0] if reasons else "" if exit_code or notes.read(LOOPING) else _NO_AGENT


def _base(command: Command) -> dict[str, str]:
    return {**os.environ, **command.variables}


def _record_trial(command: Command, settings: Settings, step_on: str, folder: Path) -> int:
    """The traces are moved afterwards: the program may keep its own files in the same folder, or clear it."""
    if (ranks := local_ranks.count()) > 1:
        if not is_reporting_rank():
            return 0
        starter = (sys.executable, "-IS", local_ranks.__file__, str(ranks))
        command = replace(command, argv=(*starter, *command.argv), implied=len(starter) + command.implied)
    orders = orders_for(replace(settings, directory=folder), True, folder, moves_to=settings.directory)
    try:
        with start(
            command, variables_for(_base(command), step_on, recorder=orders), [folder], attached=True
        ) as program:
            code = until_stopped(program, Notes(folder)) or 0
            if program.refusal:
                say(program.refusal)
            return code
    finally:
        for trace in folder.glob(f"[!.]*{TRACE_SUFFIX}"):
            hidden = make_directory(settings.directory) / f".{trace.name}.tmp"
            shutil.move(trace, hidden)
            hidden.replace(settings.directory / trace.name)


def until_stopped(program: Program, notes: Notes, give_up_at: float = math.inf) -> int | None:
    """The exit code, or 0 once its steps are recorded. None if the monotonic clock comes to `give_up_at` first."""
    import psutil

    deadline = None
    while (code := program.wait(_POLL_SECONDS)) is None:
        if stopped := notes.read(STOPPED):
            deadline = deadline or time.monotonic() + _OTHER_RANKS_SECONDS
            if time.monotonic() > deadline or not any(map(psutil.pid_exists, notes.read(LOOPING).keys() - stopped)):
                return 0
        elif time.monotonic() > give_up_at:
            break
    return code
