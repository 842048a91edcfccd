"""Records traces that hold what a diagnosis needs. Needs only torch, which is imported when a recording begins."""

import os
from pathlib import Path
from typing import Self

from syncscope.errors import SyncscopeError
from syncscope.recording.settings import Settings, require_torch

__all__ = ["capture"]


class Capture:
    """What `capture` returns."""

    def __init__(self, settings: Settings) -> None:
        require_torch()
        from syncscope.recording.recorder import Recorder

        self._recorder = Recorder(settings)

    @property
    def path(self) -> Path | None:
        """The trace, once it is written."""
        return self._recorder.path

    def step(self) -> None:
        """Call at the end of each step, on the thread that entered the block."""
        if not self._recorder.started:
            raise SyncscopeError("step() belongs inside the block: with syncscope.capture(...) as c")
        self._recorder.step()

    def __enter__(self) -> Self:
        if self._recorder.started:
            raise SyncscopeError("a capture records once; call syncscope.capture again for another trace")
        self._recorder.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._recorder.finish()


def capture(
    directory: str | os.PathLike[str],
    *,
    steps: int | None = Settings.steps,
    skip: int = Settings.skip,
    timed: int = Settings.timed,
    source_text: bool = True,
    with_stack: bool = False,
) -> Capture:
    """Record a few steps of a loop into a new file in `directory`, with the source line of each sync.

        with syncscope.capture("out") as c:
            for batch in loader:
                train(batch)
                c.step()

    The first `skip` steps are left alone, the next `timed` are timed with no profiler attached, one warms the
    profiler up, and `steps` are recorded. `steps=None` records the whole block instead.

    `source_text=False` keeps the text of your code out of the file. `with_stack=True` adds every Python call,
    which slows the steps.
    """
    return Capture(Settings(Path(directory), steps, skip, timed, source_text, with_stack))
