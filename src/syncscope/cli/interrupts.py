"""`run`, `bench` and `fix` start programs, and must clean up after them when they are told to end."""

import signal
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def terminating_as_interrupt() -> Iterator[None]:
    previous = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)
