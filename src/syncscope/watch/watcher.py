"""Polls a log directory. File events would miss what other machines write to a shared disk."""

import os
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from stat import S_ISREG

from syncscope.read.discover import seems_a_trace
from syncscope.read.filenames import likely_traces
from syncscope.watch.entries import Entry
from syncscope.watch.folder import ReportFolder
from syncscope.watch.layout import DEFAULT_FOLDER
from syncscope.watch.reporter import entry_name, report_trace

SETTLE_SECONDS = 2.0

_Version = tuple[int, int]  # Size and time of last change


class Watcher:
    """A file is read once it has been still for a moment. If it is not whole then, it gets `patience` seconds."""

    def __init__(
        self,
        logs: Path,
        folder: ReportFolder,
        formats: Sequence[str],
        patience: float,
        clock: Callable[[], float] = time.time,
    ) -> None:
        self._logs, self._folder, self._formats, self._patience, self._clock = logs, folder, formats, patience, clock
        self._first_seen: dict[Path, tuple[_Version, float]] = {}
        self._finished: dict[Path, _Version] = {}
        self.is_settling = False  # Whether the last scan left a file that had only just changed

    def scan(self) -> Iterator[Entry]:
        """Reports the traces that are ready."""
        self.is_settling = False
        for trace in self._traces():
            try:
                stat = trace.stat()
            except OSError:
                continue  # Renamed or removed since the listing
            version = stat.st_size, stat.st_mtime_ns
            if self._finished.get(trace) == version:
                continue
            entry = self._folder.entry(entry_name(trace, self._logs))
            if entry and (entry.size, entry.modified_ns) != version:
                entry = None
            still_for = self._still_for(trace, stat)
            may_grow = still_for < self._patience
            is_stray = not entry and not (S_ISREG(stat.st_mode) and seems_a_trace(str(trace)))
            if is_stray or (entry and self._is_complete(entry)):
                self._finished[trace] = version
            elif still_for < SETTLE_SECONDS:
                self.is_settling = True
            elif not (entry and entry.state == "waiting" and may_grow):
                formats = list(dict.fromkeys([*(entry.reports if entry else ()), *self._formats]))
                entry = report_trace(trace, self._logs, stat, self._folder, formats, may_grow=may_grow)
                if entry.state != "waiting":
                    self._finished[trace] = version
                yield entry

    def _traces(self) -> list[Path]:
        files = []
        for folder, subfolders, names in os.walk(self._logs):
            subfolders[:] = [name for name in subfolders if not name.startswith(".") and name != DEFAULT_FOLDER]
            # No profiler writes zips, and checkpoints do.
            files += [os.path.join(folder, name) for name in names if not name.lower().endswith(".zip")]
        return [Path(file) for file in likely_traces(files)]

    def _still_for(self, trace: Path, stat: os.stat_result) -> float:
        """Our own first sight counts too, since the writer's clock may be ahead of ours."""
        version, now = (stat.st_size, stat.st_mtime_ns), self._clock()
        if trace not in self._first_seen or self._first_seen[trace][0] != version:
            self._first_seen[trace] = version, now
        return now - min(self._first_seen[trace][1], stat.st_mtime)

    def _is_complete(self, entry: Entry) -> bool:
        if entry.state in ("waiting", "failed"):
            return entry.state == "failed" and not entry.retry
        return all(
            name in entry.reports and (self._folder.path / entry.reports[name]).exists() for name in self._formats
        )
