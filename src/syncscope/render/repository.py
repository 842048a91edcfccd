"""Recorded source paths as paths in this repository, although the trace may come from another machine."""

import os
from functools import cached_property
from pathlib import Path, PureWindowsPath

_NOT_SOURCE = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__", "build"})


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

    def input_path(self, given: str) -> str:
        """A path from the command line. Outside the repository, just its name."""
        path = Path(os.path.abspath(self._here / given))
        return path.relative_to(self._root).as_posix() if path.is_relative_to(self._root) else path.name

    def _first_file(self, endings: list[str], *folders: Path) -> str | None:
        files = (folder / ending for ending in endings for folder in folders)
        return next((file.relative_to(self._root).as_posix() for file in files if os.path.isfile(file)), None)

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
