"""File names that mean the same on another machine."""

import functools
import os
import re
import sys
import sysconfig
from pathlib import Path

import torch

from syncscope.inside import workspace

_OWN_PACKAGE = Path(__file__).resolve().parents[2]
_INSTALLED = re.compile(r".*/(?:site|dist)-packages/(.*)")
_PREFIX = here["prefix"] if (here := workspace.layout()) else ""


@functools.cache
def _real(file: str) -> Path:
    """Without what a workspace puts in front of it."""
    return Path(os.path.realpath(file).removeprefix(_PREFIX) or "/")


_WORKING_DIRECTORY = _real(os.getcwd())  # As early as possible: Hydra, for one, moves to an output folder.


class PortablePaths(dict[str, str | None]):
    """User files relative to their repository or the working directory, and libraries relative to their home."""

    def __init__(self) -> None:
        self._torch = Path(torch.__file__).resolve().parent
        self._standard_library = Path(sysconfig.get_path("stdlib")).resolve()

    def __missing__(self, file: str) -> str | None:
        return self.setdefault(file, self._portable(file))

    def is_users(self, file: str) -> bool:
        portable = self[file]
        return portable is not None and not portable.startswith(("site-packages/", "lib/python3.", "<frozen "))

    def is_in_project(self, file: str) -> bool:
        """The user's own, and not a library that is installed from its checkout."""
        return self.is_users(file) and (_real(file).is_relative_to(_WORKING_DIRECTORY) or bool(_cell_name(file)))

    def _portable(self, file: str) -> str | None:
        """None for the files that only start or record the program."""
        if cell := _cell_name(file):
            return cell
        if file.startswith("<"):
            return None if file == "<frozen runpy>" else file
        # Not resolved yet: some installers fill site-packages with links into a cache.
        installed = _INSTALLED.match(Path(file).as_posix())
        path = _real(file)
        if path.is_relative_to(_OWN_PACKAGE) or path == self._standard_library / "runpy.py":
            return None
        if installed:
            return f"site-packages/{installed[1]}"
        if path.is_relative_to(self._torch):
            return f"site-packages/torch/{path.relative_to(self._torch).as_posix()}"
        if path.is_relative_to(self._standard_library):
            return f"lib/python3.{sys.version_info.minor}/{path.relative_to(self._standard_library).as_posix()}"
        repositories = [folder for folder in path.parents if (folder / ".git").exists()]
        # The repository that the program runs in comes first, so that a submodule keeps its prefix.
        running_in = [folder for folder in repositories if _WORKING_DIRECTORY.is_relative_to(folder)]
        for root in (*running_in, *repositories, _WORKING_DIRECTORY):
            if path.is_relative_to(root):
                return path.relative_to(root).as_posix()
        return path.as_posix()


def _cell_name(file: str) -> str | None:
    """As a notebook's tracebacks have it: "Cell In[3]"."""
    shell = sys.modules["IPython"].get_ipython() if "IPython" in sys.modules else None
    return " ".join(getattr(shell and shell.compile, "format_code_name", lambda _: None)(file) or ()) or None
