"""The recorder as a listener of the agent, in each process of `syncscope run`."""

import atexit
import contextlib
import os
import re
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any, NoReturn

from syncscope.errors import SyncscopeError
from syncscope.inside.agent import Agent
from syncscope.inside.recorder.notes import LOOPING, NO_TRACE, STOPPED, Notes
from syncscope.inside.recorder.other_frameworks import advice_for
from syncscope.inside.recorder.settings import NO_CUDA_YET, Settings, say

NO_TORCH = "The program never imported torch."
_FIRST_PROCESS = "SYNCSCOPE_FIRST_PROCESS"
_LAUNCHERS = re.compile(r"torchrun|accelerate(-launch|\..*)?|deepspeed(\..*)?|torch\.distributed\.(run|launch)")


def orders_for(
    settings: Settings, stop: bool, notes: Path | None = None, moves_to: Path | None = None
) -> dict[str, Any]:
    """`moves_to` is where `run` will put the traces once it has killed the program, which must then only wait."""
    # A program that is to be stopped must get that far even if it never uses the GPU.
    settings = replace(settings, stop=stop, waits_for_cuda=settings.adapts and not stop)
    return {"settings": asdict(settings), "notes": notes, "moves_to": moves_to}


def boot(agent: Agent, orders: dict[str, Any]) -> None:
    settings = Settings(**{**orders["settings"], "directory": Path(orders["settings"]["directory"])})
    notes = Notes(orders["notes"]) if orders["notes"] else None
    if not _is_launcher() and os.environ.setdefault(_FIRST_PROCESS, str(os.getpid())) == str(os.getpid()):
        if notes:
            atexit.register(lambda: notes.leave(NO_TRACE, _why_no_trace(settings)))
    elif settings.steps is None:
        return
    agent.after_torch(lambda: _watch(agent, settings, notes, orders["moves_to"]))


def _is_launcher() -> bool:
    started = sys.orig_argv[-len(sys.argv) :][0]  # The script, or the module after -m
    return bool(_LAUNCHERS.fullmatch(os.path.basename(started)))


def _watch(agent: Agent, settings: Settings, notes: Notes | None, moves_to: str | None) -> None:
    from syncscope.inside.devices import cuda_is_yet_to_start, when_cuda_starts
    from syncscope.inside.recorder.listener import RecordedSteps
    from syncscope.inside.recorder.recorder import Recorder

    def tell(message: str) -> None:
        say(message.replace(str(settings.directory), moves_to) if moves_to else message)

    def stop(code: int) -> NoReturn:
        if notes and moves_to and notes.is_heard:
            _wait_to_be_killed(notes)
        _exit(code)

    try:
        recorder = Recorder(settings, tell)
    except SyncscopeError as error:  # The program's import of torch must not fail.
        say(str(error))
        return
    if settings.steps is not None:
        listener = RecordedSteps(agent.steps, recorder, stop if settings.stop else None)
        if notes:
            listener.on_loop = lambda: notes.leave(LOOPING)
        atexit.register(listener.finish)
        return
    if cuda_is_yet_to_start():
        when_cuda_starts(recorder.start)
    else:
        recorder.start()
    atexit.register(recorder.finish_at_exit)


def _wait_to_be_killed(notes: Notes) -> None:
    """So that no `finally` block uploads a half-trained model, and no shell script goes on to its next line."""
    _flush()
    notes.leave(STOPPED)
    while True:
        time.sleep(60)


def _exit(code: int) -> NoReturn:
    if threading.current_thread() is threading.main_thread():
        raise SystemExit(code)
    atexit._run_exitfuncs()  # SystemExit would end only this thread.
    _flush()
    os._exit(code)


def _flush() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()


def _why_no_trace(settings: Settings) -> str:
    if "torch" not in sys.modules:
        return advice_for(sys.modules) or NO_TORCH
    from syncscope.inside.devices import cuda_is_yet_to_start

    # A JAX program may use torch for its data, but TensorFlow comes along with TensorBoard.
    if "jax" in sys.modules and not sys.modules["torch"].cuda.is_initialized():
        return advice_for({"jax"}) or ""
    if settings.steps is None:
        return f"Recording begins with CUDA, and {NO_CUDA_YET}" if cuda_is_yet_to_start() else ""
    return (
        "If the program is short, or its loop has no torch optimizer, data loader or module, "
        "`--step-on none` records it whole."
    )
