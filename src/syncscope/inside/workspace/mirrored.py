"""On the copy route, makes Python's file functions see the mirror as the real tree.

An absolute path in a script or its settings leads into the mirror, where it can be written. The mirror's links to real
files and folders look like those files and folders, so `os.walk` enters them and `shutil.rmtree` takes them.
"""

import builtins
import functools
import importlib
import io
import os
import sys
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from syncscope.inside.after_import import after_import
from syncscope.inside.workspace.wrapping import wrap

_READS = ("stat", "listdir", "access", "readlink")
_WRITES = ("mkdir", "rmdir", "remove", "unlink", "chmod", "utime", "truncate", "chdir")
# Functions that open a file in C, with the place of its path among their arguments
_IN_LIBRARIES = (
    ("sqlite3", "connect", 0),
    ("torch.serialization", "_open_zipfile_writer", 0),
    ("torch.serialization", "load", 0),  # With mmap=True
    ("safetensors.torch", "serialize_file", 1),
    ("safetensors.torch", "safe_open", 0),
)
# These keep file functions under names of their own when they are imported.
_KEEP_ORIGINALS = ("pathlib", "glob", "tarfile", "bz2")
_WRITE_FLAGS = os.O_WRONLY | os.O_RDWR | os.O_CREAT
_readlink = os.readlink


class Mirror:
    def __init__(self, prefix: str, really_written: Sequence[str]) -> None:
        self._prefix = prefix
        self._unmoved = tuple(f"{folder}/" for folder in (*really_written, "/dev", "/proc", "/sys"))

    def install(self) -> None:
        for name in _READS:
            self._wrap_os(name, functools.partial(self._call, self._to_read, (0,)))
        for name in _WRITES:
            self._wrap_os(name, functools.partial(self._call, self._to_write, (0,)))
        for name, places in (("rename", (0, 1)), ("replace", (0, 1)), ("link", (0, 1)), ("symlink", (0, 1))):
            self._wrap_os(name, functools.partial(self._call, self._to_write, places))
        for name, replacement in (("open", self._os_open), ("lstat", self._lstat), ("scandir", self._scandir)):
            self._wrap_os(name, replacement)
        for module in (builtins, io):
            wrap(module, "open", self._open)
        for library, name, place in _IN_LIBRARIES:
            after_import(library, functools.partial(self._wrap_library, library, name, place))
        _update_early_imports()

    @staticmethod
    def _wrap_os(name: str, replacement: Callable[..., Any]) -> None:
        """Not listed in `supports_dir_fd`, so that libraries pass whole paths."""
        original = getattr(os, name)
        wrap(os, name, replacement)
        for supporting in (os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
            if original in supporting:
                supporting.add(getattr(os, name))

    def _wrap_library(self, library: str, name: str, place: int) -> None:
        if hasattr(sys.modules[library], name):
            wrap(sys.modules[library], name, functools.partial(self._call, self._to_write, (place,)))

    def _to_write(self, path: Any) -> Any:
        name = os.fspath(path) if isinstance(path, os.PathLike) else path
        if isinstance(name, str) and name.startswith("/") and not f"{name}/".startswith(self._unmoved):
            return self._prefix + name
        return path

    def _to_read(self, path: Any) -> Any:
        """The real path, wherever the mirror only links to it."""
        if (moved := self._to_write(path)) is path:
            return path
        end = len(self._prefix)
        while end < len(moved):
            end = f"{moved}/".index("/", end + 1)
            if self._stands_in(moved[:end]):
                return path
        return moved

    def _stands_in(self, path: Any) -> bool:
        try:
            target = _readlink(path)
        except (OSError, ValueError, TypeError):
            return False
        return isinstance(target, str) and target.startswith("/") and not target.startswith(self._prefix)

    @staticmethod
    def _call(move: Callable[[Any], Any], places: Sequence[int], original: Any, /, *given: Any, **options: Any) -> Any:
        return original(*(move(each) if place in places else each for place, each in enumerate(given)), **options)

    def _open(self, original: Any, /, file: Any, mode: str = "r", *rest: Any, **options: Any) -> Any:
        return original((self._to_write if set(mode) - set("rbt") else self._to_read)(file), mode, *rest, **options)

    def _os_open(self, original: Any, /, path: Any, flags: int, *rest: Any, **options: Any) -> Any:
        return original((self._to_write if flags & _WRITE_FLAGS else self._to_read)(path), flags, *rest, **options)

    def _lstat(self, original: Any, /, path: Any, **options: Any) -> Any:
        path = self._to_read(path)
        return original(_readlink(path) if not options and self._hides(path) else path, **options)

    def _hides(self, path: Any) -> bool:
        """Whether it is one of the mirror's links, and not one in a real folder."""
        if not self._stands_in(path):
            return False
        folder = os.path.dirname(os.path.abspath(path))
        while folder.startswith(self._prefix) and not self._stands_in(folder):
            if folder == self._prefix:
                return True
            folder = os.path.dirname(folder)
        return False

    def _scandir(self, original: Any, /, path: Any = ".") -> Any:
        place = self._to_read(path)
        return _Entries(original(place), self._hides, None if place is path else os.fspath(path))


def _update_early_imports() -> None:
    """A .pth file or the system's sitecustomize may have imported these before the file functions were wrapped."""
    if "shutil" in sys.modules:  # On import it chooses whether rmtree passes whole paths.
        importlib.reload(sys.modules["shutil"])
    functions: list[Any] = [open, *vars(os).values()]
    wrappers = {id(each.__wrapped__): each for each in functions if hasattr(each, "__wrapped__")}
    modules = [sys.modules[name] for name in _KEEP_ORIGINALS if name in sys.modules]
    classes = [each for module in modules for each in vars(module).values() if isinstance(each, type)]
    for holder in (*modules, *classes):
        for name, value in list(vars(holder).items()):
            if wrapper := wrappers.get(id(value.__func__ if isinstance(value, staticmethod) else value)):
                setattr(holder, name, wrapper)


class _Entries:
    def __init__(self, entries: Any, hides: Callable[[str], bool], folder: str | None) -> None:
        self._entries, self._hides, self._folder = entries, hides, folder
        self.close = entries.close

    def __enter__(self) -> "_Entries":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __iter__(self) -> Iterator[Any]:
        return self

    def __next__(self) -> Any:
        entry = next(self._entries)
        is_hidden = entry.is_symlink() and self._hides(entry.path)
        if not (is_hidden or self._folder):
            return entry
        return _Entry(entry, os.path.join(self._folder, entry.name) if self._folder else entry.path, is_hidden)


class _Entry:
    def __init__(self, entry: os.DirEntry[str], path: str, is_hidden_link: bool) -> None:
        self._entry, self.path, self._is_hidden_link = entry, path, is_hidden_link

    def __getattr__(self, name: str) -> Any:
        found = getattr(self._entry, name)
        if not self._is_hidden_link or name not in ("is_dir", "is_file", "stat", "is_symlink"):
            return found
        return lambda **_: name != "is_symlink" and found()

    def __fspath__(self) -> str:
        return self.path
