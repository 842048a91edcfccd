"""The keeper ends the command when told to, or when its line to syncscope closes, as it does on a kill."""

import collections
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
from collections.abc import Iterator
from typing import Any

from syncscope.inside import workspace as inside
from syncscope.running import scratch
from syncscope.running.keeper import libc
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
            process = _spawn(plan, workspace, began_ns)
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


def _spawn(plan: Plan, workspace: Workspace, began_ns: int) -> "subprocess.Popen[bytes]":
    def enter() -> None:
        if sys.platform == "linux":
            libc.prctl(libc.PR_SET_PDEATHSIG, signal.SIGKILL)
        workspace.enter()

    if sys.platform == "linux":
        libc.prctl(libc.PR_SET_CHILD_SUBREAPER, 1)  # Orphans come to us, even those that left the command's group.
    for name in inside.FOLDERS:
        os.makedirs(f"{plan.scratch}/{name}", exist_ok=True)
    layout = inside.Layout(
        folder=plan.scratch,
        route=plan.route,
        project=plan.directory,
        prefix=workspace.prefix,
        sources=list(plan.sources),
        shared=plan.shared,
        own_ports=not plan.is_attached,
        began_ns=began_ns,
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

    waiter = threading.Thread(target=wait, daemon=True)
    waiter.start()
    # The user's real runs may need this disk too.
    reserve = min(_RESERVE_BYTES, shutil.disk_usage(store).free // 10)
    is_full = False
    while not is_full and not must_end.wait(_DISK_SECONDS):
        is_full = shutil.disk_usage(store).free < reserve
    if is_full or (outcome.get("code") and shutil.disk_usage(store).free < reserve):
        outcome["trouble"] = _FULL
    # Before any parent dies: on macOS an orphan cannot be traced to us.
    deadline = time.monotonic() + _GRACE_SECONDS
    while (living := _descendants()) and time.monotonic() < deadline:
        for each in living:
            with contextlib.suppress(OSError):
                os.kill(each, signal.SIGKILL)
        waiter.join(_GRACE_SECONDS)
        with contextlib.suppress(OSError):
            while not waiter.is_alive() and os.waitpid(-1, os.WNOHANG)[0]:
                pass
        time.sleep(0.005)
    with contextlib.suppress(OSError):
        os.killpg(process.pid, signal.SIGKILL)
    waiter.join(_GRACE_SECONDS)
    return outcome


def _descendants() -> list[int]:
    children = collections.defaultdict(list)
    for process, parent in _parents():
        children[parent].append(process)
    found = list(children[os.getpid()])
    for process in found:
        found += children[process]
    return found


def _parents() -> Iterator[tuple[int, int]]:
    if sys.platform != "linux":
        with subprocess.Popen(["/bin/ps", "-Ao", "pid=,ppid="], stdout=subprocess.PIPE) as lister:
            rows = [row.split() for row in lister.communicate()[0].splitlines()]
        yield from ((int(process), int(parent)) for process, parent in rows if int(process) != lister.pid)
        return
    for name in filter(str.isdecimal, os.listdir("/proc")):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            yield int(name), int(stat.read().rpartition(b")")[2].split()[1])
