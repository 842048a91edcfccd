"""Recorded source paths as paths in this repository, although the trace may come from another machine."""

import linecache
import os
from functools import cached_property
from pathlib import Path, PureWindowsPath

_NOT_SOURCE = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__", "build"})
_PROJECT_FILES = ("pyproject.toml", "setup.py", "README.md")


class Repository:
    """The checkout around a folder, or the folder itself outside one."""

    def __init__(self, inside: Path) -> None:
        self._here = inside.resolve()
        self._checkout = next((up for up in (self._here, *self._here.parents) if (up / ".git").exists()), None)
        self._root = self._checkout or self._here

    def source_path(self, recorded: str) -> str:
        """Where no file fits, a relative path stays as it is, and any other is cut down to its name."""
        path = PureWindowsPath(recorded)  # Splits at both kinds of slash
        parts = [part for part in path.parts if part not in (path.anchor, "..")]
        endings = ["/".join(parts[start:]) for start in range(len(parts))]
        if len(parts) < len(path.parts):  # Another checkout has other leading folders
            return self._first_file(endings, self._root, self._root / "src") or path.name
        # The profiler cuts off the leading folders that are on sys.path.
        return (
            self._first_file(endings[:1], self._here, self._root, self._root / "src")
            or self._only_file_ending_in(path.as_posix())
            or path.as_posix()
        )

    @cached_property
    def project_file(self) -> str:
        """A file that stands for the whole project."""
        return self._first_file(list(_PROJECT_FILES), self._root) or _PROJECT_FILES[0]

    def line_length(self, path: str, line: int) -> int:
        """0 where the repository has no such line."""
        file = self._root / path
        return len(linecache.getline(str(file), line).rstrip()) if os.path.isfile(file) else 0

    def _first_file(self, endings: list[str], *folders: Path) -> str | None:
        files = (folder / ending for ending in endings for folder in folders)
        if (found := next(filter(os.path.isfile, files), None)) is None:
            return None
        # Code scanning cannot show a result in a link.
        real = found.resolve()
        return (real if real.is_relative_to(self._root) else found).relative_to(self._root).as_posix()

    def _only_file_ending_in(self, ending: str) -> str | None:
        fitting = [file for file in self._sources if file.endswith(f"/{ending}")]
        return fitting[0] if len(fitting) == 1 else None

    @cached_property
    def _sources(self) -> list[str]:
        """Outside a checkout nothing is searched, since the folder may be a whole disk."""
        files = []
        for folder, subfolders, names in os.walk(self._checkout) if self._checkout else ():
            subfolders[:] = [name for name in subfolders if not name.startswith(".") and name not in _NOT_SOURCE]
            files += [Path(folder, name).relative_to(self._root).as_posix() for name in names if name.endswith(".py")]
        return files
