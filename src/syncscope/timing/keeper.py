"""Runs one command, and sees to it that none of its processes outlives it. A program of its own:

    python -I -S keeper.py FOLDER COMMAND...

It ends the command when its standard input closes, which also happens if syncscope is killed. Each byte read
there asks the command for its stack. It prints the exit code and the seconds that the command took.
"""

import contextlib
import os
import signal
import subprocess
import sys
import threading
import time

_PR_SET_CHILD_SUBREAPER = 36
_GRACE_SECONDS = 10


def main(folder: str, command: list[str]) -> None:
    if sys.platform == "linux":
        import ctypes

        # Orphans become children of this process, even those that left the command's group.
        ctypes.CDLL(None).prctl(_PR_SET_CHILD_SUBREAPER, 1, 0, 0, 0)
    with open(f"{folder}/stdout", "wb") as stdout, open(f"{folder}/stderr", "wb") as stderr:
        began = time.perf_counter()
        process = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stdout, stderr=stderr, process_group=0)
    threading.Thread(target=_obey, args=(process.pid,), daemon=True).start()
    code = process.wait()
    seconds = time.perf_counter() - began
    _kill_group(process.pid)
    deadline = time.monotonic() + _GRACE_SECONDS
    while (orphans := _children()) and time.monotonic() < deadline:
        for orphan in orphans:
            with contextlib.suppress(OSError):
                os.kill(orphan, signal.SIGKILL)
                os.waitpid(orphan, os.WNOHANG)
        time.sleep(0.005)
    with contextlib.suppress(OSError):
        os.write(1, f"{code} {seconds}".encode())


def _obey(process: int) -> None:
    while os.read(0, 1):
        with contextlib.suppress(OSError):
            os.kill(process, signal.SIGURG)
    _kill_group(process)


def _kill_group(group: int) -> None:
    with contextlib.suppress(OSError):
        os.killpg(group, signal.SIGKILL)


def _children() -> list[int]:
    children = []
    for name in filter(str.isdecimal, os.listdir("/proc") if sys.platform == "linux" else ()):
        with contextlib.suppress(OSError, IndexError), open(f"/proc/{name}/stat", "rb") as stat:
            if int(stat.read().rpartition(b")")[2].split()[1]) == os.getpid():
                children.append(int(name))
    return children


if __name__ == "__main__":
    main(sys.argv[1], sys.argv[2:])
