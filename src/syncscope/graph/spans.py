"""Sets of time, as sorted disjoint intervals."""

from functools import cached_property
from typing import Self

import numpy as np
from msgspec import Struct

from syncscope.graph.arrays import NEVER, run_ends
from syncscope.trace import Ints, Mask


class Spans(Struct, frozen=True, dict=True):
    start: Ints
    end: Ints

    @classmethod
    def union(cls, start: Ints, end: Ints) -> Self:
        """Of intervals in any order, which may overlap or be empty."""
        if not (kept := end > start).all():
            start, end = start.compress(kept), end.compress(kept)
        if (start[1:] < start[:-1]).any():
            order = np.argsort(start, kind="stable")
            start, end = start.take(order), end.take(order)
        reach = np.maximum.accumulate(end)
        opens = np.ones(len(start), dtype=bool)
        opens[1:] = start[1:] > reach[:-1]
        return cls(start.compress(opens), reach.compress(run_ends(opens)))

    @classmethod
    def between(cls, start: int, end: int) -> Self:
        return cls.union(np.array([start]), np.array([end]))

    def __len__(self) -> int:
        return len(self.start)

    @cached_property
    def _covered(self) -> Ints:
        return np.concatenate([[0], np.cumsum(self.end - self.start)]).astype(np.int64)

    @property
    def total(self) -> int:
        return int(self._covered[-1])

    def before(self, time: Ints) -> Ints:
        """How much of the set lies before each time."""
        if not len(self):
            return np.zeros(len(time), dtype=np.int64)
        if len(self) == 1:
            return np.minimum(np.maximum(time, self.start), self.end) - self.start
        begun = np.searchsorted(self.start, time, side="right")
        overshoot = np.maximum(self.end.take(begun - 1) - time, 0) * (begun > 0)
        covered: Ints = self._covered.take(begun) - overshoot
        return covered

    def within(self, start: Ints, end: Ints) -> Ints:
        """How much of the set lies in each interval."""
        return self.before(end) - self.before(start)

    def holds(self, time: Ints) -> Mask:
        if len(self) == 1:
            return (time >= self.start) & (time < self.end)
        # A time before the first interval reads the appended value.
        reach = np.append(self.end, np.iinfo(np.int64).min)
        inside: Mask = time < reach[np.searchsorted(self.start, time, side="right") - 1]
        return inside

    def time_at(self, covered: Ints) -> Ints:
        """The inverse of `before`."""
        index = np.minimum(np.searchsorted(self._covered, covered, side="right"), len(self)) - 1
        time: Ints = self.start[index] + covered - self._covered[index]
        return time

    def __or__(self, other: "Spans") -> "Spans":
        return Spans.union(np.concatenate([self.start, other.start]), np.concatenate([self.end, other.end]))

    def __and__(self, other: "Spans") -> "Spans":
        if len(other) == 1:
            start, end = np.maximum(self.start, other.start), np.minimum(self.end, other.end)
            return Spans(start[start < end], end[start < end])
        few, many = sorted((self, other), key=len)
        first = np.searchsorted(many.end, few.start, side="right")
        overlaps = np.maximum(np.searchsorted(many.start, few.end) - first, 0)
        # Each pair of intervals that overlap
        one = np.repeat(np.arange(len(few)), overlaps)
        two = np.arange(len(one)) + (first + overlaps - np.cumsum(overlaps))[one]
        return Spans.union(np.maximum(few.start[one], many.start[two]), np.minimum(few.end[one], many.end[two]))

    def __sub__(self, other: "Spans") -> "Spans":
        return self & Spans(np.append(-NEVER, other.end), np.append(other.start, NEVER)) if len(other) else self
