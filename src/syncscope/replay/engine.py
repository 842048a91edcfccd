"""Longest paths through a graph that repeats lap after lap."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from numpy.typing import NDArray

from syncscope.graph.arrays import changes, runs
from syncscope.trace import Ints, Mask

Floats = NDArray[np.float64]

ORIGIN = 0
_MOST_LAPS = 12
_CELLS_AT_ONCE = 4_000_000
# NumPy costs about this many plain Python edges for each level, however few edges the level has.
_EDGES_PER_NUMPY_LEVEL = 70


class CycleError(Exception):
    """The recorded times contradict each other, so that something waits for itself."""


class Program(Struct, frozen=True, dict=True):
    """A node's time is the latest of its edges' source times plus weights, and never below 0.

    An edge that `wraps` comes from the lap before. One with a `fix` weighs `fixed_weight` in the scenarios that
    apply that fix; a weight of -inf is no edge.
    """

    nodes: int
    loops: bool
    source: Ints
    target: Ints
    wraps: Mask
    link: Ints
    weight: Floats
    fix: Ints
    fixed_weight: Floats

    @cached_property
    def _schedule(self) -> tuple[Ints, Ints]:
        """The edges in an order that they can be followed in, and the level of each one's target."""
        level = _levels(self.nodes, self.source[~self.wraps], self.target[~self.wraps])
        order = np.lexsort((self.target, level[self.target]))
        return order, level[self.target[order]]

    def bare(self) -> "Program":
        """Without its schedule, to send to another process."""
        return replace(self)

    def scheduled_like(self, other: "Program | None") -> "Program":
        """Takes over the schedule of a program with the same edges."""
        columns = ("source", "target", "wraps")
        if (
            other
            and "_schedule" in vars(other)
            and all(np.array_equal(getattr(self, each), getattr(other, each)) for each in columns)
        ):
            vars(self)["_schedule"] = other._schedule
        return self

    def check_order(self) -> None:
        """Raises CycleError."""
        _ = self._schedule

    def weights(self, scenarios: Mask) -> Floats:
        """Edges by scenarios. `scenarios` has a row for each scenario and a column for each fix."""
        applied = np.concatenate([scenarios, np.zeros((len(scenarios), 1), dtype=bool)], axis=1).T[self.fix]
        return np.where(applied, self.fixed_weight[:, None], self.weight[:, None])

    def first_lap(self, fixed: Mask) -> Floats:
        """The time of every node."""
        return next(self._laps(fixed[None]))[:, 0]

    def binding_edges(self, fixed: Mask) -> Ints:
        """The edges that set the pace: those of one lap's critical path in the steady state, last first."""
        laps = self._laps(fixed[None])
        before, time = np.zeros(self.nodes), next(laps)[:, 0].copy()
        for _ in range(2 * self.loops):
            before, time = time, next(laps)[:, 0].copy()
        arrival = np.where(self.wraps, before[self.source], time[self.source]) + self.weights(fixed[None])[:, 0]
        # Each node's binding edge is the one that arrives last.
        order = np.lexsort((arrival, self.target))
        binding = np.full(self.nodes, -1)
        binding[self.target[order]] = order
        path: list[int] = []
        edge = int(binding[time.argmax()])
        while edge >= 0:
            path.append(edge)
            edge = -1 if self.wraps[edge] else int(binding[self.source[edge]])
        return np.array(path, dtype=np.int64)

    def periods(self, scenarios: Mask) -> Floats:
        """For each scenario, the length of a lap in the steady state; of the only lap where it does not loop."""
        batch = max(_CELLS_AT_ONCE // (len(self.source) + 2 * self.nodes), 1)
        if batch * len(self.source) < _EDGES_PER_NUMPY_LEVEL * self._depth:
            batch = 1
        return np.concatenate([self._settle(scenarios[at : at + batch]) for at in range(0, len(scenarios), batch)])

    @property
    def _depth(self) -> int:
        return int(self._schedule[1].max(initial=0))

    def _settle(self, scenarios: Mask) -> Floats:
        laps = self._laps(scenarios)
        if not self.loops:
            longest: Floats = next(laps).max(axis=0)
            return longest
        # The fastest growth of any node bounds the period from above, and falls to it within a few laps.
        carried = self.source[self.wraps]
        before, last = next(laps)[carried], next(laps)[carried]
        period: Floats = (last - before).max(axis=0)
        for _ in range(_MOST_LAPS):
            now = next(laps)[carried]
            earlier, period = period, np.minimum((now - last).max(axis=0), (now - before).max(axis=0) / 2)
            if (earlier - period <= 1e-6 * period).all():
                break
            before, last = last, now
        return period

    def _laps(self, scenarios: Mask) -> Iterator[Floats]:
        order, level = self._schedule
        # The second half of the times is the lap before.
        source, target = (self.source + self.nodes * self.wraps)[order], self.target[order]
        weights = self.weights(scenarios)[order]
        if len(scenarios) * len(source) < _EDGES_PER_NUMPY_LEVEL * self._depth:
            each = [_laps_by_edge(self.nodes, source, target, column) for column in weights.T]
            return (np.array(times).T for times in zip(*each, strict=True))
        return _laps_by_level(self.nodes, source, target, weights, level)


def _laps_by_edge(nodes: int, source: Ints, target: Ints, weight: Floats) -> Iterator[list[float]]:
    sources, targets, weights = source.tolist(), target.tolist(), weight.tolist()
    time = [0.0] * nodes
    while True:
        time = [0.0] * nodes + time
        for before, after, length in zip(sources, targets, weights, strict=True):
            if (reached := time[before] + length) > time[after]:
                time[after] = reached
        del time[nodes:]
        yield time


def _laps_by_level(nodes: int, source: Ints, target: Ints, weights: Floats, level: Ints) -> Iterator[Floats]:
    heads = np.flatnonzero(changes(target))
    head_targets = target[heads]
    starts, ends = runs(changes(level))
    head_bounds = np.searchsorted(heads, np.append(starts, len(target))).tolist()
    levels = [
        (source[start : end + 1], weights[start : end + 1], heads[first:after] - start, head_targets[first:after])
        for start, end, first, after in zip(starts.tolist(), ends.tolist(), head_bounds, head_bounds[1:], strict=False)
    ]
    time = np.zeros((2 * nodes, weights.shape[1]))
    while True:
        for sources, lengths, firsts, targets in levels:
            time[targets] = np.maximum(np.maximum.reduceat(time[sources] + lengths, firsts), 0)
        time[nodes:] = time[:nodes]
        yield time[:nodes]


def _levels(nodes: int, source: Ints, target: Ints) -> Ints:
    order = np.argsort(source, kind="stable")
    first = np.searchsorted(source[order], np.arange(nodes + 1)).tolist()
    targets = target[order].tolist()
    waiting = np.bincount(target, minlength=nodes)
    ready, remaining, level = np.flatnonzero(waiting == 0).tolist(), waiting.tolist(), [0] * nodes
    # Breadth first, so the edge that frees a node comes from its deepest predecessor.
    for node in ready:
        for successor in targets[first[node] : first[node + 1]]:
            remaining[successor] -= 1
            if not remaining[successor]:
                level[successor] = level[node] + 1
                ready.append(successor)
    if len(ready) < nodes:
        raise CycleError
    return np.array(level)
