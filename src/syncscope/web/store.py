"""The data folder of `syncscope serve`.

uploads/ID/FILE   the files as they came
index.sqlite3     a row for each upload; its `user_version` is the folder's format
cache/BUILD/      whatever one build of syncscope derived from them
incoming/         uploads on their way in or out

A folder enters and leaves uploads/ in one rename, so whatever a kill leaves there is a whole upload.
"""

import hashlib
import os
import re
import secrets
import shutil
import sqlite3
import time
from collections.abc import Sequence
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import IO

from filelock import FileLock, Timeout

from syncscope._version import __version__
from syncscope.errors import FileError
from syncscope.findings.document import load_report
from syncscope.web.file_names import base_name, distinct_file_names
from syncscope.web.index import Index, Outcome, Upload
from syncscope.web.tasks import PARTIAL_PREFIX, Failed, Run

# The data folder may be a project's, where other programs make a `cache` too. Only these names are ever removed.
_BUILD = re.compile(r"\d+\.\d[\w.+]*-[0-9a-f]{8}")
_ON_ITS_WAY = re.compile(r"tmp\w{8}|[0-9a-f]{16}")


class Store:
    def __init__(self, folder: Path) -> None:
        folder = folder.absolute()
        self.incoming = folder / "incoming"
        self.cache = folder / "cache" / _build()
        self._uploads = folder / "uploads"
        index = folder / "index.sqlite3"
        self._claim = FileLock(folder / "lock", timeout=1, thread_local=False)
        try:
            folder.mkdir(mode=0o700, parents=True, exist_ok=True)
            is_ours = index.exists() or (folder / "lock").exists()
            if not is_ours and any(path.exists() for path in (self.incoming, self.cache.parent)):
                raise FileError(str(folder), "it holds another program's cache or incoming folder; choose an empty one")
            self._claim.acquire()
            self.index = Index(index)
            self._sweep()
        except Timeout:
            raise FileError(str(folder), "another syncscope server is using this folder") from None
        except OSError as error:
            raise FileError(str(folder), f"cannot keep data there: {error.strerror}") from None
        except sqlite3.Error as error:
            raise FileError(str(index), f"cannot open the index: {error}") from None

    def add(self, received: Sequence[tuple[str, IO[bytes]]]) -> Upload:
        """Keep files from `incoming`, given with the sender's names. On return they survive a power cut."""
        names = [base_name(name) for name, _ in received]
        size = sum(file.seek(0, os.SEEK_END) for _, file in received)
        upload = _upload(secrets.token_hex(8), names, distinct_file_names(names), size, time.time())
        folder = self.incoming / upload.id
        folder.mkdir()
        try:
            for name, (_, file) in zip(upload.files, received, strict=True):
                file.flush()
                os.fsync(file.fileno())
                file.close()
                os.rename(file.name, folder / name)
            _sync_folder(folder)
            folder = folder.rename(self._uploads / upload.id)
            _sync_folder(self._uploads)
            self.index.insert(upload)
        except BaseException:
            shutil.rmtree(folder, ignore_errors=True)
            raise
        return upload

    def find(self, key: str) -> Run | None:
        upload = self.index.find(key)
        return self.run_of(upload) if upload else None

    def run_of(self, upload: Upload) -> Run:
        return Run(upload.id, upload.name, str(self._uploads / upload.id), upload.files)

    def record(self, run: Run, result: Path | Failed | None) -> None:
        """Note how an analysis ended; None puts it back among the unfinished."""
        self.index.set_outcome(run.key, None if result is None else _outcome(result))

    def delete(self, run: Run) -> None:
        """The row goes first: if it cannot, the upload stays whole."""
        self.index.delete(run.key)
        folder = Path(run.folder)
        with suppress(OSError):  # A full disk may refuse even a rename.
            folder = folder.rename(self.incoming / run.key)
        shutil.rmtree(folder, ignore_errors=True)
        self.index.refill_reserve()

    def _sweep(self) -> None:
        """Remove what kills and other releases left behind."""
        listed = {upload.id for upload in self.index.uploads()}
        other_releases = (
            path for path in self.cache.parent.glob("*") if _BUILD.fullmatch(path.name) and path != self.cache
        )
        on_their_way = (path for path in self.incoming.glob("*") if _ON_ITS_WAY.fullmatch(path.name))
        unlisted = (path for path in self.cache.glob("*") if path.name not in listed)
        for path in (*on_their_way, *other_releases, *unlisted, *self.cache.glob(f"*/{PARTIAL_PREFIX}*")):
            with suppress(OSError):
                path.unlink() if path.is_file() else shutil.rmtree(path, ignore_errors=True)
        for folder in (self.incoming, self.cache, self._uploads):
            folder.mkdir(parents=True, exist_ok=True)
        for folder in sorted(self._uploads.glob("[0-9a-f]" * 16), key=os.path.getmtime):
            if folder.name not in listed:
                with suppress(OSError, sqlite3.OperationalError):  # A full disk must not stop the start.
                    self._relist(folder)
        self.index.refill_reserve()

    def _relist(self, folder: Path) -> None:
        """Files with no row may be all that is left after the loss of the index, so their owner decides."""
        if files := sorted(path for path in folder.iterdir() if path.is_file()):
            names, size = tuple(file.name for file in files), sum(file.stat().st_size for file in files)
            self.index.insert(_upload(folder.name, names, names, size, folder.stat().st_mtime))
        else:
            folder.rmdir()


def _build() -> str:
    """An install from a clone changes the code without changing the version."""
    sources = sorted(Path(__file__).parents[1].rglob("*.py"))
    return f"{__version__}-{hashlib.sha256(b''.join(map(Path.read_bytes, sources))).hexdigest()[:8]}"


def _upload(key: str, names: Sequence[str], files: tuple[str, ...], size: int, created: float) -> Upload:
    name = names[0] if len(names) == 1 else f"{names[0]} and {len(names) - 1} more"
    return Upload(key, name, files, size, datetime.fromtimestamp(created, UTC).isoformat(timespec="seconds"))


def _outcome(result: Path | Failed) -> Outcome:
    if isinstance(result, Failed):
        return Outcome(error=result.message)
    report = load_report(result)
    whole = report.job or report.traces[0]
    return Outcome(
        bound=whole.verdict.bound,
        held_up_by=whole.verdict.held_up_by,
        step_ms=whole.step_ms,
        predicted_speedup=whole.predicted_speedup,
        reachable_speedup=whole.reachable_speedup,
        separate_traces=len(report.jobs) + len(report.outside_jobs),
        recorded_at=report.traces[0].recorded_at,
    )


def _sync_folder(folder: Path) -> None:
    with suppress(PermissionError):  # Windows cannot open a folder, and needs no such step.
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
