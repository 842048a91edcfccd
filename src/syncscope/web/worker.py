"""A worker process: makes products from untrusted traces, within a memory limit."""

import errno
import os
import queue
import signal
import sys
import threading
from collections.abc import Callable
from functools import partial
from pathlib import Path

import msgspec

from syncscope.errors import SyncscopeError
from syncscope.web.tasks import Done, Failed, Progress, Task

_DISK_FULL = Failed("The server's disk is full. Free some space and try again.")


def main(memory_mb: int) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is the server's to handle.
    replies = os.fdopen(os.dup(sys.stdout.fileno()), "wb", buffering=0)
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())  # A library's stray print must not garble the replies.

    def reply(message: Progress | Done | Failed) -> None:
        replies.write(msgspec.json.encode(message) + b"\n")

    tasks: queue.SimpleQueue[Task] = queue.SimpleQueue()
    threading.Thread(target=_listen, args=(tasks,), daemon=True).start()

    from syncscope.web.product_writer import ProductWriter

    writer = ProductWriter(progress=lambda done: reply(Progress(done)))
    _limit_memory(memory_mb)
    while True:
        task = tasks.get()
        reply(_outcome(partial(writer.write, task.run, task.product, Path(task.target)), memory_mb))


def _listen(tasks: queue.SimpleQueue[Task]) -> None:
    for line in sys.stdin.buffer:
        tasks.put(msgspec.json.decode(line, type=Task))
    os._exit(0)  # The server is gone, perhaps killed: don't outlive it.


def _limit_memory(megabytes: int) -> None:
    if sys.platform == "linux":  # Other systems don't count mapped memory against this limit.
        import resource

        _, ceiling = resource.getrlimit(resource.RLIMIT_DATA)
        if ceiling == resource.RLIM_INFINITY or ceiling > megabytes * 10**6:
            resource.setrlimit(resource.RLIMIT_DATA, (megabytes * 10**6, ceiling))


def _outcome(work: Callable[[], None], memory_mb: int) -> Done | Failed:
    try:
        work()
    except (SyncscopeError, MemoryError) as error:
        if isinstance(error, MemoryError) or isinstance(error.__context__, MemoryError):
            return Failed(f"The analysis needs more than the memory limit of {memory_mb} MB.", "memory")
        return _DISK_FULL if _is_full(error.__context__) else Failed(str(error), "trace")
    except OSError as error:
        return _DISK_FULL if _is_full(error) else Failed(f"The server could not store the result: {error.strerror}.")
    return Done()


def _is_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


if __name__ == "__main__":
    main(int(sys.argv[1]))
