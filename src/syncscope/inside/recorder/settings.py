"""What to record. Imports no torch, so that a command can check its options first."""

import importlib.util
import sys
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from syncscope.errors import FileError, SyncscopeError, missing_extra

Steps = int | Literal["auto"] | None

TRACE_SUFFIX = ".pt.trace.json.gz"
NO_CUDA_YET = (
    "the program never used the GPU through torch. To record its work on the CPU, hide the GPU: CUDA_VISIBLE_DEVICES=''"
)


@dataclass(frozen=True)
class Settings:
    """Steps are numbered from 0."""

    directory: Path
    steps: int | None = 5
    skip: int = 2
    timed: int = 4
    source_text: bool = True
    with_stack: bool = False
    record_shapes: bool = False
    profile_memory: bool = False
    whole_run: bool = True
    adapts: bool = False  # A later window may take the first one's place.
    stop: bool = False  # The recording is over as soon as its trace is good enough.
    waits_for_cuda: bool = False
    command: tuple[str, ...] = ()  # What the user would type after `syncscope fix`, with secrets masked

    @classmethod
    def chosen(cls, directory: Path, steps: Steps, skip: int | None, timed: int | None, **options: Any) -> "Settings":
        """From the user's arguments. Any of `steps`, `skip` and `timed` fixes the window."""
        return cls(
            directory,
            cls.steps if steps == "auto" else steps,
            cls.skip if skip is None else skip,
            cls.timed if timed is None else timed,
            adapts=(steps, skip, timed) == ("auto", None, None) and options.get("whole_run", True),
            **options,
        )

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
        return self.attach_at + self.warm_up_steps

    @property
    def warm_up_steps(self) -> int:
        """Of the profiler."""
        return 0 if self.steps is None else 1

    @property
    def goes_on(self) -> bool:
        """Whether there is more to do once a trace is written."""
        return self.steps is not None and self.whole_run and (self.adapts or not self.stop)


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
    with suppress(OSError, ValueError, AttributeError):  # The program may have closed or removed the stream.
        sys.stderr.write(f"syncscope: {message}\n")
        sys.stderr.flush()
