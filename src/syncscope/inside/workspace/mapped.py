"""NumPy maps a file for writing unless told otherwise, and a workspace would then copy a whole data set.

A large file is mapped copy-on-write instead. The array reads back what is written to it, and nothing is copied.
"""

import os
import sys
from typing import Any

from syncscope.inside.after_import import after_import

_LARGE_BYTES = 256 << 20


def spare_data_sets(began_ns: int) -> None:
    after_import("numpy", lambda: _wrap_memmap(began_ns))


def _wrap_memmap(began_ns: int) -> None:
    memmap: Any = sys.modules["numpy"].memmap
    original = memmap.__new__

    def __new__(kind: type, filename: Any, dtype: Any = "uint8", mode: str = "r+", *more: Any, **options: Any) -> Any:
        if mode in ("r+", "readwrite") and isinstance(filename, str | os.PathLike):
            status = os.stat(filename)
            # A file that the program has written is already in the workspace, and its processes may share it.
            mode = "c" if status.st_size > _LARGE_BYTES and status.st_mtime_ns < began_ns else mode
        return original(kind, filename, dtype, mode, *more, **options)

    memmap.__new__ = staticmethod(__new__)
