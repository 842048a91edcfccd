"""A recorder's one file: which window it holds, and the watch's account beside it."""

from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

from syncscope.inside import facts
from syncscope.inside.patching import cuda
from syncscope.inside.recorder.settings import Settings, make_directory
from syncscope.inside.recorder.stored_frames import Sources
from syncscope.inside.recorder.trace_file import TraceFile
from syncscope.inside.recorder.whole_run.planner import Plan
from syncscope.inside.recorder.whole_run.run_watch import RunWatch
from syncscope.inside.recorder.window import Window


class Results:
    def __init__(self, settings: Settings, tell: Callable[[str], None]) -> None:
        self.path: Path | None = None
        self.sources = Sources(settings.source_text)
        self.steps: range | None = None  # Of the present loop, that the file holds
        self._settings = settings
        self._tell = tell
        self._directory = make_directory(settings.directory)
        self._file: TraceFile | None = None
        self._window_fields: dict[str, Any] = {}

    @property
    def was_tried(self) -> bool:
        return self._file is not None

    def write(self, window: Window, plan: Plan, watch: RunWatch | None) -> bool:
        """In place of any earlier window, which stays if this fails."""
        self._file = self._file or TraceFile(self._directory)
        fields = {"window_step": plan.first, "window_host_ns": window.host_ns}
        try:
            window.write(self._file, self.sources, _run(watch, fields) | facts.stored())
        except (OSError, RuntimeError) as error:
            self._tell(f"cannot write the trace to {self._settings.directory}: {error}")
            return False
        steps = range(plan.first, plan.first + len(window.host_ns))
        if self.path:
            reason = plan.reason or "they are of a later loop"
            self._tell(f"recorded steps {steps.start} to {steps.stop - 1} in place of the earlier ones: {reason}")
        else:
            less_than_one = "part of a step" if self._settings.steps else "everything as one step"
            self._tell(f"recorded {steps_in_words(len(steps)) if steps else less_than_one} in {self._file.path}")
            if not cuda.is_available():
                self._tell("there is no CUDA or ROCm GPU, so the trace cannot show syncs, GPU idle time or gains")
        self.path, self.steps, self._window_fields = self._file.path, steps, fields
        return True

    def save_meanwhile(self, watch: RunWatch | None) -> None:
        with suppress(OSError):  # The last save tells.
            self._save(watch, {})

    def save_at_last(self, watch: RunWatch) -> None:
        try:
            self._save(watch, facts.stored())
        except OSError as error:
            self._tell(f"cannot add the last steps to {self.path}: {error}")

    def _save(self, watch: RunWatch | None, more: dict[str, Any]) -> None:
        if self._file and self.steps is not None and (run := _run(watch, self._window_fields)):
            self._file.update(run | more)


def _run(watch: RunWatch | None, window_fields: dict[str, Any]) -> dict[str, Any]:
    run = watch and watch.stored()
    return {"run": run | window_fields} if run else {}


def steps_in_words(count: int) -> str:
    return "1 step" if count == 1 else f"{count} steps"
