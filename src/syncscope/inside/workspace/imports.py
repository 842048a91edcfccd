"""On the copy route, an editable install or PYTHONPATH still names the real project. Imports go to the copy."""

import os
import sys
from collections.abc import Sequence
from importlib.machinery import ModuleSpec, SourceFileLoader
from importlib.util import spec_from_file_location
from types import ModuleType


def prefer_copy(project: str, prefix: str, edited: Sequence[str]) -> None:
    finder = _CopyFinder(project, prefix, edited)
    sys.path[:] = map(finder.moved, sys.path)
    if finder.editable:
        sys.meta_path.insert(sys.meta_path.index(finder.editable[0]), finder)


class _CopyFinder:
    def __init__(self, project: str, prefix: str, edited: Sequence[str]) -> None:
        self._project, self._prefix, self._edited = project, prefix, edited
        self.editable = [other for other in sys.meta_path if "editable" in repr(other).lower()]

    def moved(self, path: str) -> str:
        real = os.path.realpath(path)
        if not os.path.isabs(path) or real.startswith((self._prefix, sys.prefix + "/lib", sys.base_prefix + "/lib")):
            return path
        is_ours = (real + "/").startswith(self._project + "/")
        holds_edit = any(file.startswith(real.removesuffix("/__init__.py")) for file in self._edited)
        return self._prefix + real if is_ours or holds_edit else path

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        for other in self.editable:
            spec = other.find_spec(name, path, target)
            if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
                return spec_from_file_location(name, self.moved(spec.origin))
        return None
