"""Landlock: the kernel refuses every write outside the given folders, for a process and all that it starts."""

import os
import struct
from collections.abc import Iterable

from syncscope.running.keeper import libc
from syncscope.running.keeper.plan import Unavailable

_CREATE_RULESET, _ADD_RULE, _RESTRICT_SELF = 444, 445, 446
_WRITE_FILE, _REMOVE_AND_MAKE, _REFER, _TRUNCATE = 0x2, 0x1FF0, 0x2000, 0x4000
GUARDS_TRUNCATION = 3  # The version from which it does, in Linux 6.2


def version() -> int:
    try:
        return libc.call("syscall", _CREATE_RULESET, None, 0, 1)
    except OSError as error:
        raise Unavailable(f"Landlock, of Linux 5.13 and later, is off or missing ({error.strerror})") from None


def ruleset(writable: Iterable[str]) -> int:
    known = version()
    rights = _WRITE_FILE | _REMOVE_AND_MAKE | (_REFER if known > 1 else 0)
    rights |= _TRUNCATE if known >= GUARDS_TRUNCATION else 0
    rules = libc.call("syscall", _CREATE_RULESET, struct.pack("Q", rights), 8, 0)
    for folder in filter(os.path.isdir, writable):
        descriptor = os.open(folder, os.O_PATH)
        libc.call("syscall", _ADD_RULE, rules, 1, struct.pack("=Qi", rights, descriptor), 0)
        os.close(descriptor)
    return rules


def restrict(rules: int) -> None:
    libc.prctl(libc.PR_SET_NO_NEW_PRIVS, 1)
    libc.call("syscall", _RESTRICT_SELF, rules, 0)
