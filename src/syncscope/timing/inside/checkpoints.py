"""Sends a trial's checkpoints to its own folder, where the script can read them back under their usual names.

A model trained for a few steps must not replace a real one, nor be resumed from by the next trial. The files are
still written, so that saving costs what it does.
"""

import builtins
import functools
import hashlib
import io
import os
import shutil
from pathlib import Path
from typing import Any

import torch

from syncscope.inside.patching import AnyFunction

# Scripts and trainers also open such files themselves, or write them elsewhere and move them into place.
_SUFFIXES = (".pt", ".pth", ".ckpt", ".pt.tar", ".pth.tar")


class Checkpoints:
    def __init__(self, folder: Path) -> None:
        folder.mkdir(exist_ok=True)
        self._folder = str(folder)
        self._project = os.path.join(os.getcwd(), "")
        self._saved: set[str] = set()

    def install(self) -> None:
        for owners, name, wrap in (
            ((torch, torch.serialization), "save", self._save),
            ((builtins, io), "open", self._open),
            ((os,), "stat", self._use),
            ((os,), "chmod", self._use),
            ((os,), "utime", self._use),
            ((os,), "remove", self._remove),
            ((os,), "unlink", self._remove),
            ((os,), "rename", self._move),
            ((os,), "replace", self._move),
            ((shutil,), "copyfile", self._copy),
        ):
            original = getattr(owners[0], name)
            replacement = functools.update_wrapper(functools.partial(wrap, original), original)
            for owner in owners:
                setattr(owner, name, replacement)
            for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
                if original in able:
                    able.add(replacement)

    def _save(self, save: AnyFunction, /, obj: object, f: Any, *args: Any, **kwargs: Any) -> Any:
        # Into a folder that is missing, torch raises its usual error.
        if (name := _name(f)) and os.path.isdir(os.path.dirname(os.path.abspath(name))):
            f = self._divert(name)
        return save(obj, f, *args, **kwargs)

    def _open(self, open_file: AnyFunction, /, file: Any, mode: str = "r", *args: Any, **kwargs: Any) -> Any:
        is_diverted = "w" in mode and self._is_checkpoint(file)
        return open_file(self._divert(file) if is_diverted else self._found(file), mode, *args, **kwargs)

    def _use(self, function: AnyFunction, /, path: Any, *args: Any, **kwargs: Any) -> Any:
        return function(path if kwargs.get("dir_fd") else self._found(path), *args, **kwargs)

    def _remove(self, remove: AnyFunction, /, path: Any, **kwargs: Any) -> None:
        """A script that keeps only its newest checkpoints would delete the real ones."""
        if kwargs.get("dir_fd") or (found := self._found(path)) is not path:
            remove(path if kwargs.get("dir_fd") else found, **kwargs)
        elif not (self._is_checkpoint(path) and os.access(path, os.F_OK)):
            remove(path)

    def _move(self, move: AnyFunction, /, src: Any, dst: Any, **kwargs: Any) -> None:
        if any(kwargs.values()) or not (self._is_checkpoint(src) or self._is_checkpoint(dst)) or os.path.isdir(src):
            move(src, dst, **kwargs)
        elif os.path.abspath(src) != os.path.abspath(dst):
            shutil.copyfile(src, self._divert(dst))
            os.remove(src)

    def _copy(self, copy: AnyFunction, /, src: Any, dst: Any, **kwargs: Any) -> Any:
        found = self._found(src)
        copy(found, dst if found is src else self._divert(dst), **kwargs)
        return dst

    def _is_checkpoint(self, path: Any) -> bool:
        """Not a new file outside the project, such as a download into a cache."""
        if not (name := _name(path)) or name.startswith(self._folder):
            return False
        name = os.path.abspath(name)
        is_at_risk = name.endswith(_SUFFIXES) and (name.startswith(self._project) or os.access(name, os.F_OK))
        return is_at_risk or name in self._saved

    def _divert(self, path: Any) -> str:
        if os.fspath(path).startswith(self._folder):
            return str(path)
        self._saved.add(os.path.abspath(path))
        return self._stand_in(path)

    def _found(self, path: Any) -> Any:
        # By its suffix too, since another rank may have saved it.
        name = _name(path)
        is_candidate = name and (name.endswith(_SUFFIXES) or (self._saved and os.path.abspath(name) in self._saved))
        return stand_in if is_candidate and os.access(stand_in := self._stand_in(name), os.F_OK) else path

    def _stand_in(self, path: Any) -> str:
        return os.path.join(self._folder, hashlib.sha256(os.fsencode(os.path.abspath(path))).hexdigest())


def _name(path: object) -> str:
    """Empty for an open file, a descriptor or bytes."""
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    return name if isinstance(name, str) else ""
