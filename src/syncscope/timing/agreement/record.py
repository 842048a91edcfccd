"""What one process computed, gathered from its journal."""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from syncscope.inside.trial.journal import Entry
from syncscope.timing.agreement.saved import SavedFile

Vector = NDArray[np.float64]

_DUMMY_ROWS = 4


class Label(NamedTuple):
    label: str
    model: str
    is_buffer: bool = False


class Update(NamedTuple):
    """Of one parameter group."""

    parameters: frozenset[str]
    settings: dict[str, Any]


@dataclass
class Calls:
    """One tensor of the calls of a model or a loader, added up over a step."""

    rows: int = 0
    sketch: Vector | None = None  # The count of values, their sum, the sum of squares, and the sketch proper


def _by_name() -> Any:
    return defaultdict(dict)


@dataclass
class Record:
    last_step: int = 0
    has_ended: bool = False
    labels: dict[str, Label] = field(default_factory=dict)
    updates: dict[int, list[Update]] = field(default_factory=dict)
    losses: dict[int, list[float]] = field(default_factory=dict)
    squared_gradients: dict[int, float] = field(default_factory=dict)
    calls: dict[tuple[str, str], dict[int, Calls]] = field(default_factory=_by_name)  # By kind and name, then by step
    dummy_calls: dict[tuple[str, str], dict[int, Calls]] = field(default_factory=dict)  # Left out of those
    weights: dict[str, dict[int, Vector]] = field(default_factory=_by_name)  # By key and step: a norm and a sketch
    gradients: dict[str, dict[int, Vector]] = field(default_factory=_by_name)
    roundings: dict[object, float] = field(default_factory=dict)  # Of the type that a series was kept in
    events: dict[str, list[tuple[int, str, Any]]] = field(default_factory=lambda: defaultdict(list))  # All the rest
    files: dict[int, dict[str, SavedFile]] = field(default_factory=dict)  # As they were after a step
    _sets: dict[str, frozenset[str]] = field(default_factory=dict)

    @property
    def has_ended_an_epoch(self) -> bool:
        """Not only a pass of evaluation, unless that is all the program does."""
        return any(in_training or not self.updates for _, _, in_training in self.events["pass ended"])

    @property
    def has_seen_the_rare_parts(self) -> bool:
        has_evaluated = any(name.startswith("evaluation") for _, name, _ in self.events["call mode"])
        has_saved = any(file.arrays for files in self.files.values() for file in files.values())
        return has_evaluated and has_saved and (self.has_ended_an_epoch or not self.events["pass"])

    def take(self, entries: Iterable[Entry]) -> None:
        for step, kind, name, value in entries:
            if kind == "label":
                self.labels[name] = Label(**value)
            elif kind == "set":
                self._sets[name] = frozenset(value)
            elif kind == "update":
                if step == 1:
                    self._forget_dummy_calls()
                self.updates.setdefault(step, []).append(Update(self._sets[str(value["set"])], value["settings"]))
            elif kind == "loss":
                self.losses.setdefault(step, []).append(value["value"])
                self._note_rounding("loss", value["rounding"])
            elif kind == "squared gradient":
                self.squared_gradients[step] = self.squared_gradients.get(step, 0) + value
            elif kind in ("batch", "input", "output"):
                self._take_call(step, (kind, name), value)
            elif kind in ("first weights", "weights", "gradients"):
                table = self.gradients if kind == "gradients" else self.weights
                for key, row in zip(value["keys"], value["rows"], strict=True):
                    table[key][0 if kind == "first weights" else step] = np.array(row)
            else:
                self.events[kind].append((step, name, value))

    def values_of(self, kind: str, name: str = "") -> dict[int, Any]:
        """The last of each step."""
        return {step: value for step, each, value in self.events[kind] if each == name}

    def label_of(self, key: str) -> Label:
        return self.labels.get(key) or Label(key, key)

    def _take_call(self, step: int, series: tuple[str, str], value: dict[str, Any]) -> None:
        calls = self.calls[series].setdefault(step, Calls())
        calls.rows += value["rows"]
        if value["sketch"]:
            calls.sketch = np.add(value["sketch"], 0 if calls.sketch is None else calls.sketch)
        self._note_rounding(series, value["rounding"])

    def _forget_dummy_calls(self) -> None:
        """Before it trains, a program may draw or size its model with a sample whose memory was never set."""
        for series, steps in [*self.calls.items()]:
            if series[1].startswith("evaluation") and sum(each.rows for each in steps.values()) <= _DUMMY_ROWS:
                self.dummy_calls[series] = self.calls.pop(series)

    def _note_rounding(self, series: object, size: float) -> None:
        self.roundings[series] = max(self.roundings.get(series, 0), size)
