"""How a run can fail."""

import re

from syncscope.errors import SyncscopeError

_CROWDED = re.compile(
    r"out of memory|OutOfMemory|MemoryError|ALLOC_FAILED|want of memory|Cannot allocate memory|SIGKILL|Bus error"
    r"|shared memory|address already in use|EADDRINUSE|busy or unavailable",
    re.I,
)


class ScriptError(SyncscopeError):
    """A program crashed or hung. `output` has the last lines of its errors, or its stack."""

    def __init__(self, side: str, summary: str, output: list[str]) -> None:
        super().__init__(side, summary, output)
        self.side = side  # "before" or "after"
        self.summary = summary
        self.output = output

    def __str__(self) -> str:
        return "\n    ".join([self.summary, *self.output])

    @property
    def may_be_crowded(self) -> bool:
        """Whether it might run, if it had the machine to itself."""
        return bool(_CROWDED.search(str(self)))


class OutOfTimeError(ScriptError):
    """The time budget ended while a program ran."""


class CrowdedError(Exception):
    """The runs that are under way do not fit on the machine together."""
