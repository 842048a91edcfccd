"""Opens an export as untrusted data: read-only, with nothing of its own run, and only its plain tables scanned."""

import os
import shlex
import shutil
import sqlite3
import subprocess
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from syncscope.read import limits
from syncscope.read.damage import Damage
from syncscope.read.files.formats import NSIGHT_REPORT_MAGIC, SQLITE_MAGIC, sqlite_size
from syncscope.read.files.unpack import Blocks, check_size
from syncscope.read.limits import OtherContent, Unreadable

Rows = list[tuple[Any, ...]]

_CHUNK_BYTES = 4 * limits.MIB
_SMALLEST_ROW_BYTES = 8
_EXPORT_AGAIN = "export it again with `nsys export --type sqlite`"


class Database:
    def __init__(self, connection: sqlite3.Connection, size: int) -> None:
        self._connection = connection
        self._rows_left = size // _SMALLEST_ROW_BYTES  # Pages that are linked many times over could give any number.
        self._text_left = size
        connection.setlimit(sqlite3.SQLITE_LIMIT_LENGTH, limits.MAX_VALUE_BYTES)
        connection.text_factory = self._text
        for pragma in ("query_only = ON", "trusted_schema = OFF", "cell_size_check = ON", "mmap_size = 0"):
            connection.execute(f"PRAGMA {pragma}")
        connection.set_authorizer(_authorize)
        listing = connection.execute("SELECT name FROM sqlite_master WHERE type = 'table' AND rootpage > 0")
        self.tables = {name for (name,) in listing.fetchmany(limits.MAX_TOP_LEVEL_KEYS)}

    def scan(self, table: str, columns: Sequence[str]) -> Iterator[Rows]:
        """The rows in chunks. Versions differ, so a table or a column that is missing gives no rows, or None."""
        if table not in self.tables:
            return
        # A generated column is an expression, which the file could make as costly as it likes.
        stored = {row[1] for row in self._connection.execute(f"PRAGMA table_xinfo({table})") if not row[6]}
        selected = ", ".join(f'"{name}"' if name in stored else "NULL" for name in columns)
        chunk: Rows = []
        full_at = self._text_left - _CHUNK_BYTES
        for row in self._connection.execute(f"SELECT {selected} FROM {table} NOT INDEXED"):
            chunk.append(row if bytes not in map(type, row) else tuple(None if type(v) is bytes else v for v in row))
            if len(chunk) == 8192 or self._text_left < full_at:
                yield self._counted(chunk)
                chunk, full_at = [], self._text_left - _CHUNK_BYTES
        if chunk:
            yield self._counted(chunk)

    def rows(self, table: str, columns: Sequence[str]) -> Iterator[tuple[Any, ...]]:
        return (row for chunk in self.scan(table, columns) for row in chunk)

    def _text(self, raw: bytes) -> str:
        self._text_left -= len(raw)
        return raw[: limits.MAX_NAME_LENGTH].decode(errors="replace")

    def _counted(self, chunk: Rows) -> Rows:
        self._rows_left -= len(chunk)
        if self._rows_left < 0 or self._text_left < -_CHUNK_BYTES:
            raise Unreadable(f"the database gives more than its size can hold, so it is corrupt; {_EXPORT_AGAIN}")
        return chunk


def _authorize(action: int, _first: str | None, _second: str | None, _database: str | None, view: str | None) -> int:
    is_plain = action in (sqlite3.SQLITE_SELECT, sqlite3.SQLITE_READ, sqlite3.SQLITE_PRAGMA) and view is None
    return sqlite3.SQLITE_OK if is_plain else sqlite3.SQLITE_DENY


@contextmanager
def open_export(source: str, head: bytes, blocks: Blocks, damage: Damage) -> Iterator[Database]:
    with ExitStack() as stack:
        is_report = head.startswith(NSIGHT_REPORT_MAGIC)
        nsys = _nsys(source) if is_report else None
        path = Path(source)
        if is_report or not _is_plain_file(path):
            path = Path(
                stack.enter_context(tempfile.TemporaryDirectory()), "report.nsys-rep" if is_report else "export"
            )
            _copy(blocks, path)
        if nsys:
            path = _exported(nsys, path)
        size = path.stat().st_size
        if damage.cut or (not is_report and size < sqlite_size(head)):
            cause = (damage.cut or "the file is cut off").lower()
            raise Unreadable(f"{cause}, and a part of a database cannot be read; copy it again")
        try:
            # Immutable: no lock, journal or write-ahead log is read or made beside it.
            connection = sqlite3.connect(f"{path.absolute().as_uri()}?mode=ro&immutable=1", uri=True)
            database = Database(stack.enter_context(closing(connection)), size)
            if "StringIds" not in database.tables:
                raise OtherContent("it is an SQLite database, but no export of Nsight Systems")
            yield database
        except (sqlite3.Error, UnicodeError) as error:
            raise Unreadable(f"SQLite cannot read it ({error}); {_EXPORT_AGAIN}") from None


def _is_plain_file(path: Path) -> bool:
    if str(path) == "-" or not os.path.isfile(path):
        return False
    with path.open("rb") as file:
        return file.read(len(SQLITE_MAGIC)) == SQLITE_MAGIC


def _copy(blocks: Blocks, path: Path) -> None:
    try:
        with path.open("wb") as copy:
            copy.writelines(blocks)
    except OSError as error:
        raise Unreadable(f"it cannot be unpacked to {path.parent.parent} ({error.strerror}); set TMPDIR") from None


def _nsys(source: str) -> str:
    if nsys := shutil.which("nsys"):
        return nsys
    name = os.path.basename(source) if source.endswith(".nsys-rep") else "report.nsys-rep"
    raise Unreadable(
        "it is a report of Nsight Systems, which only nsys can read, and nsys is not on PATH. Where it is installed, "
        f"run `nsys export --type sqlite {shlex.quote(name)}`, and analyze the .sqlite file"
    )


def _exported(nsys: str, report: Path) -> Path:
    export = report.with_suffix(".sqlite")
    command = [nsys, "export", "--type", "sqlite", "--output", str(export), str(report)]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
    if done.returncode or not export.is_file():
        last_words = done.stdout.decode(errors="replace").strip().rpartition("\n")[2][-200:]
        raise Unreadable(f"`nsys export` failed ({last_words}); it must be as new as the nsys that recorded the report")
    check_size(export.stat().st_size, report.stat().st_size)
    return export
