"""Makes a run of the envelope differ from the original as the command says: in its rounding, and in its seeds."""

from collections.abc import Mapping
from typing import Any

import torch

from syncscope.inside.trial.census import Census
from syncscope.inside.trial.disturbance import Disturbance
from syncscope.inside.trial.journal import Journal
from syncscope.inside.trial.seeds import reseed


class Varying:
    def __init__(self, journal: Journal, census: Census) -> None:
        self._journal = journal
        self._census = census
        self._orders: Mapping[str, Any] = {}
        self._reseeded: set[str] = set()
        self._disturbance: Disturbance | None = None

    def begin_stretch(self, variation: Mapping[str, Any]) -> None:
        self._orders = variation
        if variation and self._disturbance:
            self._disturbance.size = variation["size"]
        elif variation and not self._journal.is_thorough:
            self._disturbance = Disturbance(variation["seed"], variation["size"])
            self._disturbance.kick(self.parameters())
        self.reseed(self._journal.step - 1)

    @property
    def disturbance(self) -> Disturbance | None:
        """Only in the steps that are to be disturbed."""
        if not (self._orders and self._journal.is_thorough and self._journal.step >= self._orders["start"]):
            return None
        self._disturbance = self._disturbance or Disturbance(self._orders["seed"], self._orders["size"])
        return self._disturbance

    def restore(self) -> None:
        if self._disturbance:
            self._disturbance.restore()

    def reseed(self, step: int) -> None:
        for generator, start in self._orders.get("generators", {}).items():
            if start <= step and generator not in self._reseeded:
                self._reseeded.add(generator)
                reseed(generator, self._orders["seed"])

    def parameters(self) -> list[torch.Tensor]:
        found = {id(each): each for _, each in self._census.tensors() if isinstance(each, torch.nn.Parameter)}
        return list(found.values())
