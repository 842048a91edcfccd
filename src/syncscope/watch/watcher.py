"""Reports each trace of a log directory once it is ready."""

import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path

from syncscope.read.files.log_directory import LogDirectory, State, TraceFile
from syncscope.watch.entries import Entry
from syncscope.watch.folder import ReportFolder
from syncscope.watch.reporter import entry_name, report_trace


class Watcher:
    """A file that has no end yet gets `patience` seconds."""

    def __init__(
        self,
        logs: Path,
        folder: ReportFolder,
        formats: Sequence[str],
        patience: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._logs, self._folder, self._formats = LogDirectory(logs, patience, clock), folder, formats
        self._finished: dict[Path, tuple[int, int]] = {}  # Size and time of last change
        self._names: set[str] | None = None
        self.is_settling = False  # Whether the last scan left a file that had only just changed

    def scan(self) -> Iterator[Entry]:
        """Reports the traces that are ready."""
        self.is_settling = False
        files = self._logs.scan()
        self._forget_deleted(files)
        for file in files:
            version = file.size, file.modified_ns
            if self._finished.get(file.path) == version:
                continue
            entry = self._folder.entry(entry_name(file.path, self._logs.root))
            if entry and (entry.size, entry.modified_ns) != version:
                entry = None
            if entry and self._is_complete(entry):
                self._finished[file.path] = version
            elif file.state is State.CHANGING:
                self.is_settling = True
            elif file.state is State.FINAL or not (entry and entry.state == "waiting"):
                formats = list(dict.fromkeys([*(entry.reports if entry else ()), *self._formats]))
                entry = report_trace(file, self._logs.root, self._folder, formats)
                if entry.state != "waiting":
                    self._finished[file.path] = version
                yield entry

    def _forget_deleted(self, files: Sequence[TraceFile]) -> None:
        """Reports outlive their traces. An entry with no report has nothing left to show."""
        self._finished = {file.path: self._finished[file.path] for file in files if file.path in self._finished}
        names = {entry_name(file.path, self._logs.root) for file in files}
        if self._names is None or self._names - names:
            # The second look is for a trace that a handler wrote and reported after the listing.
            self._folder.forget(
                lambda entry: not (entry.reports or entry.trace in names or (self._logs.root / entry.trace).exists())
            )
        self._names = names

    def _is_complete(self, entry: Entry) -> bool:
        if entry.state in ("waiting", "failed"):
            return entry.state == "failed" and not entry.retry
        return all(
            name in entry.reports and (self._folder.path / entry.reports[name]).exists() for name in self._formats
        )
