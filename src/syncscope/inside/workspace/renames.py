"""An overlay may answer the rename of an older folder as if it crossed disks. `mv` then copies, and so does this."""

import errno
import os
from collections.abc import Callable
from typing import Any

from syncscope.inside.workspace.wrapping import wrap


def allow_across_layers() -> None:
    for name in ("rename", "replace"):
        wrap(os, name, _rename)


def _rename(rename: Callable[..., None], /, src: Any, dst: Any, **folders: Any) -> None:
    try:
        rename(src, dst, **folders)
    except OSError as error:
        if error.errno != errno.EXDEV or folders:
            raise
        _move(rename, os.fsdecode(src).rstrip("/"), os.fsdecode(dst).rstrip("/"))


def _move(rename: Callable[..., None], source: str, target: str) -> None:
    import shutil

    beside = f"{target}.{os.getpid()}.moving"
    is_folder = os.path.isdir(source) and not os.path.islink(source)
    remove: Callable[[str], None] = shutil.rmtree if is_folder else os.unlink
    if is_folder:
        shutil.copytree(source, beside, symlinks=True)
    else:
        shutil.copy2(source, beside, follow_symlinks=False)
    try:
        rename(beside, target)
    except OSError:
        remove(beside)
        raise
    remove(source)
