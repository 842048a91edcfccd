"""Saves the watch now and then, and on SIGTERM, from a thread of its own.

A Python handler for SIGTERM runs only when the main thread does, so a job that hangs in a collective could not be
ended. Trainers would also take it for the program's own. faulthandler's is in C: it writes to a socket, which wakes the
thread.
"""

import faulthandler
import os
import signal
import socket
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

from syncscope.inside.recorder.signals import native_handler
from syncscope.inside.recorder.whole_run.background import in_background

_END = b"\0"
_SHORTEST_WAIT_SECONDS, _LONGEST_WAIT_SECONDS = 1, 60
_WAIT_SHARE = 0.25  # Of the time so far
_MOST_COST_SHARE = 0.002


class _Alarm:
    """Makes SIGTERM write to a socket, unless the program handles the signal itself."""

    def __init__(self) -> None:
        self.bell: socket.socket | None = None
        self._handler: int | None = None
        if hasattr(os, "register_at_fork"):
            # A child has no such thread, and must neither outlive the signal nor pass it on to its parent.
            os.register_at_fork(before=self.disarm, after_in_parent=self.arm, after_in_child=self.forget)

    def arm(self) -> None:
        if self.bell and hasattr(faulthandler, "register") and not native_handler(signal.SIGTERM):
            faulthandler.register(signal.SIGTERM, self.bell, all_threads=True)
            self._handler = native_handler(signal.SIGTERM)

    def disarm(self) -> None:
        handler, self._handler = self._handler, None
        if handler and native_handler(signal.SIGTERM) in (handler, None):
            faulthandler.unregister(signal.SIGTERM)

    def forget(self) -> None:
        self.bell = None


_alarm = _Alarm()


@contextmanager
def saving(save: Callable[[], None], began: float) -> Iterator[None]:
    ear, bell = socket.socketpair()
    bell.setblocking(False)

    def listen() -> None:
        cost = 0.0
        while True:
            wait = min(max(_WAIT_SHARE * (time.monotonic() - began), _SHORTEST_WAIT_SECONDS), _LONGEST_WAIT_SECONDS)
            ear.settimeout(max(wait, cost / _MOST_COST_SHARE))
            with suppress(TimeoutError):
                if ear.recv(1) != _END:
                    _save_and_die(save)
                return
            before = time.thread_time()
            save()
            cost = time.thread_time() - before

    def listen_while_armed() -> None:
        try:
            listen()
        finally:
            disarm()

    def disarm() -> None:
        if _alarm.bell is bell:
            _alarm.forget()
            _alarm.disarm()

    def end() -> None:
        disarm()
        bell.send(_END)

    if _alarm.bell is None:
        _alarm.bell = bell
        _alarm.arm()
    with ear, bell, in_background(listen_while_armed, end):
        yield


def _save_and_die(save: Callable[[], None]) -> None:
    _alarm.forget()
    _alarm.disarm()  # So that a second signal gets through
    try:
        save()
    finally:
        os.kill(os.getpid(), signal.SIGTERM)
