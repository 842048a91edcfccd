"""`syncscope run`, as seen from inside the program's own interpreter.

The command replaces itself with a plain `python SCRIPT`, so that arguments, streams, signals and the exit code
need no passing on. boot/sitecustomize.py then calls `install` in that process and in each one that it starts.
"""

import atexit
import contextlib
import json
import os
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import asdict, replace
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from syncscope.errors import SyncscopeError
from syncscope.recording.other_frameworks import advice_for
from syncscope.recording.reporting import is_reporting_rank, print_report
from syncscope.recording.settings import NO_CUDA_YET, PLAN_VARIABLE, Settings, say

_BOOT = Path(__file__).with_name("boot")


def environment_for(settings: Settings, step_on: str, stop: bool) -> dict[str, str]:
    python_path = os.pathsep.join(filter(None, (str(_BOOT), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": python_path, PLAN_VARIABLE: plan_for(settings, step_on, stop)}


def plan_for(settings: Settings, step_on: str, stop: bool, report: bool = True) -> str:
    # A program that is to be stopped must get that far even if it never uses the GPU.
    settings = replace(settings, stop=stop, waits_for_cuda=settings.adapts and not stop)
    plan = {"settings": asdict(settings), "step_on": step_on, "began_ns": time.time_ns(), "report": report}
    return json.dumps(plan, default=str)


def install() -> None:
    if PLAN_VARIABLE not in os.environ:
        return
    plan = json.loads(os.environ[PLAN_VARIABLE])
    settings = Settings(**{**plan["settings"], "directory": Path(plan["settings"]["directory"])})
    if plan.setdefault("first_process", os.getpid()) == os.getpid():
        os.environ[PLAN_VARIABLE] = json.dumps(plan)
        if plan["report"]:
            atexit.register(_report, settings, plan["began_ns"], os.getpid())
    elif settings.steps is None:
        return
    # Not now: a program may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES before it imports torch.
    sys.meta_path.insert(0, _AfterTorch(lambda: _watch(settings, plan["step_on"])))


class _AfterTorch:
    """An import hook that acts once, when the import of torch is complete."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        # Of two such hooks, the first asks the second.
        others = [each for each in sys.meta_path if not isinstance(each, _AfterTorch)]
        later = [each for each in sys.meta_path[sys.meta_path.index(self) + 1 :] if each not in others]
        found = (finder.find_spec(name, path, target) for finder in (*later, *others))
        spec = next(filter(None, found), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader
        load = loader.exec_module

        def load_and_act(module: ModuleType) -> None:
            vars(loader).pop("exec_module", None)
            load(module)
            sys.meta_path.remove(self)
            self._action()

        loader.exec_module = load_and_act
        return spec


def _watch(settings: Settings, step_on: str) -> None:
    from syncscope.recording.devices import cuda_is_yet_to_start, when_cuda_starts
    from syncscope.recording.recorder import Recorder
    from syncscope.recording.step_finder import StepFinder

    try:
        recorder = Recorder(settings)
    except SyncscopeError as error:  # The program's import of torch must not fail.
        say(str(error))
        return
    if settings.steps is not None:
        atexit.register(StepFinder(recorder, step_on, settings.stop).finish)
        return
    if cuda_is_yet_to_start():
        when_cuda_starts(recorder.start)
    else:
        recorder.start()
    atexit.register(recorder.finish)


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
    from syncscope.recording.devices import cuda_is_yet_to_start

    # A JAX program may use torch for its data, but TensorFlow comes along with TensorBoard.
    if "jax" in sys.modules and not sys.modules["torch"].cuda.is_initialized():
        return advice_for({"jax"}) or ""
    if settings.steps is None:
        return f"Recording begins with CUDA, and {NO_CUDA_YET}" if cuda_is_yet_to_start() else ""
    return (
        "If the program is short, or its loop has no torch optimizer, data loader or module, "
        "`--step-on none` records it whole."
    )
