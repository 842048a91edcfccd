"""The keeper's life. It ends the command when told to, or when its line to syncscope closes, as it does on a kill."""

import contextlib
import errno
import importlib
import json
import os
import shutil
import signal
import socket
import subprocess
import sys
import threading
import time
from typing import Any

from syncscope.inside import workspace as inside
from syncscope.running import scratch
from syncscope.running.keeper import linux
from syncscope.running.keeper.plan import Plan, Unavailable, Workspace

_GRACE_SECONDS = 10
_DISK_SECONDS = 0.1
_RESERVE_BYTES = 512 << 20
_FULL = "the disk that holds its workspace is full. Free some space, or set TMPDIR to a folder on a larger disk."


def main() -> None:
    line = socket.socket(fileno=int(sys.argv[2]))
    line.set_inheritable(False)
    orders = line.makefile("rb")
    if not (first := orders.readline()):
        return
    plan = Plan(**json.loads(first))
    must_end, is_closed = threading.Event(), threading.Event()

    def tell(**message: Any) -> None:
        with contextlib.suppress(OSError):
            line.sendall(json.dumps(message).encode() + b"\n")

    def close(*_: object) -> None:
        must_end.set()
        is_closed.set()

    def obey() -> None:
        with contextlib.suppress(OSError):
            for _ in orders:
                must_end.set()
        close()

    for number in (signal.SIGTERM, signal.SIGHUP, signal.SIGINT):
        signal.signal(number, close)
    with contextlib.ExitStack() as cleanup:
        cleanup.callback(scratch.remove, plan.scratch)
        try:
            workspace = importlib.import_module(f"syncscope.running.keeper.route_{plan.route}").build(plan)
            cleanup.callback(workspace.release)
            began_ns = _file_clock(plan)
            process = _spawn(plan, workspace)
        except Unavailable as cause:
            tell(unavailable=str(cause))
            return
        except _NotStarted as cause:
            tell(not_started=str(cause))
            return
        except OSError as error:
            tell(trouble=_FULL if error.errno in (errno.ENOSPC, errno.EDQUOT) else str(error))
            return
        began = time.perf_counter()
        workspace.on_start()
        threading.Thread(target=obey, daemon=True).start()
        tell(layers=workspace.layers, prefix=workspace.prefix, began_ns=began_ns)
        outcome = _see_out(process, workspace.store or plan.scratch, must_end, began)
        tell(**outcome, refused=workspace.refused[-1:])
        is_closed.wait()


class _NotStarted(Exception):
    pass


def _file_clock(plan: Plan) -> int:
    """Files are stamped by a coarser clock than ours."""
    os.utime(plan.scratch)
    return os.stat(plan.scratch).st_mtime_ns


def _spawn(plan: Plan, workspace: Workspace) -> "subprocess.Popen[bytes]":
    def enter() -> None:
        if sys.platform == "linux":
            linux.prctl(linux.PR_SET_PDEATHSIG, signal.SIGKILL)
        workspace.enter()

    if sys.platform == "linux":
        linux.prctl(linux.PR_SET_CHILD_SUBREAPER, 1)  # Orphans come to us, even those that left the command's group.
    for name in inside.FOLDERS:
        os.makedirs(f"{plan.scratch}/{name}", exist_ok=True)
    layout = inside.Layout(
        folder=plan.scratch,
        route=plan.route,
        project=plan.directory,
        prefix=workspace.prefix,
        sources=list(plan.sources),
        own_ports=not plan.is_attached,
    )
    environment = {**workspace.environment, inside.VARIABLE: json.dumps(layout)}
    with open(f"{plan.scratch}/stdout", "ab") as stdout, open(f"{plan.scratch}/stderr", "ab") as stderr:
        streams: dict[str, Any] = {} if plan.is_attached else {"stdout": stdout, "stderr": stderr}
        try:
            return subprocess.Popen(workspace.argv, env=environment, preexec_fn=enter, process_group=0, **streams)
        except subprocess.SubprocessError:
            raise Unavailable(f"the system did not let the command into the {plan.route}") from None
        except OSError as error:
            raise _NotStarted(f"cannot be started: {error.strerror}") from None


def _see_out(process: "subprocess.Popen[bytes]", store: str, must_end: threading.Event, began: float) -> dict[str, Any]:
    outcome: dict[str, Any] = {}

    def wait() -> None:
        outcome.update(code=process.wait(), seconds=time.perf_counter() - began)
        must_end.set()

    waiter = threading.Thread(target=wait)
    waiter.start()
    # The user's real runs may need this disk too.
    reserve = min(_RESERVE_BYTES, shutil.disk_usage(store).free // 10)
    is_full = False
    while not is_full and not must_end.wait(_DISK_SECONDS):
        is_full = shutil.disk_usage(store).free < reserve
    if is_full or (outcome.get("code") and shutil.disk_usage(store).free < reserve):
        outcome["trouble"] = _FULL
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    with contextlib.suppress(OSError):
        process.kill()
    waiter.join()
    deadline = time.monotonic() + _GRACE_SECONDS
    while (orphans := _children()) and time.monotonic() < deadline:
        for orphan in orphans:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, os.WNOHANG)
        time.sleep(0.005)
    return outcome


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children
