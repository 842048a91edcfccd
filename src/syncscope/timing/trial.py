"""Runs one version once, in a fresh process, and gathers what it reports."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from syncscope import inside
from syncscope.errors import SyncscopeError
from syncscope.timing.inside.orders import STACK, STEPS, STOP, VARIABLE, Orders
from syncscope.timing.places import Place
from syncscope.timing.versions import Settings, Version

_BOOTS = (Path(__file__).with_name("boot"), Path(inside.__file__).with_name("boot"))
_KEEPER = Path(__file__).with_name("keeper.py")
_RUN_EDITED = "__import__('syncscope.timing.inside').timing.inside.sources.run_main()"
_COMPILER = ("_dynamo/convert_frame.py", "_inductor/compile_fx.py", "_inductor/async_compile.py")
_POLL_SECONDS = 0.2
_SHOWN_LINES, _SHOWN_BYTES = 30, 16_000


class ScriptError(SyncscopeError):
    """A script crashed or hung. `output` has the last lines of its errors, or its stack."""

    def __init__(self, side: str, summary: str, output: list[str]) -> None:
        super().__init__(side, summary, output)
        self.side = side  # "before" or "after"
        self.summary = summary
        self.output = output

    def __str__(self) -> str:
        return "\n    ".join([self.summary, *self.output])


class OutOfTimeError(ScriptError):
    """The time budget ended while a script ran."""


@dataclass
class Trial:
    """`step_ms[0]` is the second step: the first has no edge at which it begins."""

    step_ms: list[float] = field(default_factory=list)
    compiled: list[int] = field(default_factory=list)  # Indexes of `step_ms`
    source: str | None = None
    loop: int = 0
    first_step_s: float = 0  # From the start of the process
    wall_s: float = 0
    was_stopped: bool = False
    peak_bytes: tuple[int, int] | None = None
    computed: dict[str, Any] | None = None


@dataclass(frozen=True)
class Runner:
    side: str
    version: Version
    place: Place
    settings: Settings

    def run(
        self, deadline: float, has_enough: Callable[[Trial], bool], stop_after: int | None = None, loop: int = 0
    ) -> Trial:
        """`has_enough` is asked several times a second. The deadline is on the monotonic clock."""
        trial = Trial()
        with tempfile.TemporaryDirectory(prefix="syncscope-trial-", ignore_cleanup_errors=True) as name:
            folder = Path(name)
            self._orders(stop_after, loop).write(folder)
            reports = _Reports(folder / STEPS, trial)
            with self._started(folder) as keeper:
                while not trial.was_stopped and not _ends_soon(keeper):
                    reports.read()
                    if has_enough(trial):
                        (folder / STOP).touch()
                    self._check_on(keeper, folder, reports, deadline)
            reports.read()
            code, seconds = (folder / "outcome").read_text().split() or (keeper.returncode, 0)
            if int(code) and not trial.was_stopped:
                raise ScriptError(self.side, f"{self._name} {_death(int(code))}", _last_words(folder))
        trial.wall_s = float(seconds)
        return trial

    @property
    def _name(self) -> str:
        return f"{self.version.label} ({self.side})"

    def _orders(self, stop_after: int | None, loop: int) -> Orders:
        directory, settings = self.place.directory, self.settings
        return Orders(
            step_on=settings.step_on,
            stop_after=stop_after,
            loop=loop,
            seed=settings.seed,
            keep_checkpoints=settings.keep_checkpoints,
            sources={os.path.realpath(directory / path): text for path, text in self.version.sources.items()},
            moved=self.place.moved,
        )

    @contextlib.contextmanager
    def _started(self, folder: Path) -> Iterator["subprocess.Popen[bytes]"]:
        version, place = self.version, self.place
        script = (place.directory / place.script).resolve()
        is_edited = any((place.directory / path).resolve() == script for path in version.sources)
        how = ["-m"] if version.is_module else ["-c", _RUN_EDITED] if is_edited else []
        command = [sys.executable, *how, place.script, *version.arguments]
        seeds = {"PYTHONHASHSEED": "0"} if self.settings.seed else {}  # The order of a set can decide a vocabulary.
        variables = {**seeds, **os.environ, **version.variables, VARIABLE: str(folder), "PWD": str(place.directory)}
        variables["PYTHONPATH"] = os.pathsep.join(filter(None, (*map(str, _BOOTS), variables.get("PYTHONPATH"))))
        with (folder / "outcome").open("wb") as outcome:
            keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", _KEEPER, folder, *command],
                bufsize=0,
                cwd=place.directory,
                env=variables,
                stdin=subprocess.PIPE,
                stdout=outcome,
                start_new_session=True,  # Ctrl-C is for the command: a trainer would answer it with a checkpoint.
            )
        try:
            yield keeper
        finally:
            keeper.communicate()  # Closes its input, and waits until the script's processes are gone

    def _check_on(self, keeper: "subprocess.Popen[bytes]", folder: Path, reports: "_Reports", deadline: float) -> None:
        now, timeout = time.monotonic(), self.settings.timeout
        if now > deadline and not reports.trial.was_stopped:
            steps = len(reports.trial.step_ms) + bool(reports.trial.loop)
            summary = f"the time budget ended while {self._name} was at step {steps + 1}; raise --budget. It was here:"
            raise OutOfTimeError(self.side, summary, _stack(keeper, folder))
        if now - reports.heard_at > timeout and self.settings.step_on != "none":
            stack = _stack(keeper, folder)
            if not any(file in line for line in stack for file in _COMPILER):
                summary = (
                    f"{self._name} took no step for {timeout:g} s, and was ended. If it is only slow, raise "
                    "--timeout; if it has no steps, use --step-on none. It was here:"
                )
                raise ScriptError(self.side, summary, stack[-_SHOWN_LINES:])
            reports.heard_at = now


class _Reports:
    """Follows the file that the script's stopwatch writes."""

    def __init__(self, file: Path, trial: Trial) -> None:
        self.trial = trial
        self.heard_at = time.monotonic()
        self._began = time.time()
        self._file = file
        self._offset = 0

    def read(self) -> None:
        with contextlib.suppress(FileNotFoundError), self._file.open("rb") as file:
            file.seek(self._offset)
            for line in file:
                if line.endswith(b"\n"):
                    self._offset += len(line)
                    self.heard_at = time.monotonic()
                    self._take(json.loads(line))

    def _take(self, message: dict[str, Any]) -> None:
        trial = self.trial
        if "loop" in message:
            trial.loop += 1
            trial.source, trial.first_step_s = message["loop"], message["at"] - self._began
            trial.step_ms, trial.compiled = [], []
        elif "ms" in message:
            trial.compiled += [len(trial.step_ms) + index for index in message["compiled"]]
            trial.step_ms += message["ms"]
        else:
            trial.peak_bytes, trial.computed = message["peak_bytes"], message["computed"]
            trial.was_stopped = message["stopped"]


def _ends_soon(keeper: "subprocess.Popen[bytes]") -> bool:
    with contextlib.suppress(subprocess.TimeoutExpired):
        keeper.wait(_POLL_SECONDS)
    return keeper.returncode is not None


def _stack(keeper: "subprocess.Popen[bytes]", folder: Path) -> list[str]:
    """The script's frames, the innermost last."""
    assert keeper.stdin is not None
    (folder / STACK).write_bytes(b"")
    with contextlib.suppress(OSError):
        keeper.stdin.write(b"?")
    _ends_soon(keeper)
    frames = [line.strip() for line in _tail(folder / STACK) if line.lstrip().startswith("File ")]
    own = str(Path(__file__).parent.parent)
    return [frame for frame in reversed(frames) if own not in frame] or _last_words(folder)


def _last_words(folder: Path) -> list[str]:
    return (_tail(folder / "stderr") or _tail(folder / "stdout"))[-_SHOWN_LINES:]


def _tail(path: Path) -> list[str]:
    with contextlib.suppress(OSError), path.open("rb") as file:
        file.seek(max(path.stat().st_size - _SHOWN_BYTES, 0))
        # Of a progress bar, only its last state.
        lines = (line.rstrip().rpartition("\r")[2] for line in file.read().decode(errors="replace").split("\n"))
        return [line for line in lines if line]
    return []


def _death(code: int) -> str:
    if code > 0:
        return f"failed with exit code {code}"
    hint = ", perhaps for want of memory" if -code == signal.SIGKILL else ""
    return f"died of signal {-code} ({signal.strsignal(-code)}){hint}"
