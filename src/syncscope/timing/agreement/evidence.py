"""The records that a verdict rests on, and what each comparison of them found."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import Literal, TypeVar

from syncscope.timing.agreement.envelope import Drift, Points, compare_points, furthest
from syncscope.timing.agreement.record import Record, Vector

_Value = TypeVar("_Value")
Mismatch = tuple[str, str, str]  # What differs, and its value before and after

TIPPING = 8  # Where results decide what happens next, an edit may tip that this many times as early as the others.


@dataclass(frozen=True)
class Check:
    """One thing compared. Distances are shares of its size."""

    group: str
    status: Literal["identical", "inside", "outside", "no envelope"]
    last_step: int
    step: int = 0
    mismatch: Mismatch | None = None
    distance: float = 0
    allowed: float = 0
    variation: float | None = None  # Between undisturbed runs of the original


@dataclass(frozen=True)
class Evidence:
    """Of one rank."""

    original: Record
    edited: Record
    others: Sequence[Record] = ()  # More runs of the original
    undisturbed: Sequence[Record] = ()  # Some of those
    drift: Drift = field(default_factory=Drift)
    until: float = math.inf  # Later steps do not compare.
    floor: float = 0  # A share of every value that is always allowed

    @cached_property
    def samples(self) -> dict[int, int]:
        """How many went through a loader or a model of the original in each observed step."""
        counts = {0: 0}
        for step, calls in (each for series in self.original.calls.values() for each in series.items()):
            counts[step] = max(counts.get(step, 0), calls.rows)
        return counts

    def exactly(
        self,
        group: str,
        facts_of: Callable[[Record], Mapping[int, _Value]],
        mismatch_of: Callable[[_Value, _Value], Mismatch | None],
        needs_others: bool = True,
    ) -> list[Check]:
        """A fact counts for as long as the other runs bear it out: it may depend on the results, or on the clock."""
        facts, edited, others = facts_of(self.original), facts_of(self.edited), list(map(facts_of, self.others))
        steps = sorted(step for step in facts.keys() & edited.keys() if step <= self.until)
        if not steps:
            return []

        def first_mismatch(other: Mapping[int, _Value]) -> tuple[int, Mismatch] | None:
            found = ((step, mismatch_of(facts[step], other[step])) for step in sorted(facts) if step in other)
            return next(((step, mismatch) for step, mismatch in found if mismatch), None)

        found = first_mismatch(edited)
        if found is None or found[0] > self.until:
            return [Check(group, "identical", steps[-1])]
        step, mismatch = found
        if any((own := first_mismatch(other)) and own[0] <= self.drift.start + TIPPING * step for other in others):
            return []
        is_sure = not needs_others or any(step in other for other in others)
        return [Check(group, "outside" if is_sure else "no envelope", step, step, mismatch, math.inf)]

    def closely(
        self,
        group: str,
        subject: str,
        points_of: Callable[[Record], Points],
        show: Callable[[Record, float], str],
        floor: float = 0,
        slack: Mapping[float, float] | None = None,
    ) -> list[Check]:
        points = points_of(self.original)
        edited = {step: value for step, value in points_of(self.edited).items() if step <= self.until}
        if points.keys().isdisjoint(edited):
            return []
        found = compare_points(points, edited, list(map(points_of, self.others)), self.drift, floor + self.floor, slack)
        if found.status == "identical":
            return [Check(group, "identical", found.last_step)]
        variation = max(furthest(points, list(map(points_of, self.undisturbed))).values(), default=None)
        mismatch = subject, show(self.original, found.step), show(self.edited, found.step)
        step = int(found.step)
        return [Check(group, found.status, found.last_step, step, mismatch, found.distance, found.allowed, variation)]


def number(value: float | Vector) -> str:
    return f"{float(value):.7g}"
