"""The operators next to an event on its thread, for rules that know a library by its sequence of calls."""

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import Timetable, pick
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints, Mask


def operator_beside(graph: Graph, operators: Ints, distance: int) -> Ints:
    """For each outermost operator, the one so many later on its thread, or earlier if negative; else -1."""
    trace, every = graph.trace, graph.nesting.operators
    table = Timetable(every, trace.lane[every], every)
    position = table.count_until(trace.lane[operators], operators) - 1 + distance
    found = pick(table.items, np.where((position < len(every)) & (position >= 0) & (operators >= 0), position, -1))
    return np.where(pick(trace.lane, found) == trace.lane[operators], found, -1)


def is_named(graph: Graph, events: Ints, *names: str) -> Mask:
    """False for -1."""
    found: Mask = named(graph.trace, names.__contains__, np.maximum(events, 0)) & (events >= 0)
    return found
