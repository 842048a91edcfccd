"""Hears, through seccomp, of each system call that changes a file, and turns a stand-in into a copy just before.

Reads are never held up. It also refuses what Landlock does not cover, such as a new mode or time for a real file.
"""

import contextlib
import ctypes
import errno
import fcntl
import os
import platform
import select
import struct
from collections.abc import Sequence
from typing import NamedTuple

from syncscope.running.keeper import libc
from syncscope.running.keeper.mirror import Mirror
from syncscope.running.keeper.plan import is_under


class _Call(NamedTuple):
    numbers: tuple[int | None, int | None]  # On x86-64 and on ARM64
    paths: tuple[tuple[int | None, int | None], ...]  # Which arguments hold a folder's descriptor, and a path
    effect: str  # "open", "change" (what the path leads to), "entry" (the name itself) or "make"
    flags: int | None = None


_PLAIN, _AT, _DESCRIPTOR = ((None, 0),), ((0, 1),), ((0, None),)
_CALLS = {
    "open": _Call((2, None), _PLAIN, "open", flags=1),
    "openat": _Call((257, 56), _AT, "open", flags=2),
    "creat": _Call((85, None), _PLAIN, "change"),
    "truncate": _Call((76, 45), _PLAIN, "change"),
    "rename": _Call((82, None), ((None, 0), (None, 1)), "entry"),
    "renameat": _Call((264, 38), ((0, 1), (2, 3)), "entry"),
    "renameat2": _Call((316, 276), ((0, 1), (2, 3)), "entry"),
    "link": _Call((86, None), ((None, 0), (None, 1)), "entry"),
    "linkat": _Call((265, 37), ((0, 1), (2, 3)), "entry"),
    "unlink": _Call((87, None), _PLAIN, "entry"),
    "unlinkat": _Call((263, 35), _AT, "entry"),
    "rmdir": _Call((84, None), _PLAIN, "change"),
    "mkdir": _Call((83, None), _PLAIN, "make"),
    "mkdirat": _Call((258, 34), _AT, "make"),
    "mknod": _Call((133, None), _PLAIN, "make"),
    "mknodat": _Call((259, 33), _AT, "make"),
    "symlink": _Call((88, None), ((None, 1),), "make"),
    "symlinkat": _Call((266, 36), ((1, 2),), "make"),
    "chmod": _Call((90, None), _PLAIN, "change"),
    "fchmod": _Call((91, 52), _DESCRIPTOR, "change"),
    "fchmodat": _Call((268, 53), _AT, "change"),
    "fchmodat2": _Call((452, 452), _AT, "change", flags=3),
    "chown": _Call((92, None), _PLAIN, "change"),
    "fchown": _Call((93, 55), _DESCRIPTOR, "change"),
    "lchown": _Call((94, None), _PLAIN, "entry"),
    "fchownat": _Call((260, 54), _AT, "change", flags=4),
    "utime": _Call((132, None), _PLAIN, "change"),
    "utimes": _Call((235, None), _PLAIN, "change"),
    "utimensat": _Call((280, 88), _AT, "change", flags=3),
    "setxattr": _Call((188, 5), _PLAIN, "change"),
    "lsetxattr": _Call((189, 6), _PLAIN, "entry"),
    "fsetxattr": _Call((190, 7), _DESCRIPTOR, "change"),
    "removexattr": _Call((197, 14), _PLAIN, "change"),
    "lremovexattr": _Call((198, 15), _PLAIN, "entry"),
    "fremovexattr": _Call((199, 16), _DESCRIPTOR, "change"),
}
# The column of `numbers`, the kernel's name for the architecture, and the number of seccomp itself
_MACHINES = {"x86_64": (0, 0xC000003E, 317), "aarch64": (1, 0xC00000B7, 277)}
_WRITES = os.O_WRONLY | os.O_RDWR | os.O_CREAT | os.O_TRUNC
_LOAD, _IF_EQUAL, _IF_ANY_BIT, _RETURN = 0x20, 0x15, 0x45, 0x06
_ALLOW, _NOTIFY = 0x7FFF0000, 0x7FC00000
_SET_FILTER, _KEEP_SPEED, _NEW_LISTENER, _NO_INTERRUPTIONS = 1, 4, 8, 32
_RECEIVE, _SEND, _CONTINUE = 0xC0502100, 0xC0182101, 1
_NOTICE = struct.Struct("QIIiIQ6Q")
_AT_CWD, _NO_FOLLOW = -100, 0x100
_LONGEST_PATH = 4096


def listen() -> int | None:
    """Call it in the process to be heard. None where the system does not allow it."""
    if platform.machine() not in _MACHINES:
        return None
    column, architecture, seccomp = _MACHINES[platform.machine()]
    allow, notify = (_RETURN, 0, 0, _ALLOW), (_RETURN, 0, 0, _NOTIFY)
    code = [(_LOAD, 0, 0, 4), (_IF_EQUAL, 1, 0, architecture), allow, (_LOAD, 0, 0, 0)]
    for call in _CALLS.values():
        if (number := call.numbers[column]) is not None:
            body = [notify]
            if call.effect == "open" and call.flags:
                body = [(_LOAD, 0, 0, 16 + 8 * call.flags), (_IF_ANY_BIT, 0, 1, _WRITES), notify, allow]
            code += [(_IF_EQUAL, 0, len(body), number), *body]
    program = ctypes.create_string_buffer(b"".join(struct.pack("HBBI", *line) for line in [*code, allow]))
    header = struct.pack("HP", len(code) + 1, ctypes.addressof(program))
    for flags in (_NO_INTERRUPTIONS, 0):
        with contextlib.suppress(OSError):
            return libc.call("syscall", seccomp, _SET_FILTER, flags | _KEEP_SPEED | _NEW_LISTENER, header)
    return None


class Supervisor:
    def __init__(self, mirror: Mirror, writable: Sequence[str], refused: list[str]) -> None:
        self._mirror = mirror
        self._writable = writable
        self._refused = refused
        # Landlock must leave shared memory open, and people keep data sets there.
        self._guarded = [entry.path for entry in os.scandir("/dev/shm")] if os.path.isdir("/dev/shm") else []
        self._made_in_memory: set[str] = set()

    def serve(self, listener: int) -> None:
        column = _MACHINES[platform.machine()][0]
        calls = {call.numbers[column]: call for call in _CALLS.values()}
        waiting = select.poll()
        waiting.register(listener, select.POLLIN)
        while waiting.poll()[0][1] & select.POLLIN:
            with contextlib.suppress(OSError):  # The caller may be gone.
                notice = bytearray(_NOTICE.size)
                fcntl.ioctl(listener, _RECEIVE, notice)
                identity, thread, _, number, _, _, *arguments = _NOTICE.unpack(notice)
                error = self._prepare(thread, calls[number], arguments)
                fcntl.ioctl(listener, _SEND, struct.pack("QqiI", identity, 0, -error, 0 if error else _CONTINUE))

    def free_shared_memory(self) -> None:
        """A killed program cannot remove its own."""
        for path in list(self._made_in_memory):
            with contextlib.suppress(OSError):
                os.unlink(path)

    def _prepare(self, thread: int, call: _Call, arguments: list[int]) -> int:
        """The error with which the call is to fail, or 0."""
        flags = arguments[call.flags] if call.flags else 0
        follows = call.effect == "open" or (call.effect == "change" and not flags & _NO_FOLLOW)
        for folder, name in call.paths:
            try:
                path = _path(thread, *(None if index is None else arguments[index] for index in (folder, name)))
                must_be_new = call.effect == "make" or (call.effect == "open" and flags & os.O_EXCL)
                if must_be_new and os.path.lexists(path):
                    continue  # The kernel will say so.
                is_emptied = call.effect == "open" and flags & os.O_TRUNC
                place = self._mirror.reach(path, follows, keep_content=not is_emptied)
            except OSError as error:
                if error.errno in (errno.ENOSPC, errno.EDQUOT):
                    return error.errno
                continue  # Landlock still stands.
            if is_under(place, *self._writable):
                continue
            if is_under(place, "/dev", "/proc") and not is_under(place, *self._guarded):
                if is_under(place, "/dev/shm") and not os.path.lexists(place):
                    self._made_in_memory.add(place)
                elif call.effect == "entry" and len(call.paths) == 1:
                    self._made_in_memory.discard(place)
            elif os.path.exists(os.path.dirname(place)):
                if "__pycache__" not in place:
                    self._refused[:] = [place]
                return errno.EACCES
        return 0


def _path(thread: int, folder: int | None, address: int | None) -> str:
    name = ""
    if address:
        memory = os.open(f"/proc/{thread}/mem", os.O_RDONLY)
        try:
            name = os.fsdecode(os.pread(memory, _LONGEST_PATH, address).partition(b"\0")[0])
        finally:
            os.close(memory)
    if is_under(name, "/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"):
        return "/proc"  # These lead elsewhere for us than for the caller.
    if os.path.isabs(name):
        return name
    descriptor = _AT_CWD if folder is None else ctypes.c_int(folder).value
    base = os.readlink(f"/proc/{thread}/cwd" if descriptor == _AT_CWD else f"/proc/{thread}/fd/{descriptor}")
    return os.path.join(base, name) if os.path.isabs(base) else "/proc"  # A pipe or a socket
