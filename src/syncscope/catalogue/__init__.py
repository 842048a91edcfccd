"""Known places in libraries at which the host waits, and what a user can do about each."""

from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path

from syncscope.catalogue.entry import Entry, Owner, Setting
from syncscope.catalogue.frames import Call, calls_of
from syncscope.catalogue.place import Sync
from syncscope.catalogue.reading import Known, read_entries
from syncscope.findings.report import Frame

__all__ = ["Catalogue", "Entry", "Owner", "Setting", "load_catalogue"]

_FOLDER = Path(__file__).parent / "libraries"


class Catalogue:
    def __init__(self, own: Sequence[Known] = (), is_library: Callable[[str], bool] | None = None) -> None:
        self._own = own
        self._own_keys = {known.entry.key for known in own}
        self._is_library = is_library

    @property
    def entries(self) -> list[Entry]:
        return [known.entry for known in (*self._own, *self._built_in(_libraries()))]

    def match(self, stack: Sequence[Frame], ops: Sequence[str], kind: str) -> Entry | None:
        """The most specific entry for a sync. `stack` and `ops` are outermost first, and either may be empty.

        `kind` is "upload", "download" (a scalar read too), "wait" or "free".
        """
        sync = Sync(calls_of(stack), ops, kind, self._in_library)
        names = " ".join((*(call.path for call in sync.calls), *ops)).replace("aten::", "torch")
        # A library's file is read only once a sync names the library.
        return _best(self._own, sync) or _best(self._built_in(name for name in _libraries() if name in names), sync)

    def _built_in(self, libraries: Iterable[str]) -> list[Known]:
        return [known for name in libraries for known in _entries_of(name) if known.entry.key not in self._own_keys]

    def _in_library(self, call: Call) -> bool:
        if call.installed or call.path.partition("/")[0] in _libraries():
            return True
        return self._is_library is not None and self._is_library(call.path)


def load_catalogue(extra: Sequence[Path] = (), *, is_library: Callable[[str], bool] | None = None) -> Catalogue:
    """The built-in entries, and those of the `extra` files, which win.

    `is_library` tells the files of further libraries from the user's, where the profiler has cut their folders off.
    """
    by_key = {known.entry.key: known for file in extra for known in read_entries(Path(file))}
    return Catalogue(list(by_key.values()), is_library)


def _best(candidates: Iterable[Known], sync: Sync) -> Entry | None:
    """None too where different remedies fit equally well: a guess could cost the user a day."""
    fits = [(fit, entry) for entry, places in candidates for place in places if (fit := place.fit(sync))]
    best = max((fit for fit, _ in fits), default=None)
    entries = [entry for fit, entry in fits if fit == best]
    return entries[0] if len({entry.remedy for entry in entries}) == 1 else None


@cache
def _libraries() -> list[str]:
    return sorted(file.stem for file in _FOLDER.glob("*.toml"))


@cache
def _entries_of(library: str) -> list[Known]:
    return read_entries(_FOLDER / f"{library}.toml")
