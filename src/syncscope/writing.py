"""Writes a file whole or not at all. This imports nothing heavy, because it runs inside training jobs too."""

import os
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from syncscope.errors import FileError

REPORTS_FOLDER = "syncscope-reports"  # What `watch` writes inside a log directory, where no trace is looked for


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextmanager
def replacing(path: Path) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` once the block ends without an error.

    Missing folders are made, a link keeps pointing where it did, and the old file's permissions stay. A pipe or a
    device is written to directly. Any OSError becomes a FileError that names `path`.
    """
    try:
        if _is_stream(path):
            with open(path, "ab") as file:
                yield file
            return
        target = Path(os.path.realpath(path))
        target.parent.mkdir(parents=True, exist_ok=True)
        partial = target.with_name(f".{os.urandom(8).hex()}.tmp")
        try:
            with open(partial, "xb") as file:
                _inherit_permissions(target, partial)
                yield file
                file.flush()
                os.fsync(file.fileno())  # A network disk tells only now that it is full.
            os.replace(partial, target)
        finally:
            with suppress(OSError):
                partial.unlink()
    except OSError as error:
        raise FileError(str(path), f"cannot write it: {error.strerror or error}") from None


def _is_stream(path: Path) -> bool:
    """/dev/stdout can lead to a regular file, which the shell holds open."""
    names_a_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return names_a_descriptor or (path.exists() and not path.is_file())


def _inherit_permissions(old: Path, new: Path) -> None:
    if not old.exists():
        return
    if not os.access(old, os.W_OK):
        raise PermissionError("it is read-only")
    with suppress(OSError):  # Some mounted stores have no permissions.
        new.chmod(stat.S_IMODE(old.stat().st_mode))
