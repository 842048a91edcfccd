"""Records traces that hold what a diagnosis needs. Needs only torch, which is imported when a recording begins."""

import os
import time
from pathlib import Path

from syncscope.errors import SyncscopeError
from syncscope.inside.recorder.reporting import is_reporting_rank, print_report
from syncscope.inside.recorder.settings import Settings, Steps, require_torch

__all__ = ["capture"]


class Capture:
    """What `capture` returns."""

    def __init__(self, settings: Settings, report: bool) -> None:
        require_torch()
        from syncscope.inside.recorder.recorder import Recorder

        self._recorder = Recorder(settings)
        self._report = report
        self._began_ns = time.time_ns()

    @property
    def path(self) -> Path | None:
        """The trace, once it is written."""
        return self._recorder.path

    def step(self) -> None:
        """Call at the end of each step, on the thread that entered the block."""
        if not self._recorder.started:
            raise SyncscopeError("step() belongs inside the block: with syncscope.capture(...) as c")
        self._recorder.step()

    def __enter__(self) -> "Capture":
        if self._recorder.started:
            raise SyncscopeError("a capture records once; call syncscope.capture again for another trace")
        self._recorder.start()
        return self

    def __exit__(self, *_exception: object) -> None:
        self._recorder.finish()
        if self._report and self.path and is_reporting_rank():
            print_report(self.path.parent, self._began_ns)


def capture(
    directory: str | os.PathLike[str],
    *,
    steps: Steps = "auto",
    skip: int | None = None,
    timed: int | None = None,
    source_text: bool = True,
    with_stack: bool = False,
    record_shapes: bool = False,
    profile_memory: bool = False,
    whole_run: bool = True,
    report: bool = False,
) -> Capture:
    """Record a few steps of a loop into a new file in `directory`, with the source line of each sync.

        with syncscope.capture("out") as c:
            for batch in loader:
                train(batch)
                c.step()

    The first `skip` steps (2) are left alone, the next `timed` (4) are timed with no profiler attached, one warms
    the profiler up, and `steps` (5) are recorded. Unless you give one of the three, later steps take their place
    if they show the program better. `steps=None` records the whole block instead.

    A light watch times every step of the block and counts its syncs, unless `whole_run=False`.
    `source_text=False` keeps the text of your code out of the file. `with_stack`, `record_shapes` and
    `profile_memory` are torch.profiler's, and slow the recorded steps. `report=True` prints the report at the end.
    """
    settings = Settings.chosen(
        Path(directory),
        steps,
        skip,
        timed,
        source_text=source_text,
        with_stack=with_stack,
        record_shapes=record_shapes,
        profile_memory=profile_memory,
        whole_run=whole_run,
    )
    return Capture(settings, report)
