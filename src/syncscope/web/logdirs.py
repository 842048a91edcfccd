"""Keeps track of TensorBoard's log directories."""

import logging
import os
import re
import threading
import time
from pathlib import Path

from syncscope.findings.units import counted
from syncscope.read.files.discover import files_under
from syncscope.read.files.log_directory import LogDirectory, TraceFile
from syncscope.web.choices import Choice, choices_in, content_id
from syncscope.web.tasks import Run

_SCAN_SECONDS = 1.0
_URL = re.compile(r"[a-zA-Z][0-9a-zA-Z.]*://")
_UNREADABLE = "unreadable "
_log = logging.getLogger(__name__)


def parse_logdirs(logdir: str | None, spec: str | None) -> list[tuple[str, str]]:
    """The folders of `--logdir` or `--logdir_spec`, each with the name that prefixes its runs."""
    named = [("", logdir)] if logdir else []
    entries = spec.split(",") if spec else []
    for entry in entries:
        if ":" in entry and not (_URL.match(entry) or entry.startswith("/") or os.path.splitdrive(entry)[0]):
            name, _, folder = entry.partition(":")
            named.append((name, folder))
        else:
            named.append((entry if len(entries) > 1 else "", entry))
    return named


class Logdirs:
    """Scans on a thread of its own, so that a slow file system never holds up TensorBoard."""

    def __init__(self, folders: list[tuple[str, str]]) -> None:
        self.choices: list[Choice] = []
        self.why_empty: list[str] = []
        self.scanned = threading.Event()
        self._remote = [folder for _, folder in folders if _URL.match(folder)]
        self._local = [
            (prefix, LogDirectory(Path(os.path.abspath(os.path.expanduser(folder)))))
            for prefix, folder in folders
            if not _URL.match(folder)
        ]
        self._runs: dict[str, Run] = {}
        self._wanted = threading.Event()
        self._contents: dict[tuple[Path, int, int], str | None] = {}

    def watch(self) -> None:
        threading.Thread(target=self._keep_scanning, daemon=True).start()

    def refresh_soon(self) -> None:
        self._wanted.set()

    def find(self, key: str) -> Run | None:
        self.scanned.wait(timeout=10)  # An open page asks as soon as TensorBoard is back from a restart.
        return self._runs.get(key)

    def scan(self) -> None:
        found: list[tuple[Choice, Run | None]] = []
        # A file can become readable without a change of its size or time.
        earlier = {
            version: known for version, known in self._contents.items() if known and not known.startswith(_UNREADABLE)
        }
        self._contents = {}
        was_ready = set(earlier.values())
        for prefix, logs in self._local:
            files = [file for file in logs.scan() if _is_text(file.path)]
            contents = {}
            for file in files:
                version = file.path, file.size, file.modified_ns
                contents[file.path] = self._contents[version] = earlier.get(version) or _if_ready(file, was_ready)
            launches = logs.launches(file for file in files if contents[file.path])
            found += choices_in(prefix, logs.root, launches, contents)
        self.why_empty = [] if found else self._reasons()
        self._runs = {run.key: run for _, run in found if run}
        self.choices = [choice for choice, _ in found]

    def _reasons(self) -> list[str]:
        remote = [
            f"{url} is not scanned: the tab reads local folders only. Mount it, or copy it." for url in self._remote
        ]
        return [*(_why_empty(logs.root) for _, logs in self._local), *remote]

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


def _if_ready(file: TraceFile, was_ready: set[str]) -> str | None:
    """The file's content id. A file that was only touched or renamed stays ready."""
    try:
        content = content_id(file.path)
    except OSError:
        content = f"{_UNREADABLE}{file.path}"  # The analysis says why.
    return content if file.is_ready or content in was_ready else None


def _is_text(path: Path) -> bool:
    """Any other name can be neither shown nor sent to a worker."""
    return str(path).encode(errors="replace").decode() == str(path)


def _why_empty(root: Path) -> str:
    name = str(root).encode(errors="replace").decode()
    if not root.is_dir():
        return f"{name} is not a folder. Check TensorBoard's `--logdir`."
    if not os.access(root, os.R_OK | os.X_OK):
        return f"{name} may not be read by the user who runs TensorBoard."
    if count := sum(1 for _ in files_under(str(root))):
        return (
            f"{name} holds {counted(count, 'file')}, and none is a trace. A trace is a profiler's `.json`, "
            "`.xplane.pb` or Nsight `.sqlite` file, compressed or not. Zips are not opened."
        )
    return f"{name} is empty."
