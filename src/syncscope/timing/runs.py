"""One run of a version: its workspace, and the line to each of its processes."""

import contextlib
import json
import os
import signal
import socket
import tempfile
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

from syncscope import running
from syncscope.errors import FileError
from syncscope.inside.orders import STEP_SOURCES, variables_for
from syncscope.inside.trial.protocol import ADMITTED, SOCKET, Order
from syncscope.support.masking import mask
from syncscope.timing.agreement import Record, read_saved
from syncscope.timing.errors import OutOfTimeError, ScriptError
from syncscope.timing.measured import Measured, Memory
from syncscope.timing.settings import Settings

_COMPILER = ("_dynamo/convert_frame.py", "_inductor/compile_fx.py", "_inductor/async_compile.py")
_LATE_RANK_SECONDS = 10  # A rank that takes no step in this time has no loop.


@dataclass
class _Process:
    line: socket.socket
    rank: int = 0
    ranks: int = 1
    source: str | None = None
    is_waiting: bool = False
    is_paused: bool = False  # At a step's edge
    is_gone: bool = False
    unread: bytearray = field(default_factory=bytearray)
    record: Record = field(default_factory=Record)
    step_ms: dict[int, float] = field(default_factory=dict)
    report: dict[str, Any] = field(default_factory=dict)
    loops: int = 0


class Run:
    """It starts at once, and waits before it takes GPU memory until it is admitted, and before its first step."""

    def __init__(self, measured: Measured, command: running.Command, settings: Settings, seed_offset: int = 0) -> None:
        self.measured = measured
        self.name = f"{command.label} ({measured.side})"
        self._command, self._settings = command, settings
        self._processes: list[_Process] = []
        self._order: Order | None = None
        self._began = time.time()
        self._heard_at = time.monotonic()
        with contextlib.ExitStack() as stack:
            self._folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="syncscope-"))).resolve()
            self._server = stack.enter_context(_listening(self._folder))
            stack.callback(self._hang_up)
            environment = {**os.environ, **command.variables}
            orders = {"folder": self._folder, "seed": settings.seed, "seed_offset": seed_offset}
            step_on = "auto" if settings.step_on == "none" else settings.step_on
            variables = variables_for(environment, step_on, trial=orders)
            if settings.seed and "PYTHONHASHSEED" not in environment:  # The order of a set can decide a vocabulary.
                variables["PYTHONHASHSEED"] = "0"
            self._program = stack.enter_context(
                running.start(command, variables, [self._folder], settings.keep_checkpoints)
            )
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    @property
    def lines(self) -> list[socket.socket]:
        return [self._server, *(each.line for each in self._processes if not each.is_gone)]

    @property
    def is_paused(self) -> bool:
        return self._order is None and not self.measured.has_ended

    def admit(self) -> None:
        (self._folder / ADMITTED).touch()

    def give(self, order: Order) -> None:
        self.admit()
        self._program.resume()
        self._order, self._heard_at = order, time.monotonic()
        for process in self._processes:
            if process.is_waiting:
                self._send(process, order)

    def has_arrived(self) -> bool:
        """Whether it is through with its order. It is then stopped, so that it disturbs no other run."""
        if self.measured.has_ended:
            return True
        code = self._program.exit_code
        self._listen()
        if code is None and not self._has_paused():
            return False
        self._order = None
        if code is None:
            self._program.pause()
        self._gather(code)
        if code:
            raise ScriptError(self.measured.side, f"{self.name} {_death(code)}", self._program.last_words())
        return True

    def check_on(self, is_out_of_time: bool) -> None:
        side, timeout = self.measured.side, self._settings.timeout
        if is_out_of_time:
            summary = (
                f"the time budget ended while {self.name} was at step {self.measured.last_step + 1}; raise --budget."
            )
            raise OutOfTimeError(side, f"{summary} It was here:", self._program.stack())
        if time.monotonic() - self._heard_at > timeout and self._settings.step_on != "none":
            stack = self._program.stack()
            if not any(file in line for line in stack for file in _COMPILER):
                summary = (
                    f"{self.name} took no step for {timeout:g} s, and was ended. If it is only slow, raise --timeout; "
                    "if it has no steps, use --step-on none. It was here:"
                )
                raise ScriptError(side, summary, stack)
            self._heard_at = time.monotonic()

    def read_files(self) -> None:
        """They are the first rank's, though any may have written them."""
        if self.measured.records and self._settings.keep_checkpoints:
            files = read_saved(self._program.written(), self._command.directory.resolve(), self._masked)
            self.measured.records[0].files[self.measured.last_step] = files

    def _hang_up(self) -> None:
        for process in self._processes:
            process.line.close()

    def _listen(self) -> None:
        with contextlib.suppress(BlockingIOError):
            while True:
                self._processes.append(_Process(self._server.accept()[0]))
        for process in self._processes:
            try:
                while not process.is_gone:
                    received = process.line.recv(1 << 20, socket.MSG_DONTWAIT)
                    process.unread += received
                    process.is_gone = not received
            except BlockingIOError:
                pass
            except ConnectionError:
                process.is_gone = True
            if b"\n" in process.unread:
                *lines, process.unread = process.unread.split(b"\n")
                for line in lines:
                    self._take(process, json.loads(line))

    def _take(self, process: _Process, message: dict[str, Any]) -> None:
        self._heard_at, event = time.monotonic(), message["event"]
        if event == "hello":
            process.rank, process.ranks, process.is_waiting = message["rank"], message["ranks"], True
            if self._order:
                self._send(process, self._order)
        elif event == "loop":
            process.source, process.record, process.step_ms = message["source"], Record(), {}
            process.loops += 1
            self.measured.first_step_s = message["at"] - self._began
        elif event == "step":
            self.measured.last_step = max(self.measured.last_step, message["step"])
        else:
            process.is_waiting = process.is_paused = event == "pause"
            process.record.take(
                (step, kind, name, self._masked(value) if kind == "printed" else value)
                for step, kind, name, value in message.pop("journal")
            )
            process.record.last_step, process.record.has_ended = message["step"], event == "end"
            process.step_ms.update(message["step_ms"])
            process.report = message

    def _masked(self, text: str) -> str:
        return mask(self._program.with_real_paths(text), self._command.secrets)

    def _send(self, process: _Process, order: Order) -> None:
        process.is_waiting = process.is_paused = False
        with contextlib.suppress(OSError):
            process.line.sendall(json.dumps(order._asdict()).encode() + b"\n")

    def _steppers(self) -> list[_Process]:
        """Those with the best kind of loop. An actor that feeds a learner is not one."""
        best = min((each.source for each in self._processes if each.source), key=STEP_SOURCES.index, default=None)
        return sorted((each for each in self._processes if each.source == best), key=lambda each: each.rank)

    def _has_paused(self) -> bool:
        steppers = self._steppers()
        for process in self._processes:
            if process.is_paused and not any(process is each for each in steppers):
                self._send(process, Order(until=None, is_observed=False))
        if not any(each.is_paused for each in steppers) or not all(each.is_paused or each.is_gone for each in steppers):
            return False
        return len(steppers) >= steppers[0].ranks or time.monotonic() - self._heard_at > _LATE_RANK_SECONDS

    def _gather(self, code: int | None) -> None:
        measured, steppers = self.measured, [each for each in self._steppers() if each.report]
        if code is not None:
            measured.has_ended, measured.has_failed, measured.wall_s = True, bool(code), self._program.seconds
            for process in steppers if code else ():
                process.record.take([(process.record.last_step, "failed", "", True)])
        if not steppers:
            return
        reports = [each.report for each in steppers]
        measured.source, measured.loops = steppers[0].source, steppers[0].loops
        measured.last_step = min(each["step"] for each in reports)
        measured.after_last_step_s = reports[0]["idle_s"]
        measured.records = dict(enumerate(each.record for each in steppers))
        measured.step_ms = dict(enumerate(each.step_ms for each in steppers))
        measured.compiled.update(step for each in reports for step in each["compiled"])
        measured.passes = [one for each in reports for one in each["passes"]]
        if memories := [Memory(**each["memory"]) for each in reports if each["memory"]]:
            allocated, reserved, free, retries = zip(*memories, strict=True)
            measured.memory = Memory(max(allocated), max(reserved), min(free), max(retries))


def _listening(folder: Path) -> socket.socket:
    server = socket.socket(socket.AF_UNIX)
    try:
        server.bind(str(folder / SOCKET))
    except OSError as error:
        server.close()
        raise FileError(
            str(folder), f"no socket can be made here ({error}); set TMPDIR to a short, local path"
        ) from None
    server.listen()
    server.setblocking(False)
    return server


def _death(code: int) -> str:
    if code > 0:
        return f"failed with exit code {code}"
    hint = ", perhaps for want of memory" if -code == signal.SIGKILL else ""
    return f"died of signal {-code} ({signal.strsignal(-code)}){hint}"
