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
from dataclasses import asdict
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import ModuleType
from typing import Any

from syncscope.recording.settings import TRACE_SUFFIX, Settings, say

_VARIABLE = "SYNCSCOPE_RUN"
_BOOT = Path(__file__).with_name("boot")
_OTHER_RANKS_SECONDS = 30


def environment_for(settings: Settings, step_on: str, stop: bool) -> dict[str, str]:
    plan = {"settings": asdict(settings), "step_on": step_on, "stop": stop, "began_ns": time.time_ns()}
    python_path = os.pathsep.join(filter(None, (str(_BOOT), os.environ.get("PYTHONPATH"))))
    return {**os.environ, "PYTHONPATH": python_path, _VARIABLE: json.dumps(plan, default=str)}


def install() -> None:
    if _VARIABLE not in os.environ:
        return
    plan = json.loads(os.environ[_VARIABLE])
    settings = Settings(**{**plan["settings"], "directory": Path(plan["settings"]["directory"])})
    if plan.setdefault("first_process", os.getpid()) == os.getpid():
        os.environ[_VARIABLE] = json.dumps(plan)
        atexit.register(_report, settings.directory, plan["began_ns"], os.getpid())
    elif settings.steps is None:
        return
    # Not now: a program may set OMP_NUM_THREADS or CUDA_VISIBLE_DEVICES before it imports torch.
    sys.meta_path.insert(0, _AfterTorch(lambda: _watch(settings, plan["step_on"], plan["stop"])))


class _AfterTorch:
    """An import hook that acts once, when the import of torch is complete."""

    def __init__(self, action: Callable[[], None]) -> None:
        self._action = action

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != "torch":
            return None
        found = (finder.find_spec(name, path, target) for finder in sys.meta_path if finder is not self)
        spec = next(filter(None, found), None)
        if spec is None or spec.loader is None:
            return spec
        loader: Any = spec.loader

        def load_and_act(module: ModuleType) -> None:
            del loader.exec_module
            loader.exec_module(module)
            sys.meta_path.remove(self)
            self._action()

        loader.exec_module = load_and_act
        return spec


def _watch(settings: Settings, step_on: str, stop: bool) -> None:
    from syncscope.recording.recorder import Recorder
    from syncscope.recording.step_finder import StepFinder

    recorder = Recorder(settings)
    if settings.steps is None:
        recorder.start()
        atexit.register(recorder.finish)
    else:
        atexit.register(StepFinder(recorder, step_on, stop).finish)


def _report(directory: Path, began_ns: int, process: int) -> None:
    """Under torchrun each rank has a command of its own, and the first on each machine reports for all."""
    import subprocess

    if process != os.getpid() or os.environ.get("LOCAL_RANK", "0") != "0":
        return
    with contextlib.suppress(KeyboardInterrupt):
        ranks = os.environ.get("LOCAL_WORLD_SIZE") or os.environ.get("WORLD_SIZE", "")
        # After an exception the other ranks may be stuck until this one exits.
        expected = int(ranks) if ranks.isdecimal() and not hasattr(sys, "last_value") else 1
        deadline = time.monotonic() + _OTHER_RANKS_SECONDS
        while 0 < len(traces := _traces_since(directory, began_ns)) < expected and time.monotonic() < deadline:
            time.sleep(0.1)
        if not traces:
            say(
                "there is no trace to report on. If the program is short, or its loop has no torch optimizer, "
                "data loader or module, `--step-on none` records it whole."
            )
            return
        with contextlib.suppress(OSError, ValueError):
            sys.stdout.flush()
        os.environ.pop(_VARIABLE, None)
        # A process of its own, in which nothing that the program imported or patched is in the way.
        subprocess.run([sys.executable, "-P", "-m", "syncscope", "analyze", *traces], check=False)


def _traces_since(directory: Path, began_ns: int) -> list[str]:
    stamps = {
        path: path.name.removesuffix(TRACE_SUFFIX).rpartition(".")[2] for path in directory.glob(f"*{TRACE_SUFFIX}")
    }
    traces = sorted(path for path, stamp in stamps.items() if stamp.isdecimal() and int(stamp) >= began_ns)
    return [str(path.relative_to(Path.cwd()) if path.is_relative_to(Path.cwd()) else path) for path in traces]
