"""A folder of reports, which several processes may fill at once: a watcher, and the handler of each rank."""

import hashlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

import msgspec

from syncscope.errors import FileError
from syncscope.findings.document import encode_json
from syncscope.support.atomic_write import write_whole
from syncscope.watch.entries import INDEX_VERSION, Entry, Index
from syncscope.watch.index_page import index_page

_HEAD_BYTES = 1024


class _Header(msgspec.Struct):
    schema_version: int


class ReportFolder:
    """Each trace has an entry file of its own and every write is a rename, so nothing needs a lock."""

    def __init__(self, path: Path) -> None:
        """Raises FileError where the index would replace another program's file, as a data set's index.json."""
        for name, sign in (("index.json", b'"traces"'), ("index.html", b"<title>syncscope reports</title>")):
            with suppress(OSError), (path / name).open("rb") as file:
                if (head := file.read(_HEAD_BYTES)) and sign not in head:
                    raise FileError(file.name, "it is not syncscope's, and would be lost; choose another folder")
        self.path = path
        self._entries = path / ".entries"
        self._cache: dict[tuple[str, int, int], Entry | None] = {}

    def entry(self, trace: str) -> Entry | None:
        return _read_entry(self._entry_file(trace))

    def record(self, entry: Entry) -> None:
        write_whole(self._entry_file(entry.trace), msgspec.json.encode(entry))
        self.write_index()

    def forget(self, is_stale: Callable[[Entry], bool]) -> None:
        stale = [file for file in self._entries.glob("*.entry") if (entry := _read_entry(file)) and is_stale(entry)]
        for file in stale:
            with suppress(OSError):
                file.unlink()
        if stale:
            self.write_index()

    def write(self, name: str, text: str) -> None:
        write_whole(self.path / name, text.encode(errors="backslashreplace"))

    def write_index(self) -> None:
        """Repeats until no entry came meanwhile, or a slow writer would leave a stale index behind."""
        written, listing = None, set(self._listing())
        while listing != written:
            self._cache = {key: self._cache.get(key) or _read_entry(Path(key[0])) for key in listing}
            entries = sorted(filter(None, self._cache.values()), key=lambda entry: (-entry.modified_ns, entry.trace))
            index = Index(traces=entries)
            write_whole(self.path / "index.json", encode_json(index))
            self.write("index.html", index_page(index))
            written, listing = listing, set(self._listing())

    def _entry_file(self, trace: str) -> Path:
        return self._entries / f"{hashlib.sha256(trace.encode()).hexdigest()[:32]}.entry"

    def _listing(self) -> Iterator[tuple[str, int, int]]:
        for file in self._entries.glob("*.entry"):
            with suppress(FileNotFoundError):  # Another process has just forgotten it.
                stat = file.stat()
                yield str(file), stat.st_ino, stat.st_mtime_ns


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
