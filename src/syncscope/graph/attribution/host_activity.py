"""What the step's threads were doing during some time."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NONE, groups
from syncscope.graph.attribution.libraries import is_library
from syncscope.graph.attribution.modules_and_functions import function_label
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints, Kind, Role

BETWEEN_OPERATORS = "Python code between operators"
_MOST = 3
_SLOW_FUNCTION_NS = 1_000_000


class Culprit(Struct, frozen=True):
    name: str
    ns: int
    events: Ints  # Empty for time that no event covers


def find_culprits(graph: Graph, during: Spans) -> list[Culprit]:
    """Time goes to the outermost operator, or else to the innermost label or function that is the user's or slow."""
    trace, nesting = graph.trace, graph.nesting
    users = np.zeros(len(trace.names), dtype=bool)
    users[
        [name for name, frame in trace.frames.items() if not is_library(frame.file, trace.profiler.keeps_folders)]
    ] = True
    telling = (nesting.outer_op == np.arange(len(trace))) | trace.is_region
    # Lightning runs the whole step inside the optimizer's, so that label says nothing there.
    if len(backward := trace.start[trace.with_role(Role.BACKWARD)]):
        updates = np.flatnonzero(named(trace, lambda name: name.startswith("Optimizer.step")))
        telling[updates] &= np.searchsorted(backward, trace.start[updates]) == np.searchsorted(
            backward, trace.end[updates]
        )
    telling |= (trace.kind == Kind.FRAME) & users[trace.name]
    if trace.frames:
        in_a_file = np.isin(trace.name, list(trace.frames))
        telling |= in_a_file & (nesting.outer_op < 0) & (nesting.own_time() > _SLOW_FUNCTION_NS)
    telling |= (trace.role == Role.BACKWARD) | ((trace.kind == Kind.API) & (nesting.outer_op < 0))
    events = graph.in_foreground(np.flatnonzero(telling))
    inside = during.within(trace.start[events], trace.end[events])
    events, inside = events[inside > 0], inside[inside > 0]

    own = np.zeros(len(trace) + 1, dtype=np.int64)
    own[events] = inside
    above = nesting.nearest_to(nesting.parent[events], telling)
    np.subtract.at(own, above, inside)
    # The main thread only waits while a worker runs.
    on_main = trace.lane[events] == graph.threads.main
    if not on_main.all():
        working = graph.spans(events[~on_main]) & during
        waiting = working.within(trace.start[events[on_main]], trace.end[events[on_main]])
        own[events[on_main]] -= waiting
        np.add.at(own, above[on_main], waiting)

    found = [
        Culprit(function_label(graph, name), int(own[events[rows]].clip(min=0).sum()), events[rows])
        for name, rows in groups(trace.name[events])
    ]
    found.append(Culprit(BETWEEN_OPERATORS, (during - graph.spans(events)).total, NONE))
    found.sort(key=lambda culprit: (-culprit.ns, culprit.name))
    return [culprit for culprit in found[:_MOST] if culprit.ns >= 0.1 * found[0].ns]


def stack_hint(graph: Graph, culprits: list[Culprit]) -> str:
    unnamed = culprits and not len(culprits[0].events) and not graph.trace.frames
    return " Record with Python stacks to see which functions." if unnamed else ""
