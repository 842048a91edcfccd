"""Which frame, annotation or operator encloses each host event."""

import re
from collections.abc import Callable, Iterator

import numpy as np

from syncscope.graph.arrays import NEVER, changes, pick
from syncscope.trace import Ints, Kind, Mask, Role, Trace

_SHALLOW = 200
# Any namespace holds operators. Autograd's nodes only wrap them, and c10d's calls wait for other ranks.
_OPERATOR = re.compile(r"(?!(?:torch::)?autograd::|profiler::|_?c10d\w*::)\w+::[\w.]+$")


def named(trace: Trace, test: Callable[[str], object], events: Ints | None = None) -> Mask:
    """Which of the events, by default of all, have a name that passes the test."""
    names = trace.name if events is None else trace.name[events]
    asked = range(len(trace.names)) if events is None else np.flatnonzero(np.bincount(names)).tolist()
    passing = [name for name in asked if test(trace.names[name])]
    if not passing:
        return np.zeros(len(names), dtype=bool)
    matches = np.zeros(len(trace.names), dtype=bool)
    matches[passing] = True
    return matches.take(names)


class Nesting:
    """One tree for each thread.

    A parent is the latest earlier event that covers the child's midpoint. Strict containment would fail: an
    annotation opens inside `__enter__` and closes inside `__exit__`, and old writers round to microseconds.
    """

    def __init__(self, trace: Trace) -> None:
        self._trace = trace
        self.parent = _parents(trace)
        is_op = trace.kind == Kind.OP
        operators = is_op & named(trace, _OPERATOR.match) & (trace.role != Role.BACKWARD)
        self.outer_op = self.outermost(operators if trace.profiler.runs_eagerly else is_op)
        self.operators = np.flatnonzero(self.outer_op == np.arange(len(trace)))

    def nearest(self, wanted: Mask) -> Ints:
        """`nearest_to` for all events, in a number of rounds that is logarithmic in the depth."""
        return _follow(np.where(wanted, np.arange(len(wanted), dtype=np.int32), self.parent))

    def nearest_to(self, events: Ints, wanted: Mask) -> Ints:
        """For each event, itself or its innermost ancestor that is wanted."""
        lane = self._trace.lane
        # A thread with nothing wanted needs no climb: the forward pass's thread has no autograd node, for example.
        has_wanted = np.zeros(len(self._trace.lanes) + 1, dtype=bool)
        has_wanted[lane.compress(wanted)] = True
        found = np.where(has_wanted.take(pick(lane, events)), events, np.int64(-1))
        climbing = np.flatnonzero(found >= 0)
        here = found[climbing]
        passes = np.append(~wanted, False)  # The last place is for the parent -1.
        for _ in range(_SHALLOW):
            going_on = np.flatnonzero(passes.take(here))
            if not len(going_on):
                return found
            climbing, here = climbing.take(going_on), self.parent.take(here.take(going_on))
            found[climbing] = here
        return pick(self.nearest(wanted), events)

    def outermost(self, wanted: Mask) -> Ints:
        nearest = self.nearest(wanted)
        members = np.flatnonzero(wanted)
        above = pick(nearest, self.parent[members])
        nearest[members] = np.where(above >= 0, above, members)
        return _follow(nearest)

    def ancestors(self, event: int) -> Iterator[int]:
        """Innermost first."""
        while (event := int(self.parent[event])) >= 0:
            yield event

    def neighbours(self, events: Ints) -> tuple[Ints, Ints]:
        """Each of these events that has a later sibling among them, and the first such sibling."""
        lane = self._trace.lane
        siblings = events[np.lexsort((self.parent[events], lane[events]))]
        follows = ~changes(lane[siblings], self.parent[siblings])[1:]
        return siblings[:-1][follows], siblings[1:][follows]

    def depths(self) -> Ints:
        depth, above = (self.parent >= 0).astype(np.int32), self.parent.astype(np.int32)
        while len(climbing := np.flatnonzero(above >= 0)):
            depth[climbing] += depth[above[climbing]]
            above[climbing] = above[above[climbing]]
        return depth

    def own_time(self) -> Ints:
        """Each event's duration less its children's."""
        own: Ints = np.append(self._trace.end - self._trace.start, 0)  # The last place is for the parent -1.
        np.subtract.at(own, self.parent, own[:-1].copy())
        return own.clip(min=0, out=own)[:-1]


def _follow(pointer: Ints) -> Ints:
    """Follows pointers, doubling each round, until they reach -1 or point at themselves."""
    moving = np.flatnonzero(pointer >= 0)
    while len(moving):
        here = pointer.take(moving)
        further = pointer.take(here)
        pointer[moving] = further
        moving = moving.compress((further != here) & (further >= 0))
    return pointer


def _parents(trace: Trace) -> Ints:
    events = np.flatnonzero(trace.on_host & (trace.role != Role.SITE_MARK))
    events = events.take(np.argsort(trace.lane.take(events), kind="stable"))
    # The extra last element is what a candidate of -1 reads: it covers everything.
    end = np.append(trace.end.take(events), NEVER)
    midpoint = (trace.start.take(events) + end[:-1] + 1) >> 1
    end[np.flatnonzero(trace.kind.take(events) == Kind.API)] = -NEVER
    candidate = np.arange(-1, len(events) - 1)
    candidate[changes(trace.lane.take(events))] = -1
    looking = np.flatnonzero(end.take(candidate) < midpoint)
    while len(looking):
        candidate[looking] = further = candidate.take(candidate.take(looking))
        looking = looking.compress(end.take(further) < midpoint.take(looking))
    parent = np.full(len(trace), -1, dtype=np.int32)
    parent[events] = np.append(events, -1).take(candidate)
    return parent
