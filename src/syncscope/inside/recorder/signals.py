"""Keeps a recording when the program is told to end."""

import ctypes
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

# The address of a signal's handler, or None. `signal.getsignal` knows only of those that Python code has set.
native_handler = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.c_int)(("PyOS_getsig", ctypes.pythonapi))


@contextmanager
def _handling(number: int, handler: Callable[..., None]) -> Iterator[None]:
    previous = signal.getsignal(number)
    cannot_restore = previous is None or (previous is signal.SIG_DFL and native_handler(number))
    if cannot_restore or threading.current_thread() is not threading.main_thread():
        yield
        return
    signal.signal(number, handler)
    try:
        yield
    finally:
        if signal.getsignal(number) is handler:
            signal.signal(number, previous)


@contextmanager
def before_termination(save: Callable[[], None]) -> Iterator[None]:
    """Call `save` on SIGTERM, then die of it as usual. A program that handles the signal itself is left alone."""

    def terminate(number: int, _frame: object) -> None:
        signal.signal(number, signal.SIG_DFL)
        try:
            save()
        finally:
            signal.raise_signal(number)

    if signal.getsignal(signal.SIGTERM) is signal.SIG_DFL:
        with _handling(signal.SIGTERM, terminate):
            yield
    else:
        yield


@contextmanager
def uninterrupted() -> Iterator[None]:
    """Hold the first Ctrl-C or SIGTERM back until the block is over. A second one gets through."""
    held: list[int] = []

    def hold(number: int, _frame: object) -> None:
        held.append(number)
        if len(held) > 1:
            raise KeyboardInterrupt

    try:
        with _handling(signal.SIGINT, hold), _handling(signal.SIGTERM, hold):
            yield
    finally:
        if held:
            signal.raise_signal(held[-1])
