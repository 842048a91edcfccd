"""The program runs in a mirror of the file tree, and the system refuses all writes outside it."""

import contextlib
import os
import re
import socket
import sys
import tempfile
import threading

from syncscope.running.keeper import landlock
from syncscope.running.keeper.mirror import Mirror
from syncscope.running.keeper.plan import Plan, Unavailable, Workspace, is_under, lay
from syncscope.running.scratch import PREFIX

_SANDBOX = "/usr/bin/sandbox-exec"
_FEW_NEIGHBOURS = 50
_INSTALLED = ("/usr", "/bin", "/lib", "/etc", "/dev", "/proc", "/sys", "/run")
_UNMOVED_VARIABLES = re.compile(r"_$|PATH$|SHELL$|VIRTUAL_ENV$|PYTHON|LD_|DYLD_|CONDA|CUDA|SSH_|SYNCSCOPE_")


def build(plan: Plan) -> Workspace:
    if sys.platform == "linux":
        landlock.version()
    elif not os.path.exists(_SANDBOX):
        raise Unavailable(f"there is no {_SANDBOX}")
    mirror = Mirror(f"{plan.scratch}/root", plan.shared)
    workspace = _furnish(plan, mirror)
    writable = [plan.scratch, *plan.shared]
    if sys.platform == "linux":
        _fence_with_landlock(workspace, mirror, writable)
    else:
        workspace.argv = [*sandbox_words(writable), *workspace.argv]
    return workspace


def sandbox_words(writable: list[str]) -> list[str]:
    """For macOS. The paths go in as parameters, so they need no quoting."""
    folders = " ".join(f'(subpath (param "P{index}"))' for index in range(len(writable)))
    profile = f'(version 1) (allow default) (deny file-write*) (allow file-write* (subpath "/dev") {folders})'
    parameters = [word for index, folder in enumerate(writable) for word in ("-D", f"P{index}={folder}")]
    return [_SANDBOX, "-p", profile, *parameters]


def _furnish(plan: Plan, mirror: Mirror) -> Workspace:
    def moved(path: str) -> str:
        is_ours = os.path.isabs(path) and os.path.exists("/" + path.split("/")[1]) and path != "/"
        if not is_ours or PREFIX in path or is_under(os.path.realpath(path), *plan.shared):
            return path
        return path if is_under(path, *_INSTALLED) and not is_under(path, plan.directory) else mirror.root + path

    def moved_argument(word: str) -> str:
        name, equals, value = ("", "", word) if os.path.isabs(word) else word.partition("=")
        path = os.path.normpath(os.path.join(plan.directory, value if equals else word))
        with contextlib.suppress(OSError, ValueError):
            if path.endswith((".py", ".sh")) and os.path.isfile(path):
                mirror.fill(os.path.dirname(os.path.realpath(path)))
            elif os.path.isdir(path) and mirror.is_small(path):
                mirror.fill(path)
        return name + equals + moved(value) if os.path.isabs(value) else word

    mirror.fill(plan.directory)
    program = plan.argv[0]
    if not os.path.basename(program).startswith("python") and is_under(program, plan.directory):
        program = moved(program)
    argv = [program, *map(moved_argument, plan.argv[1:])]
    parent = os.path.dirname(plan.directory)
    with contextlib.suppress(OSError):
        if parent != "/" and len(os.listdir(parent)) <= _FEW_NEIGHBOURS:
            mirror.fill(parent)
    for path, text in plan.sources.items():
        if not is_under(place := mirror.reach(mirror.root + path, follow=False), mirror.root):
            raise OSError(f"{path} is in a folder that is really written")
        lay(place, text)
    environment = {"TMPDIR": tempfile.gettempdir(), **plan.environment}
    environment = {
        name: value if _UNMOVED_VARIABLES.match(name) else moved(value) for name, value in environment.items()
    }
    with contextlib.suppress(OSError):
        # Sockets are made there. No one hears of that, and their paths must be short.
        os.symlink(mirror.reach(environment["TMPDIR"]), f"{plan.scratch}/t")
        environment["TMPDIR"] = f"{plan.scratch}/t"
    directory = mirror.root + plan.directory
    return Workspace(argv, environment, lambda: os.chdir(directory), layers={"/": mirror.root}, prefix=mirror.root)


def _fence_with_landlock(workspace: Workspace, mirror: Mirror, writable: list[str]) -> None:
    from syncscope.running.keeper import copy_on_write

    rules = landlock.ruleset([*writable, "/dev", "/proc"])
    supervisor = copy_on_write.Supervisor(mirror, writable, workspace.refused)
    ours, theirs = socket.socketpair()
    change_directory = workspace.enter

    def enter() -> None:
        change_directory()
        landlock.restrict(rules)
        listener = copy_on_write.listen()
        if listener is None and landlock.version() < landlock.GUARDS_TRUNCATION:
            raise Unavailable
        socket.send_fds(theirs, [b"."], [] if listener is None else [listener])

    def on_start() -> None:
        for listener in socket.recv_fds(ours, 1, 1)[1]:
            threading.Thread(target=supervisor.serve, args=(listener,), daemon=True).start()

    workspace.enter, workspace.on_start, workspace.release = enter, on_start, supervisor.free_shared_memory
