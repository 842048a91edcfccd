"""What to record. Imports no torch, so that a command can check its options first."""

import importlib.util
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

from syncscope.errors import FileError, SyncscopeError, missing_extra

TRACE_SUFFIX = ".pt.trace.json.gz"
STEP_SOURCES = ("optimizer", "loader", "forward")  # The best first

_PROFILER_WARM_UP_STEPS = 1


@dataclass(frozen=True)
class Settings:
    """The arguments of `capture`. Steps are numbered from 0."""

    directory: Path
    steps: int | None = 5
    skip: int = 2
    timed: int = 4
    source_text: bool = True
    with_stack: bool = False

    def __post_init__(self) -> None:
        counts = (
            ("steps", 1 if self.steps is None else self.steps, 1),
            ("skip", self.skip, 0),
            ("timed", self.timed, 0),
        )
        for name, count, least in counts:
            if not isinstance(count, int) or count < least:
                raise SyncscopeError(f"{name} must be a whole number of at least {least}, not {count!r}")

    @property
    def attach_at(self) -> int:
        return 0 if self.steps is None else self.skip + self.timed

    @property
    def record_at(self) -> int:
        return 0 if self.steps is None else self.attach_at + _PROFILER_WARM_UP_STEPS


def require_torch() -> None:
    if "torch" not in sys.modules and importlib.util.find_spec("torch") is None:
        raise missing_extra("Recording", "capture")


def make_directory(directory: Path) -> Path:
    """Fail now rather than after the steps have run. The result holds even if the program changes directory."""
    try:
        directory.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=directory).close()
    except OSError as error:
        raise FileError(str(directory), f"cannot write traces there: {error.strerror}") from None
    return directory.absolute()


def say(message: str) -> None:
    # One write, so that the lines of several ranks do not mix.
    sys.stderr.write(f"syncscope: {message}\n")
    sys.stderr.flush()
