"""A scratch copy of the file tree, in which most entries are stand-ins: links to the real ones.

A stand-in can be read, and removed or renamed, with no harm. To be written, it must first become a copy.
"""

import contextlib
import os
import shutil
import sys
from collections.abc import Sequence

from syncscope.running.keeper import libc
from syncscope.running.keeper.plan import is_under
from syncscope.running.scratch import PREFIX

_SMALL_BYTES = 1 << 20
_COPIED_BYTES = 32 << 20  # In all, ahead of the start
_DATA_SET_BYTES = 1 << 30  # No file of this size is ever copied.
_FOLDER_ENTRIES, _ALL_ENTRIES = 2_000, 10_000
_NEVER_AHEAD = {".git", "node_modules", "__pycache__"}
_MOST_LINKS = 40
_FICLONE = 0x40049409


class Mirror:
    def __init__(self, root: str, shared: Sequence[str]) -> None:
        self.root = root
        self._shared = (*shared, "/dev", "/proc", "/sys")
        self._bytes_left, self._entries_left = _COPIED_BYTES, _ALL_ENTRIES
        self._filled: set[str] = set()
        os.symlink("/", root)
        self._open_folder(root)

    def fill(self, real: str) -> None:
        """Copies the small files of a folder, and its small folders. A data set stays one link."""
        folder = self.reach(self.root + real)
        if folder in self._filled or not is_under(folder, self.root) or not os.path.isdir(folder):
            return
        self._filled.add(folder)
        entries = [entry for entry in os.scandir(folder) if self._real(entry.path)]
        self._entries_left -= len(entries)
        for entry in entries:
            with contextlib.suppress(OSError):
                if entry.is_file():
                    self._copy_ahead(entry)
        # Folders of code come first, and are not given up for their size: Python resolves links to find imports.
        folders = [entry for entry in entries if entry.is_dir() and entry.name not in _NEVER_AHEAD]
        for is_plain, path in sorted(
            (not os.path.exists(f"{entry.path}/__init__.py"), entry.path) for entry in folders
        ):
            if not is_plain or self.is_small(path):
                with contextlib.suppress(OSError):
                    self.fill(path.removeprefix(self.root))

    def is_small(self, folder: str) -> bool:
        left, waiting = min(_FOLDER_ENTRIES, self._entries_left), [folder]
        while waiting and left > 0:
            with contextlib.suppress(OSError), os.scandir(waiting.pop()) as entries:
                for entry in entries:
                    if (left := left - 1) <= 0:
                        break
                    if entry.is_dir(follow_symlinks=False):
                        waiting.append(entry.path)
        return left > 0

    def reach(self, path: str, follow: bool = True, keep_content: bool = True) -> str:
        """Makes `path` ours to change, as far as it lies in the mirror. Returns where it leads.

        Without `follow`, only the folder that holds it is made ours.
        """
        place, names, links = "/", path.split("/")[::-1], 0
        while names and links < _MOST_LINKS:
            name = names.pop()
            step = os.path.normpath(os.path.join(place, name))
            is_last = not any(names)
            if not os.path.islink(step) or (is_last and not follow):
                place = step
                continue
            if self._real(step) and self._make_ours(step, keep_content or not is_last):
                place = step
                continue
            target, links = os.readlink(step), links + 1
            place = "/" if os.path.isabs(target) else place
            names += target.split("/")[::-1]
        return place

    def _real(self, path: str) -> str | None:
        """What `path` stands in for."""
        if not (is_under(path, self.root) and os.path.islink(path)):
            return None
        target = os.readlink(path)
        return target if os.path.isabs(target) and not is_under(target, self.root, *self._shared) else None

    def _make_ours(self, link: str, keep_content: bool) -> bool:
        if os.path.isdir(link):
            self._open_folder(link)
            return True
        return os.path.isfile(link) and self._copy(link, _DATA_SET_BYTES, keep_content)

    def _open_folder(self, link: str) -> None:
        real, new = os.readlink(link), f"{self.root}.new"
        with os.scandir(real) as entries:
            os.mkdir(new)
            for entry in entries:
                target = entry.path
                if entry.is_symlink():
                    target = os.readlink(entry)
                    target = self.root + target if os.path.isabs(target) else target
                if not entry.name.startswith(PREFIX):
                    os.symlink(target, f"{new}/{entry.name}")
        _swap(new, link)

    def _copy_ahead(self, entry: os.DirEntry[str]) -> None:
        limit = _SMALL_BYTES if self._bytes_left > 0 or entry.name.endswith(".py") else 0
        if self._copy(entry.path, limit):
            self._bytes_left -= min(entry.stat().st_size, _SMALL_BYTES)

    def _copy(self, link: str, limit: int, keep_content: bool = True) -> bool:
        real, new = os.readlink(link), f"{self.root}.new"
        try:
            if not keep_content:
                open(new, "x").close()
            elif not _clone(real, new):
                if os.path.getsize(real) > limit:
                    return False
                shutil.copyfile(real, new)
            shutil.copystat(real, new)
            os.replace(new, link)
        finally:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(new)
        return True


def _swap(folder: str, link: str) -> None:
    """In one move where the system can: another process of the program may be reading below the link."""
    at_cwd, exchange = -100, 2
    try:
        libc.call("renameat2", at_cwd, folder, at_cwd, link, exchange)
    except (OSError, AttributeError):
        os.unlink(link)
        os.rename(folder, link)
    else:
        os.unlink(folder)


def _clone(real: str, new: str) -> bool:
    """A clone shares its blocks with the original, so it is free at any size."""
    import fcntl

    try:
        if sys.platform == "darwin":
            libc.call("clonefile", real, new, 0)
        else:
            with open(real, "rb") as source, open(new, "xb") as target:
                fcntl.ioctl(target, _FICLONE, source.fileno())
    except OSError:
        return False
    return True
