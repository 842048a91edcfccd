"""The traces in a directory that jobs are still writing to, for `watch` and the TensorBoard tab.

    logs = LogDirectory(path)
    files = logs.scan()                # again and again; it reads a file only when that has changed
    ready = [file for file in files if file.is_ready]
    for launch in logs.launches(ready):   # each cycle of one is what to pass to `analyze_paths` together
        ...

It finds the files that `find_traces` finds, except zips, and groups them as `analyze` does. It polls, because file
events would miss what other machines write to a shared disk.
"""

import os
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from enum import Enum
from functools import cached_property
from pathlib import Path

from syncscope.read.files.discover import files_under, seems_a_trace
from syncscope.read.files.filenames import likely_traces
from syncscope.read.files.launches import Launch, group_launches
from syncscope.read.files.quick_scan import QuickScan, quick_scan

SETTLE_SECONDS = 2.0
PATIENCE_SECONDS = 60.0


class State(Enum):
    CHANGING = "changed a moment ago"
    UNFINISHED = "still, but without its end"
    WHOLE = "still, and with its end"
    FINAL = "still for so long that it will stay as it is, whole or not"


@dataclass(frozen=True)
class TraceFile:
    path: Path
    size: int
    modified_ns: int
    state: State

    @property
    def is_ready(self) -> bool:
        return self.state in (State.WHOLE, State.FINAL)


@dataclass
class _Version:
    """A file at one size and time of change."""

    path: str
    size: int
    modified_ns: int
    first_seen: float

    @cached_property
    def is_trace(self) -> bool:
        return seems_a_trace(self.path)

    @cached_property
    def scanned(self) -> QuickScan:
        return quick_scan(self.path)


class LogDirectory:
    def __init__(self, root: Path, patience: float = PATIENCE_SECONDS, clock: Callable[[], float] = time.time) -> None:
        self.root = root
        self._patience, self._clock = patience, clock
        self._versions: dict[Path, _Version] = {}

    def scan(self) -> list[TraceFile]:
        """In natural order. A directory that is missing holds none."""
        # No profiler writes zips, and checkpoints do.
        names = likely_traces(name for name in files_under(str(self.root)) if not name.lower().endswith(".zip"))
        self._versions = {Path(name): version for name in names if (version := self._version(name))}
        return [
            TraceFile(path, version.size, version.modified_ns, self._state(version))
            for path, version in self._versions.items()
            if version.is_trace
        ]

    def launches(self, files: Iterable[TraceFile]) -> list[Launch]:
        """Groups files of the last scan. The first call passes over the whole of each."""
        return group_launches(self._versions[file.path].scanned.member for file in files).launches

    def _version(self, name: str) -> _Version | None:
        try:
            stat = os.stat(name)
        except OSError:
            return None  # Renamed or removed since the listing
        known = self._versions.get(Path(name))
        if known and (known.size, known.modified_ns) == (stat.st_size, stat.st_mtime_ns):
            return known
        return _Version(name, stat.st_size, stat.st_mtime_ns, self._clock())

    def _state(self, version: _Version) -> State:
        # Our own first sight counts too, since the writer's clock may be ahead of ours.
        still_for = self._clock() - min(version.first_seen, version.modified_ns / 1e9)
        if still_for < SETTLE_SECONDS:
            return State.CHANGING
        if still_for >= self._patience:
            return State.FINAL
        return State.WHOLE if version.scanned.is_whole else State.UNFINISHED
