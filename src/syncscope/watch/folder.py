"""A folder of reports, which several processes may fill at once: a watcher, and the handler of each rank."""

import hashlib
import os
import secrets
from pathlib import Path

import msgspec

from syncscope.errors import FileError
from syncscope.findings.document import encode_json
from syncscope.watch.entries import INDEX_VERSION, Entry, Index
from syncscope.watch.index_page import index_page


class _Header(msgspec.Struct):
    schema_version: int


class ReportFolder:
    """Each trace has an entry file of its own and every write is a rename, so nothing needs a lock."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self._entries = path / ".entries"
        self._cache: dict[tuple[str, int, int], Entry | None] = {}

    def entry(self, trace: str) -> Entry | None:
        return _read_entry(self._entry_file(trace))

    def record(self, entry: Entry) -> None:
        _write(self._entry_file(entry.trace), msgspec.json.encode(entry))
        self.write_index()

    def write(self, name: str, text: str) -> None:
        _write(self.path / name, text.encode(errors="backslashreplace"))

    def write_index(self) -> None:
        """Repeats until no entry came meanwhile, or a slow writer would leave a stale index behind."""
        written, listing = None, self._listing()
        while listing != written:
            self._cache = {key: self._cache.get(key) or _read_entry(Path(key[0])) for key in listing}
            entries = sorted(filter(None, self._cache.values()), key=lambda entry: (-entry.modified_ns, entry.trace))
            index = Index(traces=entries)
            _write(self.path / "index.json", encode_json(index))
            self.write("index.html", index_page(index))
            written, listing = listing, self._listing()

    def _entry_file(self, trace: str) -> Path:
        return self._entries / f"{hashlib.sha256(trace.encode()).hexdigest()[:32]}.entry"

    def _listing(self) -> set[tuple[str, int, int]]:
        stats = ((file, file.stat()) for file in self._entries.glob("*.entry"))
        return {(str(file), stat.st_ino, stat.st_mtime_ns) for file, stat in stats}


def _read_entry(file: Path) -> Entry | None:
    """A damaged entry counts as none, so its trace is read again."""
    try:
        content = file.read_bytes()
        version = msgspec.json.decode(content, type=_Header).schema_version
        if version > INDEX_VERSION:
            raise FileError(str(file), f"the index has format {version}, from a newer syncscope; upgrade to add to it")
        return msgspec.json.decode(content, type=Entry)
    except (OSError, msgspec.DecodeError, UnicodeDecodeError):
        return None


def _write(file: Path, content: bytes) -> None:
    partial = file.with_name(f".{secrets.token_hex(8)}.tmp")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            os.replace(partial, file)
        finally:
            partial.unlink(missing_ok=True)
    except OSError as error:
        raise FileError(str(file), f"cannot write it: {error.strerror}") from None
