"""Ranks must record and stop at the same steps, so rank 0 decides for all. No rank ever waits for another."""

import itertools
import json
from contextlib import suppress
from typing import Any

import torch

_numbers = itertools.count()


class OtherRanks:
    """Messages go through the process group's store, and are read once, a few steps after they were sent."""

    DELAY_STEPS = 6

    def __init__(self, store: Any, rank: int) -> None:
        self.leads = rank == 0
        self._store = store
        self._prefix = f"syncscope/{next(_numbers)}"  # A process may record several times.

    @classmethod
    def of_this_process(cls) -> "OtherRanks | None":
        distributed: Any = torch.distributed
        if not (distributed.is_available() and distributed.is_initialized() and distributed.get_world_size() > 1):
            return None
        return cls(distributed.distributed_c10d._get_default_store(), distributed.get_rank())

    def announce(self, step: int, message: list[Any]) -> None:
        with suppress(RuntimeError):
            self._store.set(f"{self._prefix}/{step}", json.dumps(message))
            self._store.add(f"{self._prefix}/{step}/sent", 1)

    def heard(self, step: int) -> Any:
        with suppress(RuntimeError):
            # `get` would wait for a key that is missing.
            if self._store.add(f"{self._prefix}/{step}/sent", 0):
                return json.loads(self._store.get(f"{self._prefix}/{step}"))
        return None
