"""A file can hold several traces. Each has the file's path and its own name: merged.json#rank2."""

import os
import re
from collections.abc import Callable
from typing import NamedTuple

from syncscope.trace import Trace

_PART = re.compile(r"(.+?)#((?:trace\d+(?:#(?:rank|pid)\d+)?|(?:rank|pid)\d+))", re.DOTALL)


class Part(NamedTuple):
    name: str  # Empty for a file's only trace
    build: Callable[[str], Trace]  # Takes the trace's path. It may be called once, before the next part is asked for.


def split_part(path: str) -> tuple[str, str]:
    """The file, and the name of the part or nothing."""
    found = _PART.fullmatch(path)
    return (found[1], found[2]) if found and not os.path.lexists(path) else (path, "")


def part_path(file: str, name: str) -> str:
    return f"{file}#{name}" if name else file
