"""Which files may be edited, and reading and writing them."""

import io
import os
import tokenize
from collections.abc import Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path

from syncscope.errors import FileError
from syncscope.support.atomic_write import replacing, write_whole

_INSTALLED = frozenset({"site-packages", "dist-packages", "node_modules", ".git"})
_ENVIRONMENTS = ("pyvenv.cfg", "conda-meta")


def is_editable(path: Path, root: Path) -> bool:
    """A file that is inside the project even after following links, and in no environment there."""
    if not os.path.isfile(path) or not (real := path.resolve()).is_relative_to(root):
        return False
    inside = [folder for folder in real.parents if folder.is_relative_to(root) and folder != root]
    return _INSTALLED.isdisjoint(real.parts) and not any(map(is_environment, inside))


def is_environment(folder: Path) -> bool:
    return folder.name in _INSTALLED or any(os.path.exists(folder / sign) for sign in _ENVIRONMENTS)


def read_source(path: Path) -> str:
    """With its own line ends and byte order mark, so that writing it back changes nothing."""
    try:
        content = path.read_bytes()
        if (
            path.suffix == ".py"
            and not content.isascii()
            and not tokenize.detect_encoding(io.BytesIO(content).readline)[0].startswith("utf-8")
        ):
            raise SyntaxError
        return content.decode()
    except OSError as error:
        raise FileError(str(path), error.strerror or str(error)) from None
    except (UnicodeDecodeError, SyntaxError):
        raise FileError(str(path), "only UTF-8 source can be edited; save it as UTF-8") from None


def write_edits(original: Mapping[Path, str], edited: Mapping[Path, str]) -> None:
    """Writes all files or none. One that `original` lacks is new. Raises FileError."""
    for path in edited:
        if read_source(path) != original[path] if path in original else os.path.lexists(path):
            raise FileError(str(path), "it changed meanwhile, so no file was written; apply the diff with git apply")
        # root may write to any file, but should not to one that is marked so.
        if path in original and not path.stat().st_mode & 0o222:
            raise FileError(str(path), "it is read-only, so no file was written; make it writable, and try again")
    written: list[Path] = []
    try:
        # All new files are written out before any takes an old one's place.
        with ExitStack() as files:
            for path, text in edited.items():
                files.push(partial(_note_success, written, path))
                file = files.enter_context(replacing(path))
                file.write(text.encode())
                file.flush()
    except BaseException:
        for path in written:
            if path in original:
                write_whole(path, original[path].encode())
            else:
                path.unlink()
        raise


def _note_success(written: list[Path], path: Path, error: type[BaseException] | None, *_: object) -> None:
    if error is None:
        written.append(path)
