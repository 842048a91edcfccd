"""Scratch folders. Each is locked while in use, so one that a kill left behind can be told and removed."""

import contextlib
import glob
import os
import shutil
import tempfile
from collections.abc import Iterator

from syncscope.errors import FileError

PREFIX = "syncscope-work-"
MOUNT_POINT = "private/root"
_LOCK = "lock"


@contextlib.contextmanager
def new_folder() -> Iterator[str]:
    import fcntl

    _sweep()
    with contextlib.ExitStack() as stack:
        try:
            folder = os.path.realpath(tempfile.mkdtemp(prefix=PREFIX))
            stack.callback(remove, folder)
            lock = stack.enter_context(open(f"{folder}/new", "w"))
            fcntl.flock(lock, fcntl.LOCK_EX)
            os.rename(lock.name, f"{folder}/{_LOCK}")
        except OSError as error:
            cause = f"no workspace can be made ({error.strerror}); set TMPDIR to a folder with room"
            raise FileError(os.environ.get("TMPDIR", "/tmp"), cause) from None
        yield folder


def _sweep() -> None:
    import fcntl

    for path in glob.glob(f"{glob.escape(tempfile.gettempdir())}/{PREFIX}*/{_LOCK}"):
        folder = os.path.dirname(path)
        with contextlib.suppress(OSError), open(path, "r+") as lock:
            if os.lstat(folder).st_uid == os.getuid() and not os.path.islink(folder):
                fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                remove(folder)


def remove(folder: str) -> None:
    """Follows no link. An overlay's work folder, and copies of read-only folders, must first be opened up."""
    try:
        os.rmdir(f"{folder}/{MOUNT_POINT}")
    except FileNotFoundError:
        pass
    except OSError:  # Real folders are still bound below it.
        return
    shutil.rmtree(folder, ignore_errors=True)
    for parent, folders, _ in os.walk(folder):
        for path in (os.path.join(parent, name) for name in folders):
            if not os.path.islink(path):
                with contextlib.suppress(OSError):
                    os.chmod(path, 0o700)
    shutil.rmtree(folder, ignore_errors=True)
