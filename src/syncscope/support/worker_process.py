"""Runs functions in another process: for a job's ranks, for the server, and for `report_handler`.

Pools do not fit. multiprocessing's runs the caller's script again, and neither it nor loky's can stop one task, leave
a worker to finish alone, or end one whose parent was killed. This imports nothing heavy: it runs inside training jobs.
"""

import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import traceback
import weakref
from collections.abc import Callable
from contextlib import suppress
from typing import IO, Any, TypeVar

T = TypeVar("T")
Progress = Callable[[float], None]

# Numerical libraries start a thread for each core, and reserve memory for each.
_ONE_THREAD = {"OPENBLAS_NUM_THREADS": "1", "OMP_NUM_THREADS": "1", "MKL_NUM_THREADS": "1"}
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

_requests: weakref.WeakSet[IO[bytes]] = weakref.WeakSet()  # In a parent
_replies: IO[bytes] | None = None  # In a worker


class WorkerDied(Exception):
    pass


class Worker:
    """Does one task at a time. It ends when its pipe of requests closes, and so whenever this process ends."""

    def __init__(self, log: IO[bytes] | None = None) -> None:
        self.process = subprocess.Popen(
            [sys.executable, "-c", _PROGRAM, *_search_path()],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            env=os.environ | _ONE_THREAD,
            start_new_session=True,  # Ctrl-C is the parent's to handle.
        )
        assert self.process.stdin and self.process.stdout
        self._requests, self._replies = self.process.stdin, self.process.stdout
        _requests.add(self._requests)

    @property
    def is_usable(self) -> bool:
        return not self._requests.closed and self.process.poll() is None

    def call(self, task: Callable[[], T], progress: Progress | None = None) -> T:
        """Gives what the task gives, or raises what it raises. `progress` hears its calls of `tell_progress`."""
        request = _request(task, wants_reply=True)
        try:
            self._requests.write(request)
            self._requests.flush()
            while isinstance(reply := pickle.load(self._replies), float):
                if progress:
                    progress(reply)
        except (OSError, ValueError, EOFError, pickle.UnpicklingError):
            raise WorkerDied from None
        result: T
        result, error = reply
        if error is not None:
            raise error
        return result

    def start(self, task: Callable[[], object]) -> None:
        """Queues a task whose result nobody waits for. Raises BlockingIOError if the worker has stopped listening."""
        self._send_at_once(_request(task, wants_reply=False))

    def release(self, patience: float) -> None:
        """Waits that many seconds for the queued tasks, and then leaves the worker to finish them alone."""
        if self.is_usable:
            with self._requests, self._replies, suppress(OSError, subprocess.TimeoutExpired):
                self._send_at_once(pickle.dumps(None))
                self.process.wait(patience)

    def kill(self) -> None:
        """From any thread. A call under way raises WorkerDied."""
        self.process.kill()

    def close(self) -> None:
        with suppress(BrokenPipeError), self.process:
            self.kill()

    def _send_at_once(self, request: bytes) -> None:
        with suppress(AttributeError, OSError):  # Not on Windows before Python 3.12
            os.set_blocking(self._requests.fileno(), False)
        os.write(self._requests.fileno(), request)


def _request(task: Callable[[], object], wants_reply: bool) -> bytes:
    """Pickled twice, so that the thread that listens imports nothing."""
    return pickle.dumps((pickle.dumps(task), wants_reply))


def _search_path() -> list[str]:
    """This process's, with the user's own folders last: a file there may hide a module that the worker needs."""
    own = {os.path.abspath(folder) for folder in ("", *map(os.path.dirname, sys.argv[:1]))}
    return sorted(map(os.path.abspath, sys.path), key=own.__contains__)


def _let_go_of_workers() -> None:
    """A fork, such as a data loader's, would hold their pipes open after the parent's death."""
    for pipe in list(_requests):
        with suppress(OSError, ValueError):
            getattr(pipe, "raw", pipe).close()  # Another thread may have held the buffer's lock.


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_let_go_of_workers)


def tell_progress(done: float) -> None:
    _reply(float(done))


def serve() -> None:
    """A worker's whole life."""
    global _replies
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Windows has no sessions.
    # The pipes move out of the way of a library's stray print, or of a read from standard input.
    requests, _replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    sys.stdout = sys.stderr
    with suppress(OSError):
        os.dup2(2, 1)
    tasks: queue.SimpleQueue[tuple[bytes, bool] | None] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(requests, tasks.put), daemon=True).start()
    for task, wants_reply in iter(tasks.get, None):
        outcome: tuple[object, Exception | None]
        try:
            outcome = pickle.loads(task)(), None
        except Exception as error:
            if not wants_reply:
                traceback.print_exc()
            error.add_note(f"In a worker process:\n{traceback.format_exc()}")
            outcome = None, error
        if wants_reply:
            _reply(outcome)
        del outcome


def _listen(requests: IO[bytes], queue_task: Callable[[Any], None]) -> None:
    try:
        while request := pickle.load(requests):
            queue_task(request)
    except Exception:  # The parent is gone, perhaps killed.
        os._exit(0)
    queue_task(None)


def _reply(message: object) -> None:
    assert _replies is not None
    try:
        _replies.write(pickle.dumps(message, pickle.HIGHEST_PROTOCOL))
        _replies.flush()
    except BrokenPipeError:
        os._exit(0)
