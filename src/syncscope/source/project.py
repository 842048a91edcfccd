"""The files of one project, each read and parsed once, when it is first asked for."""

import os
from collections.abc import Iterable, Mapping
from pathlib import Path

from syncscope.errors import FileError
from syncscope.source.edits import DeclinedError, Edit, applied
from syncscope.source.files import read_source
from syncscope.source.patch import unified_diff
from syncscope.source.python import PythonFile, parsed


class Project:
    def __init__(self, root: Path, edited: Mapping[Path, str] | None = None) -> None:
        """`edited` has text that stands in for that of files. All paths are absolute, with their links followed."""
        self.root = root
        self._texts = dict(edited or {})
        self._files: dict[Path, PythonFile] = {}

    def exists(self, path: Path) -> bool:
        return path in self._texts or os.path.lexists(path)

    def text(self, path: Path) -> str:
        """Raises FileError."""
        if path not in self._texts:
            self._texts[path] = read_source(path)
        return self._texts[path]

    def python(self, path: Path) -> PythonFile:
        """Raises FileError, also for a syntax error."""
        if path not in self._files:
            self._files[path] = PythonFile(path, self.text(path))
        return self._files[path]

    def original(self, paths: Iterable[Path]) -> dict[Path, str]:
        """The text of those that exist, as it was read."""
        return {path: self.text(path) for path in paths if self.exists(path)}

    def edited(self, edits: Iterable[Edit], *, checked: bool = True) -> dict[Path, str]:
        """The new text of each file that changes. Raises DeclinedError for edits that do not go together."""
        by_path: dict[Path, list[Edit]] = {}
        for edit in edits:
            by_path.setdefault(edit.path, []).append(edit)
        texts = {path: applied(self.text(path) if self.exists(path) else "", own) for path, own in by_path.items()}
        for path, text in texts.items():
            try:
                if checked and path.suffix == ".py":
                    parsed(path, text)
            except FileError:
                raise DeclinedError(f"the edit does not fit the way {path.name} is written") from None
        return texts

    def diff(self, edits: Iterable[Edit]) -> str:
        edited = self.edited(edits)
        return unified_diff(self.root, self.original(edited), edited)
