"""The SQLite index of a data folder: a row for each upload."""

import json
import sqlite3
import threading
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec
from msgspec import Struct

from syncscope.errors import FileError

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
_RESERVE_BYTES = 128 * 1024  # Room for the journal of one deletion


class Outcome(Struct, kw_only=True):
    """What the list of uploads shows of the last analysis."""

    error: str | None = None
    bound: str | None = None
    held_up_by: str | None = None
    step_ms: float | None = None
    predicted_speedup: float | None = None
    reachable_speedup: float | None = None
    separate_traces: int = 1  # A job is one.
    recorded_at: str | None = None


class Upload(Struct):
    id: str
    name: str
    files: tuple[str, ...]
    bytes: int
    created: str
    outcome: Outcome | None = None


class Index:
    def __init__(self, path: Path) -> None:
        self._lock = threading.Lock()
        self._reserve = path.with_name("reserve")
        self._connection = sqlite3.connect(path, isolation_level=None, check_same_thread=False)
        (version,) = self._connection.execute("PRAGMA user_version").fetchone()
        if version > len(_MIGRATIONS):
            raise FileError(str(path), f"the index has format {version}, from a newer syncscope; upgrade to read it")
        for reached, migration in enumerate(_MIGRATIONS[version:], start=version + 1):
            self._connection.executescript(f"BEGIN; {migration}; PRAGMA user_version = {reached}; COMMIT;")

    def insert(self, upload: Upload) -> None:
        self._execute(
            "INSERT INTO uploads (id, name, files, bytes, created) VALUES (?, ?, ?, ?, ?)",
            (upload.id, upload.name, json.dumps(upload.files), upload.bytes, upload.created),
        )

    def uploads(self) -> list[Upload]:
        """Newest first."""
        return self._select("ORDER BY rowid DESC")

    def find(self, key: str) -> Upload | None:
        return next(iter(self._select("WHERE id = ?", (key,))), None)

    def set_name(self, key: str, name: str) -> None:
        self._execute("UPDATE uploads SET name = ? WHERE id = ?", (name, key))

    def set_outcome(self, key: str, outcome: Outcome | None) -> None:
        text = outcome and msgspec.json.encode(outcome).decode()
        self._execute("UPDATE uploads SET outcome = ? WHERE id = ?", (text, key))

    def delete(self, key: str) -> None:
        """Even a deletion needs room, which on a full disk comes from the reserve."""
        try:
            self._execute("DELETE FROM uploads WHERE id = ?", (key,))
        except sqlite3.OperationalError:
            self._reserve.unlink(missing_ok=True)
            self._execute("DELETE FROM uploads WHERE id = ?", (key,))

    def refill_reserve(self) -> None:
        with suppress(OSError), self._reserve.open("ab") as reserve:
            reserve.write(bytes(max(0, _RESERVE_BYTES - reserve.tell())))

    def _select(self, clause: str, values: tuple[object, ...] = ()) -> list[Upload]:
        rows = self._execute(f"SELECT id, name, files, bytes, created, outcome FROM uploads {clause}", values)
        return [
            Upload(key, name, tuple(json.loads(files)), size, created, text and msgspec.json.decode(text, type=Outcome))
            for key, name, files, size, created, text in rows
        ]

    def _execute(self, statement: str, values: tuple[object, ...]) -> list[Any]:
        with self._lock:
            return self._connection.execute(statement, values).fetchall()
