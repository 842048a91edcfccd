"""Some installers compile no bytecode. A workspace would drop it after each trial, so it goes to a kept folder."""

import sys
from importlib.machinery import SourceFileLoader
from typing import Any

VARIABLE = "SYNCSCOPE_BYTECODE_CACHE"


def keep_in(folder: str) -> None:
    loader: Any = SourceFileLoader
    get_data, set_data = loader.get_data, loader.set_data
    # Container images often forbid bytecode, to keep their folders clean. The kept folder is none of theirs.
    is_forbidden, sys.dont_write_bytecode = sys.dont_write_bytecode, False

    def read(self: SourceFileLoader, path: str) -> Any:
        try:
            return get_data(self, path)
        except FileNotFoundError:
            if not _is_installed(str(path)):
                raise
            return get_data(self, f"{folder}/{path}")

    def write(self: SourceFileLoader, path: str, *arguments: Any, **options: Any) -> None:
        if _is_installed(path):
            set_data(self, f"{folder}/{path}", *arguments, **options)
        elif not is_forbidden:
            set_data(self, path, *arguments, **options)

    loader.get_data, loader.set_data = read, write


def _is_installed(path: str) -> bool:
    """Never the project's: two edits of one file may have the same size and time."""
    return path.endswith(".pyc") and ("/site-packages/" in path or "/dist-packages/" in path)
