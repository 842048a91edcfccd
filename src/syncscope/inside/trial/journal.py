"""What a process saw, step by step."""

from typing import Any

_EARLY_SNAPSHOTS, _SNAPSHOT_EVERY = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 48, 96}, 64

Entry = tuple[int, str, str, Any]  # A step, a kind, a name and a value


class Journal:
    """Its tensors stay on their device until a pause, since a sync would hide the races that edits make."""

    def __init__(self) -> None:
        self.step = 1  # The one under way
        self.is_open = False  # What a program prints before it works is its settings.
        self.is_thorough = False  # A timed step bears only what costs microseconds.
        self._entries: list[Entry] = []
        self._noted_once: set[tuple[str, str]] = set()

    @property
    def takes_snapshot(self) -> bool:
        return self.step in _EARLY_SNAPSHOTS or self.step % _SNAPSHOT_EVERY == 0

    def note(self, kind: str, name: str, value: Any) -> None:
        if self.is_open:
            self._entries.append((self.step, kind, name, value))

    def note_once_a_step(self, kind: str, name: str, value: Any) -> None:
        if (kind, name) not in self._noted_once:
            self._noted_once.add((kind, name))
            self.note(kind, name, value)

    def next_step(self) -> None:
        self.step += 1
        self._noted_once.clear()

    def drain(self) -> list[Entry]:
        entries, self._entries = self._entries, []
        return entries

    def restart(self) -> None:
        """A better loop has taken over, and the step under way is its first."""
        self._entries = [(1, *entry[1:]) for entry in self._entries if entry[0] == self.step]
        self.step = 1
