"""Uploads on disk, and their index.

uploads/ID/FILE   the files as they came
index.sqlite3     a row for each acknowledged upload; its `user_version` is the folder's format
cache/VERSION/    whatever one release derived from them
incoming/         uploads under way
"""

import json
import os
import re
import secrets
import shutil
import sqlite3
import threading
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO, Any

import msgspec
from msgspec import Struct

from syncscope._version import __version__
from syncscope.errors import FileError
from syncscope.findings.document import load_report
from syncscope.render.plain import printable
from syncscope.web.tasks import Failed, Run

# Entry N takes the index from format N to N + 1. Append to the list; never edit it.
_MIGRATIONS = [
    """CREATE TABLE uploads (
        id TEXT PRIMARY KEY,
        name TEXT NOT NULL,
        files TEXT NOT NULL,
        bytes INTEGER NOT NULL,
        created TEXT NOT NULL,
        outcome TEXT
    )""",
]
_NAME_LENGTH = 160


class Outcome(Struct, kw_only=True):
    """What the list of uploads shows of the last analysis."""

    error: str | None = None
    bound: str | None = None
    step_ms: float | None = None
    predicted_speedup: float | None = None


class Upload(Struct):
    id: str
    name: str
    files: tuple[str, ...]
    bytes: int
    created: str
    outcome: Outcome | None = None


class Store:
    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        self.incoming = folder / "incoming"
        self.cache = folder / "cache" / __version__
        self._uploads = folder / "uploads"
        self._lock = threading.Lock()
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            if not (folder / "lock").exists() and any(p.exists() for p in (self.incoming, self.cache.parent)):
                raise FileError(str(folder), "it holds another program's cache or incoming folder; choose an empty one")
            self._claim = _claim(folder)
            self._index = _open_index(folder / "index.sqlite3")
            self._sweep()
        except OSError as error:
            raise FileError(str(folder), f"cannot keep data there: {error.strerror}") from None
        except sqlite3.Error as error:
            raise FileError(str(folder / "index.sqlite3"), f"cannot open the index: {error}") from None

    def add(self, received: Sequence[tuple[str, IO[bytes]]]) -> Upload:
        """Keep files from `incoming`, given with the sender's names. On return they survive a power cut."""
        names = [_base_name(name) for name, _ in received]
        upload = Upload(
            id=secrets.token_hex(8),
            name=names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more",
            files=_file_names(names),
            bytes=sum(file.seek(0, os.SEEK_END) for _, file in received),
            created=datetime.now(UTC).isoformat(timespec="seconds"),
        )
        folder = self._uploads / upload.id
        folder.mkdir()
        try:
            for name, (_, file) in zip(upload.files, received, strict=True):
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.rename(file.name, folder / name)
            _sync_folder(folder)
            _sync_folder(self._uploads)
            self._execute(
                "INSERT INTO uploads (id, name, files, bytes, created) VALUES (?, ?, ?, ?, ?)",
                (upload.id, upload.name, json.dumps(upload.files), upload.bytes, upload.created),
            )
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return upload

    def uploads(self) -> list[Upload]:
        """Newest first."""
        return self._select("ORDER BY rowid DESC")

    def find(self, key: str) -> Run | None:
        return next(map(self.run_of, self._select("WHERE id = ?", (key,))), None)

    def run_of(self, upload: Upload) -> Run:
        return Run(upload.id, upload.name, str(self._uploads / upload.id), upload.files)

    def record(self, run: Run, result: Path | Failed | None) -> None:
        """Note how an analysis ended; None puts it back among the unfinished."""
        outcome = None if result is None else msgspec.json.encode(_outcome(result)).decode()
        self._execute("UPDATE uploads SET outcome = ? WHERE id = ?", (outcome, run.key))

    def delete(self, run: Run) -> None:
        # Files first: on a full disk, the index needs the room that they leave.
        shutil.rmtree(run.folder, ignore_errors=True)
        self._execute("DELETE FROM uploads WHERE id = ?", (run.key,))

    def _select(self, clause: str, values: tuple[object, ...] = ()) -> list[Upload]:
        rows = self._execute(f"SELECT id, name, files, bytes, created, outcome FROM uploads {clause}", values)
        return [
            Upload(
                key,
                name,
                tuple(json.loads(files)),
                size,
                created,
                outcome and msgspec.json.decode(outcome, type=Outcome),
            )
            for key, name, files, size, created, outcome in rows
        ]

    def _execute(self, statement: str, values: tuple[object, ...]) -> list[Any]:
        with self._lock:
            return self._index.execute(statement, values).fetchall()

    def _sweep(self) -> None:
        """Remove half-received uploads and other releases' caches. Nothing under uploads/ is ever swept."""
        for folder in (self.incoming, *(path for path in self.cache.parent.glob("*") if path != self.cache)):
            shutil.rmtree(folder, ignore_errors=True)
        for folder in (self.incoming, self.cache, self._uploads):
            folder.mkdir(parents=True, exist_ok=True)


def _claim(folder: Path) -> sqlite3.Connection:
    """A lock that works on every system, and that ends with the process however it ends."""
    claim = sqlite3.connect(folder / "lock", timeout=1, isolation_level=None, check_same_thread=False)
    try:
        claim.execute("PRAGMA journal_mode = OFF")
        claim.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        raise FileError(str(folder), "another syncscope server is using this folder") from None
    return claim


def _open_index(path: Path) -> sqlite3.Connection:
    index = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
    (version,) = index.execute("PRAGMA user_version").fetchone()
    if version > len(_MIGRATIONS):
        raise FileError(str(path), f"the index has format {version}, from a newer syncscope; upgrade to read it")
    for reached, migration in enumerate(_MIGRATIONS[version:], start=version + 1):
        index.executescript(f"BEGIN; {migration}; PRAGMA user_version = {reached}; COMMIT;")
    return index


def _outcome(result: Path | Failed) -> Outcome:
    if isinstance(result, Failed):
        return Outcome(error=result.message)
    report = load_report(result)
    whole = report.job or report.traces[0]
    return Outcome(bound=whole.verdict.bound, step_ms=whole.step_ms, predicted_speedup=whole.predicted_speedup)


def _base_name(sent: str) -> str:
    return printable(re.split(r"[/\\]", sent)[-1])[-_NAME_LENGTH:] or "trace"


def _file_names(names: Sequence[str]) -> tuple[str, ...]:
    """Distinct names that are safe on every system. Digits stay: a name may be all that tells the rank."""
    taken: dict[str, str] = {}
    for name in names:
        safe = re.sub(r"[^A-Za-z0-9._-]+", "_", name).strip(".-") or "trace"
        if re.match(r"(con|prn|aux|nul|com\d|lpt\d)(\.|$)", safe, re.IGNORECASE):  # Devices on Windows
            safe = f"_{safe}"
        unique, copies = safe, 1
        while unique.lower() in taken:
            copies += 1
            unique = f"copy{copies}-{safe}"
        taken[unique.lower()] = unique
    return tuple(taken.values())


def _sync_folder(folder: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open a folder, and needs no such step.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
