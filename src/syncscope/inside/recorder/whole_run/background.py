"""A thread that the program cannot see: some programs join every thread that `threading` knows of."""

import _thread
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from syncscope.inside.recorder.settings import say

_LONGEST_JOIN_SECONDS = 60


@contextmanager
def in_background(work: Callable[[], None], ask_to_end: Callable[[], object]) -> Iterator[None]:
    running, process = _thread.allocate_lock(), os.getpid()
    running.acquire()

    def run() -> None:
        try:
            work()
        except Exception as error:
            say(f"the watch over the whole run will be incomplete: {error!r}")
        finally:
            running.release()

    _thread.start_new_thread(run, ())
    try:
        yield
    finally:
        if process == os.getpid():  # A forked child has no such thread.
            ask_to_end()
            running.acquire(timeout=_LONGEST_JOIN_SECONDS)
