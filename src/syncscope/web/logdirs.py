"""The traces in TensorBoard's log directories, by run, worker and profiling cycle."""

import gzip
import hashlib
import logging
import os
import re
import threading
import time
import zlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from msgspec import Struct

from syncscope.web.tasks import Run

_SCAN_SECONDS = 2.0
_SETTLED_SECONDS = 2.0  # A file that changed since then is still being written.
_ABANDONED_SECONDS = 60.0  # A file with no end that stays so this long was cut off, and is shown as such.
_TRACE_NAME = re.compile(r"(?P<worker>.+?)(?:\.\d{10,})?(?:\.pt)?\.trace\.json(?:\.gz|\.zst)?")
_URL = re.compile(r"[a-zA-Z][0-9a-zA-Z.]*://")
_log = logging.getLogger(__name__)


class Choice(Struct):
    """What the tab can open. A `worker` of None is all workers of the cycle, as one job."""

    run: str
    worker: str | None
    cycle: int
    key: str | None  # None while a file is still being written


@dataclass(frozen=True)
class _File:
    path: Path
    size: int
    modified_ns: int


def parse_logdirs(logdir: str | None, spec: str | None) -> list[tuple[str, Path]]:
    """The local folders of `--logdir` or `--logdir_spec`, each with the name that prefixes its runs."""
    named = [("", logdir)] if logdir else []
    entries = spec.split(",") if spec else []
    for entry in entries:
        if ":" in entry and not (_URL.match(entry) or entry.startswith("/") or os.path.splitdrive(entry)[0]):
            name, _, folder = entry.partition(":")
            named.append((name, folder))
        else:
            named.append((entry if len(entries) > 1 else "", entry))
    return [(name, Path(folder).expanduser().absolute()) for name, folder in named if not _URL.match(folder)]


class Logdirs:
    """Scans on a thread of its own, so that a slow file system never holds up TensorBoard."""

    def __init__(self, roots: list[tuple[str, Path]]) -> None:
        self.choices: list[Choice] = []
        self.scanned = threading.Event()
        self._roots = roots
        self._runs: dict[str, Run] = {}
        self._wanted = threading.Event()
        self._whole: dict[_File, bool] = {}

    def watch(self) -> None:
        threading.Thread(target=self._keep_scanning, daemon=True).start()

    def refresh_soon(self) -> None:
        self._wanted.set()

    def find(self, key: str) -> Run | None:
        return self._runs.get(key)

    def scan(self) -> None:
        choices: list[Choice] = []
        runs: dict[str, Run] = {}
        for name, workers in sorted(self._traces(), key=lambda found: _natural(found[0])):
            for worker, cycle, files in _selections(workers):
                key = None
                if all(map(self._is_whole, files)):
                    key = hashlib.sha256(os.fsencode(repr(files))).hexdigest()[:16]
                    title = f"{name}, {worker or 'all workers'}, cycle {cycle}"
                    runs[key] = Run(key, title, str(files[0].path.parent), tuple(file.path.name for file in files))
                choices.append(Choice(name, worker, cycle, key))
        self._runs, self.choices = runs, choices

    def _keep_scanning(self) -> None:
        while True:
            try:
                self.scan()
            except Exception:  # The next scan may fare better, and TensorBoard must not suffer.
                _log.exception("syncscope could not scan the log directory")
            self.scanned.set()
            time.sleep(_SCAN_SECONDS)
            self._wanted.wait(timeout=30)  # Nobody is looking: spare the file system.
            self._wanted.clear()

    def _traces(self) -> Iterator[tuple[str, dict[str, list[_File]]]]:
        """Each run's name, and each of its workers' files, oldest first."""
        for prefix, root in self._roots:
            for folder, names in _walk(root):
                workers: dict[str, list[_File]] = defaultdict(list)
                for name in sorted(names, key=_natural):
                    if (match := _TRACE_NAME.fullmatch(name)) and (file := _stat(folder / name)):
                        workers[match["worker"]].append(file)
                if workers:
                    yield Path(prefix, folder.relative_to(root)).as_posix(), workers

    def _is_whole(self, file: _File) -> bool:
        age = abs(time.time() - file.modified_ns / 1e9)
        if age > _ABANDONED_SECONDS:
            return True
        if age < _SETTLED_SECONDS:
            return False
        if file not in self._whole:
            self._whole[file] = _ends_properly(file.path)
        return self._whole[file]


def _selections(workers: dict[str, list[_File]]) -> Iterator[tuple[str | None, int, list[_File]]]:
    for worker, files in workers.items():
        for cycle, file in enumerate(files, start=1):
            yield worker, cycle, [file]
    for cycle in range(1, max(map(len, workers.values())) + 1):
        together = [files[cycle - 1] for files in workers.values() if len(files) >= cycle]
        if len(together) > 1:
            yield None, cycle, together


def _walk(root: Path) -> Iterator[tuple[Path, list[str]]]:
    seen = set()
    for folder, children, names in os.walk(root, followlinks=True):
        if (real := os.path.realpath(folder)) in seen:  # Runs are often links, and links can loop.
            children.clear()
        else:
            seen.add(real)
            yield Path(folder), names


def _stat(path: Path) -> _File | None:
    try:
        str(path).encode()  # A name that is not text can be neither shown nor sent to a worker.
        status = path.stat()
    except (OSError, UnicodeEncodeError):
        return None
    return _File(path, status.st_size, status.st_mtime_ns) if path.is_file() else None


def _ends_properly(path: Path) -> bool:
    """Whether the writer got to the end. Gzip output is written in place, and can pause halfway."""
    try:
        if path.suffix == ".gz":
            with gzip.open(path) as packed:
                while packed.read(1 << 20):
                    pass
                return packed.tell() > 0
        with path.open("rb") as file:
            file.seek(max(0, path.stat().st_size - 64))
            return path.suffix != ".json" or file.read().rstrip().endswith((b"}", b"]"))
    except EOFError:
        return False
    except (OSError, zlib.error):
        return True  # Waiting will not mend it; the analysis says what is wrong.


def _natural(name: str) -> list[int | str]:
    return [int(part) if index % 2 else part for index, part in enumerate(re.split(r"(\d+)", name))]
