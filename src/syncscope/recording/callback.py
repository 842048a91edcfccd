"""What the callbacks of all trainers share."""

import atexit
import os
from pathlib import Path

from syncscope.recording.recorder import Recorder
from syncscope.recording.settings import Settings, make_directory


class RecordingCallback:
    """Holds only settings until a run starts, since a trainer may pickle it to each rank."""

    def __init__(
        self,
        directory: str | os.PathLike[str],
        *,
        steps: int | None = Settings.steps,
        skip: int = Settings.skip,
        timed: int = Settings.timed,
        source_text: bool = True,
        with_stack: bool = False,
    ) -> None:
        self._settings = Settings(make_directory(Path(directory)), steps, skip, timed, source_text, with_stack)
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
