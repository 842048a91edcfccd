"""What the callbacks of all trainers share."""

import atexit
import os
import time
from pathlib import Path

from syncscope.inside.recorder.recorder import Recorder
from syncscope.inside.recorder.reporting import is_reporting_rank, print_report
from syncscope.inside.recorder.settings import Settings, Steps, make_directory


class RecordingCallback:
    """Holds only settings until a run starts, since a trainer may pickle it to each rank."""

    def __init__(
        self,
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
    ) -> None:
        self._settings = Settings.chosen(
            make_directory(Path(directory)),
            steps,
            skip,
            timed,
            source_text=source_text,
            with_stack=with_stack,
            record_shapes=record_shapes,
            profile_memory=profile_memory,
            whole_run=whole_run,
        )
        self._report = report
        self._unreported_since_ns: int | None = None
        self._recorder: Recorder | None = None

    @property
    def path(self) -> Path | None:
        """This process's latest trace, once it is written."""
        return self._recorder.path if self._recorder else None

    def __getstate__(self) -> dict[str, object]:
        return {**vars(self), "_recorder": None}

    def _start(self) -> None:
        self._finish()
        self._recorder = Recorder(self._settings)
        self._unreported_since_ns = time.time_ns() if self._report else None
        # Not every trainer tells its callbacks of an exception.
        atexit.register(self._recorder.finish)
        self._recorder.start()

    def _step(self) -> None:
        if self._recorder:
            self._recorder.step()

    def _finish(self) -> None:
        if self._recorder:
            self._recorder.finish()
            atexit.unregister(self._recorder.finish)
        began_ns, self._unreported_since_ns = self._unreported_since_ns, None
        if began_ns and self.path and is_reporting_rank():
            print_report(self._settings.directory, began_ns)
