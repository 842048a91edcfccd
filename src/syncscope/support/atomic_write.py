"""Writes a file whole or not at all. This imports nothing heavy, because it runs inside training jobs too."""

import io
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
        if target.exists() and not os.access(target, os.W_OK):
            raise PermissionError("it is read-only")
        with (_renamed if _can_be_replaced(target) else _copied)(target) as file:
            yield file
    except OSError as error:
        raise FileError(str(path), f"cannot write it: {error.strerror or error}") from None


def _is_stream(path: Path) -> bool:
    """/dev/stdout can lead to a regular file, which the shell holds open."""
    names_a_descriptor = os.path.abspath(path).startswith(("/dev/std", "/dev/fd/", "/proc/"))
    return names_a_descriptor or (path.exists() and not path.is_file())


def _can_be_replaced(target: Path) -> bool:
    """Not a file in a folder that is closed to us, nor one that is mounted on its own into a container."""
    if not target.exists():
        return True
    mounts = Path("/proc/self/mountinfo")
    is_mounted = mounts.exists() and b" %s " % os.fsencode(target).replace(b" ", rb"\040") in mounts.read_bytes()
    return os.access(target.parent, os.W_OK) and not is_mounted


@contextmanager
def _renamed(target: Path) -> Iterator[BinaryIO]:
    partial = target.with_name(f".{os.urandom(8).hex()}.tmp")
    try:
        with open(partial, "xb") as file:
            with suppress(OSError):  # There may be no old file, and some mounted stores have no permissions.
                partial.chmod(stat.S_IMODE(target.stat().st_mode))
            yield file
            file.flush()
            os.fsync(file.fileno())  # A network disk tells only now that it is full.
        os.replace(partial, target)
    finally:
        with suppress(OSError):
            partial.unlink()


@contextmanager
def _copied(target: Path) -> Iterator[BinaryIO]:
    """The part beyond the old end goes first, so that a full disk shows before anything old is touched."""
    yield (buffer := io.BytesIO())
    content = buffer.getbuffer()
    old_size = target.stat().st_size
    try:
        with open(target, "ab") as file:
            file.write(content[old_size:])
    except OSError:
        os.truncate(target, old_size)
        raise
    with open(target, "r+b") as file:
        file.write(content[:old_size])
        file.truncate(len(content))
