"""Starts a command under a keeper, and stands for its processes."""

import contextlib
import errno
import json
import os
import select
import signal
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from syncscope.errors import FileError, SyncscopeError
from syncscope.inside import workspace
from syncscope.running import caches, scratch
from syncscope.running.command import Command, encoded
from syncscope.running.environment import environment_of
from syncscope.running.keeper.plan import Plan
from syncscope.running.output import SHOWN_LINES, main_stack, tail
from syncscope.running.trackers import with_trackers_off
from syncscope.support.masking import mask

if TYPE_CHECKING:
    import psutil

ROUTE_VARIABLE = "SYNCSCOPE_WORKSPACE"
_ROUTES = {"linux": ("overlay", "copy"), "darwin": ("copy",)}
_PACKAGES = str(Path(__file__).parents[2])
_KEEPER = "import sys; sys.path.append(sys.argv[1]); from syncscope.running.keeper.main import main; main()"
_STACK_SECONDS = 0.3


class WorkspaceError(SyncscopeError):
    """The user's files cannot be protected, or the workspace has no room."""


class Program:
    def __init__(self, command: Command, plan: Plan) -> None:
        self.command = command
        self.route = plan.route  # "overlay", "copy" or "none"
        self.seconds = 0.0  # From its start to its end, once it has ended
        self.folder = Path(plan.scratch)
        self.stdout, self.stderr = self.folder / "stdout", self.folder / "stderr"
        self._exit_code: int | None = None
        self._paused: list[psutil.Process] = []
        self._refused: list[str] = []
        self._unread = b""
        self._line, theirs = socket.socketpair()
        with theirs:
            self._keeper = subprocess.Popen(
                [sys.executable, "-I", "-S", "-c", _KEEPER, _PACKAGES, str(theirs.fileno())],
                stdin=None if plan.is_attached else subprocess.DEVNULL,
                pass_fds=[theirs.fileno()],
                start_new_session=True,  # Ctrl-C is for us: a trainer would answer it with a checkpoint.
            )
        try:
            self._line.sendall(json.dumps(asdict(plan)).encode() + b"\n")
            self._start = self._hear(None) or {}
        except BaseException:
            self.close()
            raise

    @property
    def exit_code(self) -> int | None:
        """None while it runs. Negative for a signal."""
        return self.wait(0)

    def wait(self, seconds: float | None = None) -> int | None:
        """Raises WorkspaceError if the program had to be ended because the disk is full."""
        if self._exit_code is None and (message := self._hear(seconds)):
            self._exit_code, self.seconds = message.get("code", -signal.SIGKILL), message.get("seconds", 0.0)
            self._refused = message.get("refused", [])
            if "trouble" in message:
                raise WorkspaceError(f"{self.command.label} was ended: {message['trouble']}")
        return self._exit_code

    def pause(self) -> None:
        """Stops every process of the command."""
        import psutil

        while running := [process for process in self._processes() if process not in self._paused]:
            self._paused += running
            for process in running:
                with contextlib.suppress(psutil.Error):
                    process.suspend()

    def resume(self) -> None:
        import psutil

        while self._paused:
            with contextlib.suppress(psutil.Error):
                self._paused.pop().resume()

    def end(self) -> None:
        """Kills every process of the command. What it wrote can still be read."""
        if self._exit_code is None:
            with contextlib.suppress(OSError):
                self._line.sendall(b"end\n")
            self.wait()

    def stack(self) -> list[str]:
        """Where the program is, with the innermost frame last. Its last words if it does not answer."""
        files = {process.pid: self.folder / workspace.STACKS / str(process.pid) for process in self._processes()}
        files = {process: file for process, file in files.items() if file.exists()}
        for process, file in files.items():
            file.write_bytes(b"")
            with contextlib.suppress(OSError):
                os.kill(process, signal.SIGURG)
        time.sleep(_STACK_SECONDS)
        return self._for_people(main_stack(files.values())) or self.last_words()

    def last_words(self) -> list[str]:
        """The end of its errors, or else of its output, with secrets masked."""
        lines = self._for_people((tail(self.stderr) or tail(self.stdout))[-SHOWN_LINES:])
        return lines + ([self.refusal] if self.refusal else [])

    @property
    def refusal(self) -> str | None:
        """What to tell the user if the program failed after the workspace refused a write."""
        if self.route == "overlay" and any(os.strerror(errno.EOVERFLOW) in line for line in tail(self.stderr)[-3:]):
            return f"The overlay cannot change a file of another owner or group. Try {ROUTE_VARIABLE}=copy."
        if not (self._refused and self._exit_code):
            return None
        return (
            f"The workspace refused a write to {self._refused[-1]}. Give that path as an argument or relative to the "
            "project, or let the program write for real with --write-checkpoints."
        )

    def written(self) -> dict[Path, Path]:
        """For each file that the program wrote, the path that it would really have, and where to read it now."""
        found = {}
        laid = {os.path.realpath(self.command.directory / path) for path in self.command.sources}
        for real, layer in self._start["layers"].items():
            for folder, folders, names in os.walk(layer):
                folders[:] = [name for name in folders if name != "__pycache__"]
                # PYTHONPYCACHEPREFIX puts bytecode elsewhere, and whichever run comes first writes it.
                for file in (Path(folder, name) for name in names if not name.endswith(".pyc")):
                    path = real / file.relative_to(layer)
                    with contextlib.suppress(OSError):
                        is_new = not file.is_symlink() and file.stat().st_mtime_ns >= self._start["began_ns"]
                        if is_new and file.is_file() and str(path) not in laid:
                            found[path] = file
        return found

    def with_real_paths(self, text: str) -> str:
        """On the copy route, the program sees its files under a prefix. This takes the prefix out."""
        return text.replace(self._start["prefix"], "")

    def close(self) -> None:
        self._line.close()
        if self._keeper.wait():  # Until the processes and the scratch folder are gone
            self._kill_strays()

    def _kill_strays(self) -> None:
        """The keeper died. Its processes are known by the variable that names their workspace."""
        import psutil

        for process in psutil.process_iter():
            with contextlib.suppress(psutil.Error):
                if json.dumps(str(self.folder)) in process.environ().get(workspace.VARIABLE, "").partition(",")[0]:
                    process.kill()

    def _for_people(self, lines: list[str]) -> list[str]:
        return mask(self.with_real_paths("\n".join(lines)), self.command.secrets).split("\n") if lines else []

    def _processes(self) -> "list[psutil.Process]":
        import psutil

        with contextlib.suppress(psutil.Error):
            return psutil.Process(self._keeper.pid).children(recursive=True)
        return []

    def _hear(self, seconds: float | None) -> dict[str, Any] | None:
        while b"\n" not in self._unread:
            if not select.select([self._line], [], [], seconds)[0]:
                return None
            try:
                received = self._line.recv(1 << 16)
            except ConnectionError:
                received = b""
            if not received:
                return {"trouble": "the process that keeps its workspace died"}
            self._unread += received
        line, _, self._unread = self._unread.partition(b"\n")
        return dict(json.loads(line))


@contextlib.contextmanager
def start(
    command: Command,
    variables: Mapping[str, str] | None = None,
    shared: Iterable[Path] = (),
    protected: bool = True,
    attached: bool = False,
) -> Iterator[Program]:
    """Runs `command` until the block ends, with more `variables`. Only the `shared` folders are really written.

    An `attached` program has our terminal, and the network ports that it asks for.
    """
    routes = _routes() if protected else ("none",)
    with contextlib.ExitStack() as stack:
        environment = stack.enter_context(environment_of(command, variables or {}))
        folders = list(shared)
        if protected and routes:
            kept = stack.enter_context(caches.kept(environment, command.directory))
            environment = with_trackers_off(environment) | kept.variables
            folders += kept.folders
        yield stack.enter_context(_on_first_route(routes, command, environment, folders, attached))


@contextlib.contextmanager
def _on_first_route(
    routes: Iterable[str], command: Command, environment: dict[str, str], folders: list[Path], attached: bool
) -> Iterator[Program]:
    sources = {
        os.path.realpath(command.directory / path): None if content is None else encoded(content).decode("latin-1")
        for path, content in command.sources.items()
    }
    causes = []
    for route in routes:
        with scratch.new_folder() as folder:
            plan = Plan(
                route=route,
                argv=list(command.argv),
                environment=environment,
                directory=os.path.realpath(command.directory),
                sources=sources,
                shared=sorted({os.path.realpath(path) for path in folders}),
                scratch=folder,
                is_attached=attached,
            )
            with contextlib.closing(Program(command, plan)) as program:
                if "unavailable" in program._start:
                    causes.append(program._start["unavailable"])
                    continue
                if "not_started" in program._start:
                    raise FileError(command.argv[0], program._start["not_started"])
                if "trouble" in program._start:
                    raise WorkspaceError(f"no workspace in {tempfile.gettempdir()}: {program._start['trouble']}")
                yield program
                return
    raise WorkspaceError(
        f"{command.label} was not started, because your files cannot be protected from it here: "
        f"{'; '.join(causes) or 'this system has no way to do so'}. --write-checkpoints lets it write for real."
    )


def _routes() -> tuple[str, ...]:
    routes = _ROUTES.get(sys.platform, ())
    chosen = os.environ.get(ROUTE_VARIABLE)
    if chosen and chosen not in routes:
        raise SyncscopeError(f"{ROUTE_VARIABLE} must be {' or '.join(routes) or 'unset'} here, not {chosen!r}")
    return (chosen,) if chosen else routes
