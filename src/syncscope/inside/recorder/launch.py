"""The recorder as a listener of the agent, in each process of `syncscope run`."""

import atexit
import contextlib
import os
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from syncscope.errors import SyncscopeError
from syncscope.inside.agent import Agent
from syncscope.inside.orders import variables_for
from syncscope.inside.recorder.other_frameworks import advice_for
from syncscope.inside.recorder.reporting import is_reporting_rank, print_report
from syncscope.inside.recorder.settings import NO_CUDA_YET, Settings, say

_FIRST_PROCESS = "SYNCSCOPE_FIRST_PROCESS"


def environment_for(settings: Settings, step_on: str, stop: bool) -> dict[str, str]:
    return {**os.environ, **variables_for(os.environ, step_on, recorder=orders_for(settings, stop))}


def orders_for(settings: Settings, stop: bool, report: bool = True) -> dict[str, Any]:
    # A program that is to be stopped must get that far even if it never uses the GPU.
    settings = replace(settings, stop=stop, waits_for_cuda=settings.adapts and not stop)
    return {"settings": asdict(settings), "began_ns": time.time_ns(), "report": report}


def boot(agent: Agent, orders: dict[str, Any]) -> None:
    settings = Settings(**{**orders["settings"], "directory": Path(orders["settings"]["directory"])})
    if os.environ.setdefault(_FIRST_PROCESS, str(os.getpid())) == str(os.getpid()):
        if orders["report"]:
            atexit.register(_report, settings, orders["began_ns"], os.getpid())
    elif settings.steps is None:
        return
    agent.after_torch(lambda: _watch(agent, settings))


def _watch(agent: Agent, settings: Settings) -> None:
    from syncscope.inside.devices import cuda_is_yet_to_start, when_cuda_starts
    from syncscope.inside.recorder.listener import RecordedSteps
    from syncscope.inside.recorder.recorder import Recorder

    try:
        recorder = Recorder(settings)
    except SyncscopeError as error:  # The program's import of torch must not fail.
        say(str(error))
        return
    if settings.steps is not None:
        atexit.register(RecordedSteps(agent.steps, recorder, settings.stop).finish)
        return
    if cuda_is_yet_to_start():
        when_cuda_starts(recorder.start)
    else:
        recorder.start()
    atexit.register(recorder.finish_at_exit)


def _report(settings: Settings, began_ns: int, process: int) -> None:
    """Under torchrun each rank has a command of its own."""
    if process != os.getpid() or not is_reporting_rank():
        return
    with contextlib.suppress(KeyboardInterrupt):
        if not print_report(settings.directory, began_ns):
            say(f"there is no trace to report on. {_why_no_trace(settings)}".strip())


def _why_no_trace(settings: Settings) -> str:
    if "torch" not in sys.modules:
        return advice_for(sys.modules) or "The program never imported torch."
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
