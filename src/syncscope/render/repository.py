"""Recorded source paths as paths in this repository, although the trace may come from another machine."""

import os
from collections import defaultdict
from functools import cached_property
from pathlib import Path, PureWindowsPath

_NOT_SOURCE = frozenset({"site-packages", "dist-packages", "node_modules", "__pycache__", "build"})
_ROOTS = ((), ("src",))


class Repository:
    """The checkout around a folder, or the folder itself outside one."""

    def __init__(self, inside: Path) -> None:
        inside = inside.resolve()
        self.root = next((folder for folder in (inside, *inside.parents) if (folder / ".git").exists()), inside)
        self._working_folder = inside

    def source_path(self, recorded: str) -> str | None:
        """None where no file fits, or several fit equally well."""
        path = PureWindowsPath(recorded)  # Splits at both kinds of slash
        parts = tuple(part for part in path.parts if part not in (path.anchor, ".."))
        if not parts:
            return None
        candidates = [(_shared_ending(parts, file), file) for file in self._files_by_name.get(parts[-1], ())]
        # Another checkout adds leading folders, and the profiler cuts some off. Either way one path ends the other,
        # unless the code ran from an installed copy; then only src/ differs.
        fitting = [(shared, file) for shared, file in candidates if shared == len(parts) or file[:-shared] in _ROOTS]
        most = max((shared for shared, _ in fitting), default=0)
        best = [file for shared, file in fitting if shared == most]
        if len(best) > 1:
            here = self._working_folder.relative_to(self.root).parts
            best = [file for file in best if file[:-most] == here] or [file for file in best if len(file) == most]
        return "/".join(best[0]) if len(best) == 1 else None

    def input_path(self, given: str) -> str:
        """A path from the command line. Outside the repository, just its name."""
        path = Path(os.path.abspath(self._working_folder / given.replace("\0", "")))
        return path.relative_to(self.root).as_posix() if path.is_relative_to(self.root) else path.name

    @cached_property
    def _files_by_name(self) -> dict[str, list[tuple[str, ...]]]:
        files = defaultdict(list)
        for folder, subfolders, names in os.walk(self.root):
            # Outside a checkout the root may be a home folder or "/", so the walk stays shallow.
            parts = Path(folder).relative_to(self.root).parts
            is_deep = len(parts) >= 2 and not (self.root / ".git").exists()
            subfolders[:] = [
                name for name in subfolders if not (is_deep or name.startswith(".") or name in _NOT_SOURCE)
            ]
            for name in names:
                if name.endswith(".py"):
                    files[name].append((*parts, name))
        return files


def _shared_ending(first: tuple[str, ...], second: tuple[str, ...]) -> int:
    return next(length for length in range(min(len(first), len(second)), 0, -1) if first[-length:] == second[-length:])
