"""System calls that the standard library lacks."""

import ctypes
import os

_LIBC = ctypes.CDLL(None, use_errno=True)
PR_SET_PDEATHSIG, PR_SET_CHILD_SUBREAPER, PR_SET_NO_NEW_PRIVS = 1, 36, 38


def call(function: str, *arguments: int | str | bytes | None) -> int:
    values = [os.fsencode(value) if isinstance(value, str) else value for value in arguments]
    result = getattr(_LIBC, function)(*(ctypes.c_long(value) if isinstance(value, int) else value for value in values))
    if result < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    return int(result)


def prctl(option: int, value: int) -> None:
    call("prctl", option, value, 0, 0, 0)
