"""Gives each copy of a job its own port for torch's rendezvous, whichever launcher or script chose the number."""

import contextlib
import functools
import os
import sys
from typing import Any

from syncscope.inside.after_import import after_import


def keep_apart(folder: str) -> None:
    after_import("torch", lambda: _wrap_store(folder))


def _wrap_store(folder: str) -> None:
    store: Any = getattr(sys.modules.get("torch.distributed"), "TCPStore", None)
    if store is None:
        return
    original = store.__init__

    @functools.wraps(original)
    def __init__(self: Any, *arguments: Any, **options: Any) -> None:
        if len(arguments) > 1:
            arguments = (arguments[0], _port_for(arguments[1], folder), *arguments[2:])
        elif "port" in options:
            options["port"] = _port_for(options["port"], folder)
        original(self, *arguments, **options)
        _agree(self.port, self.port, folder)  # The launcher may pass the real number on to the ranks.

    if int(os.environ.get("WORLD_SIZE", 1)) <= int(os.environ.get("LOCAL_WORLD_SIZE", sys.maxsize)):  # One machine
        store.__init__ = __init__


def _port_for(asked: int, folder: str) -> int:
    import socket

    if not asked:
        return asked
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return _agree(asked, probe.getsockname()[1], folder)


def _agree(asked: int, offered: int, folder: str) -> int:
    """The first process to make the link decides."""
    with contextlib.suppress(FileExistsError):
        os.symlink(str(offered), f"{folder}/{asked}")
    return int(os.readlink(f"{folder}/{asked}"))
