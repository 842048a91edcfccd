"""The project's files that a file imports. They are found in the text, so that none has to be parsed."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from syncscope.errors import FileError
from syncscope.source.files import is_editable
from syncscope.source.project import Project

_MOST_FILES = 300
_IMPORT = re.compile(r"(?m)^[ \t]*(?:from +(\.*)([\w.]*) +)?import +(\([^)]*|.*)")


def with_imported(project: Project, files: Iterable[Path]) -> list[Path]:
    """The files themselves come first. The first one's folder is searched too, as a script's is."""
    found = list(dict.fromkeys(files))
    folders = list(dict.fromkeys([project.root, project.root / "src", *(each.parent for each in found[:1])]))
    tried = set(found)
    for file in found:
        with suppress(FileError):
            for path in _candidates(project.text(file), file, folders):
                if path not in tried and len(found) < _MOST_FILES and is_editable(path, project.root):
                    found += {path.resolve()} - {*found}
                tried.add(path)
    return found


def _candidates(text: str, file: Path, folders: list[Path]) -> Iterator[Path]:
    for dots, module, names in _IMPORT.findall(text):
        listed = re.findall(r"(?:^|[,(])\s*([\w.]+)", re.sub("#.*", "", names))
        for folder in file.parents[len(dots) - 1 : len(dots)] if dots else folders:
            for name in [module, *(f"{module}.{each}" for each in listed)]:
                path = folder.joinpath(*name.split("."))
                yield from (path.parent / f"{path.name}.py", path / "__init__.py")
