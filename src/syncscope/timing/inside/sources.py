"""Runs other text in place of the files on disk, and keeps bytecode out of the project."""

import io
import linecache
import os
import sys
from importlib.machinery import SourceFileLoader
from types import CodeType
from typing import Any

from syncscope.timing.inside.orders import Orders

_edited: dict[str, str] = {}


def install(orders: Orders) -> None:
    _edited.update(orders.sources)
    loader: Any = SourceFileLoader
    get_code, set_data, open_code = loader.get_code, loader.set_data, io.open_code

    def code_of(self: SourceFileLoader, name: str) -> Any:
        if _edited and os.path.realpath(self.path) in _edited:
            return _compiled(self.path)
        # An editable install finds the repository's modules whatever sys.path says.
        if (moved := _moved(self.path, orders)) != self.path and os.path.isfile(moved):
            return get_code(SourceFileLoader(name, moved), name)
        return get_code(self, name)

    def store_bytecode(self: SourceFileLoader, *args: Any, **kwargs: Any) -> None:
        if _is_installed(self.path):
            set_data(self, *args, **kwargs)

    def open_source(path: str) -> Any:
        """How a process that multiprocessing spawns reads the main script."""
        text = _edited.get(os.path.realpath(path))
        # Not bytes, which would be decoded by the file's own `coding` line.
        return open_code(path) if text is None else io.StringIO(_remembered(path, text))

    loader.get_code, loader.set_data = code_of, store_bytecode
    sys.path[:] = [_moved(entry, orders) for entry in sys.path]
    if _edited:
        io.open_code = open_source


def run_main() -> None:
    """As `python SCRIPT ARG...` would, from `python -c`, for a script whose text is edited."""
    del sys.argv[0]
    path = os.path.abspath(sys.argv[0])
    if not sys.flags.safe_path:
        sys.path[0] = os.path.dirname(os.path.realpath(path))
    main = vars(sys.modules["__main__"])
    main.update(__file__=path, __cached__=None, __loader__=SourceFileLoader("__main__", path))
    exec(_compiled(path), main)


def _compiled(path: str) -> CodeType:
    return compile(_remembered(path, _edited[os.path.realpath(path)]), path, "exec", dont_inherit=True)


def _remembered(path: str, text: str) -> str:
    """For tracebacks, TorchScript and Triton, which read the source back."""
    text = text.removeprefix("\ufeff")
    linecache.cache[path] = (len(text), None, io.StringIO(text, None).readlines(), path)
    return text


def _moved(path: str, orders: Orders) -> str:
    if orders.moved is None or _is_installed(path):
        return path
    repository, checkout = orders.moved
    if not _is_under(path, repository) or _is_under(path, checkout):
        return path
    return os.path.normpath(os.path.join(checkout, os.path.relpath(os.path.realpath(path), repository)))


def _is_under(path: str, folder: str) -> bool:
    return os.path.join(os.path.realpath(path), "").startswith(os.path.join(folder, ""))


def _is_installed(path: str) -> bool:
    return "site-packages" in path or "dist-packages" in path or path.startswith(os.path.dirname(os.__file__))
