"""Compares stack frames with patterns such as "torch/optim/*.py:step|zero_grad"."""

import re
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from syncscope.findings.report import Frame

_INSTALLED = re.compile(r"(?:.*/)?(?:site|dist)-packages/(.*)")
_SECOND_NAMES = {"pytorch_lightning/": "lightning/pytorch/", "lightning_fabric/": "lightning/fabric/"}
_COMPREHENSIONS = ("<genexpr>", "<listcomp>", "<dictcomp>", "<setcomp>")
# These only hand a call on, so a sync in them belongs to their caller.
_PLUMBING = """
    torch/_tensor.py torch/_tensor_str.py torch/_ops.py torch/functional.py torch/nn/functional.py torch/overrides.py
    torch/_jit_internal.py torch/jit/_trace.py torch/nn/modules/module.py torch/_dynamo/eval_frame.py torch/_compile.py
    torch/utils/_contextlib.py torch/utils/_device.py torch/amp/autocast_mode.py torch/cuda/__init__.py
    torch/cuda/memory.py torch/cuda/streams.py lightning_utilities/core/apply_func.py torch_geometric/experimental.py
"""
_OWN_WRAPPERS = re.compile(r"(^|/)syncscope/(inside|recording)/")  # The second is in older recordings.
_PLUMBING_ENDINGS = tuple(f"/{file}" for file in _PLUMBING.split())


class Call(NamedTuple):
    """A frame, spelled the same however the library was installed and whatever recorded it."""

    path: str
    function: str
    source: str | None
    installed: bool  # Then `path` begins with the package's name

    def fits(self, pattern: str) -> bool:
        file, _, functions = pattern.partition(":")
        return (not functions or any_fits([self.function], functions.split("|"))) and self.is_in(file)

    def is_in(self, file: str) -> bool:
        return _fits(self.path, file) or (not self.installed and _fits(self.path, f"*/{file}"))

    @property
    def is_plumbing(self) -> bool:
        return f"/{self.path}".endswith(_PLUMBING_ENDINGS) or bool(_OWN_WRAPPERS.search(self.path))


def calls_of(stack: Sequence[Frame]) -> list[Call]:
    """A comprehension counts as part of its function, since only some Pythons give it a frame."""
    calls: list[Call] = []
    for frame in stack:
        path = frame.file.replace("\\", "/")
        if installed := _INSTALLED.match(path):
            path = installed[1]
        for second_name, name in _SECOND_NAMES.items():
            path = path.replace(second_name, name)
        if frame.function in _COMPREHENSIONS and calls and calls[-1].path == path:
            calls[-1] = calls[-1]._replace(source=frame.source)
        else:
            calls.append(Call(path, frame.function, frame.source, bool(installed)))
    return calls


def any_fits(names: Sequence[str], patterns: Iterable[str]) -> bool:
    return any(_fits(name, pattern) for pattern in patterns for name in names)


def _fits(name: str, pattern: str) -> bool:
    """Most patterns are plain, and compiling them all would take longer than reading the files."""
    if "*" not in pattern:
        return name == pattern
    return all(piece in name for piece in pattern.split("*")) and fnmatchcase(name, pattern)
