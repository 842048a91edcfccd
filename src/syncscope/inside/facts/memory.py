"""Whether the program keeps what it was handed, seen without keeping it."""

from collections import deque
from contextlib import suppress

from torch.multiprocessing.reductions import StorageWeakRef

from syncscope.inside.facts.values import tensors_in


def memory_of(value: object) -> list[StorageWeakRef]:
    found = []
    for tensor in tensors_in(value):
        with suppress(RuntimeError, NotImplementedError):  # A sparse tensor has no storage of its own.
            found.append(StorageWeakRef(tensor.untyped_storage()))  # type: ignore[no-untyped-call]
    return found


class Keeping:
    """Follows a series of values. One is kept if its memory is still held when `turns` more have begun."""

    def __init__(self, turns: int) -> None:
        self.is_kept: bool | None = None
        self._turns = turns
        self._turn = 0
        self._waiting: deque[tuple[int, list[StorageWeakRef]]] = deque()

    def begin_turn(self) -> None:
        self._turn += 1
        while self._waiting and self._waiting[0][0] + self._turns <= self._turn:
            held = any(not each.expired() for each in self._waiting.popleft()[1])  # type: ignore[no-untyped-call]
            self.is_kept = bool(self.is_kept) or held

    def follow(self, value: object) -> None:
        self._waiting.append((self._turn, memory_of(value)))

    def holds(self, memory: list[StorageWeakRef]) -> bool:
        return any(each in followed for _, followed in self._waiting for each in memory)
