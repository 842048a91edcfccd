"""What happens in each of the watched steps, in order."""

from collections import Counter
from collections.abc import Callable
from typing import Any, NamedTuple

import torch

from syncscope.inside.facts.expressions import Expression
from syncscope.inside.facts.user_frames import Stack, UserFrames, Where

_OF_NO_OBJECT = ("backward", "clip")
_MOST_IN_ORDER = 256
_MOST_IN_A_STEP = 20_000  # So that an evaluation, or the preparation of data, is not slowed for long


class Event(NamedTuple):
    kind: str
    stack: Stack
    through: str
    subject: object  # The entry of the model, loader or the like
    grad_enabled: bool


class _Step:
    def __init__(self) -> None:
        self.in_order: list[Event] = []
        self.counts: Counter[Event] = Counter()
        self.total = 0

    def runs(self) -> list[tuple[Event, int]]:
        if self.total > _MOST_IN_ORDER:
            return list(self.counts.items())
        runs: list[tuple[Event, int]] = []
        for event in self.in_order:
            runs.append((event, runs.pop()[1] + 1 if runs and runs[-1][0] == event else 1))
        return runs


class Events:
    def __init__(self) -> None:
        self._steps: list[_Step] = []
        self._current = _Step()
        self._holders: dict[tuple[Stack, object], str | None] = {}

    @property
    def is_crowded(self) -> bool:
        return self._current.total >= _MOST_IN_A_STEP

    def add(self, kind: str, where: Where, subject: object = None, value: object = None) -> None:
        """`subject` is the entry for `value`."""
        event, step = Event(kind, where.stack, where.through, subject, torch.is_grad_enabled()), self._current
        step.total += 1
        step.counts[event] += 1
        if step.total <= _MOST_IN_ORDER:
            step.in_order.append(event)
        if (
            kind not in _OF_NO_OBJECT
            and value is not None
            and where.frame
            and (where.stack, subject) not in self._holders
        ):
            self._holders[where.stack, subject] = None
            self._holders[where.stack, subject] = Expression(where.frame).holder(value)

    def holder(self, stack: Stack, subject: object) -> str | None:
        return self._holders.get((stack, subject))

    def end_step(self, *, is_first: bool) -> None:
        """What seemed to be steps before the first of a loop was only the way there."""
        ended, self._current = self._current, _Step()
        if is_first:
            for earlier in reversed(self._steps):
                ended.in_order[:0] = earlier.in_order
                ended.counts, ended.total = earlier.counts + ended.counts, earlier.total + ended.total
            self._steps.clear()
        self._steps.append(ended)

    def per_step(self, kind: str, subject: object = None, stack: Stack | None = None) -> float:
        """The first step does not count, since it holds all that came before it."""
        steps = self._steps[1:] or self._steps
        matches = (
            count
            for step in steps
            for event, count in step.counts.items()
            if event.kind == kind and event.subject is subject and stack in (None, event.stack)
        )
        return sum(matches) / max(len(steps), 1)

    def stored(self, user_frames: UserFrames, index_of: Callable[[object], int | None]) -> list[list[dict[str, Any]]]:
        return [
            [
                {
                    "kind": event.kind,
                    "stack": user_frames.stored(event.stack),
                    "through": event.through,
                    "index": index_of(event.subject),
                    "holder": None if event.kind in _OF_NO_OBJECT else self.holder(event.stack, event.subject),
                    "grad_enabled": event.grad_enabled,
                    "repeats": repeats,
                }
                for event, repeats in step.runs()
                if event.kind != "metric"
            ]
            for step in self._steps
        ]
