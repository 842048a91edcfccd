"""An overlay may answer the rename of an older folder as if it crossed disks. `mv` then copies, and so does this."""

import errno
import functools
import os
from collections.abc import Callable
from typing import Any


def allow_across_layers() -> None:
    for name in ("rename", "replace"):
        setattr(os, name, _Rename(getattr(os, name)))


class _Rename:
    """Not a function, which would become a method in the classes that keep `os.rename` as an attribute."""

    def __init__(self, original: Callable[..., None]) -> None:
        self._original = original
        functools.update_wrapper(self, original)

    def __call__(self, src: Any, dst: Any, **folders: Any) -> None:
        try:
            self._original(src, dst, **folders)
        except OSError as error:
            if error.errno != errno.EXDEV or folders:
                raise
            self._move(os.fsdecode(src).rstrip("/"), os.fsdecode(dst).rstrip("/"))

    def _move(self, source: str, target: str) -> None:
        import shutil

        beside = f"{target}.{os.getpid()}.moving"
        is_folder = os.path.isdir(source) and not os.path.islink(source)
        remove: Callable[[str], None] = shutil.rmtree if is_folder else os.unlink
        if is_folder:
            shutil.copytree(source, beside, symlinks=True)
        else:
            shutil.copy2(source, beside, follow_symlinks=False)
        try:
            self._original(beside, target)
        except OSError:
            remove(beside)
            raise
        remove(source)
