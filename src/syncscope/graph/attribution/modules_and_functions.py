"""The time of each module and each function, in traces with Python stacks."""

import functools
import re

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, groups, pick
from syncscope.graph.attribution.libraries import is_library, is_wrapper
from syncscope.graph.spans import Spans
from syncscope.trace import Ints, Kind, Role


@functools.lru_cache(maxsize=4096)
def module_class(name: str) -> str:
    """Of a frame such as "nn.Module: Linear_0"."""
    return re.sub(r"_\d+$", "", name.rpartition(": ")[2])


def module_calls(graph: Graph) -> dict[str, Ints]:
    """By class."""
    calls = graph.in_foreground(graph.trace.with_role(Role.MODULE))
    classes: dict[str, list[Ints]] = {}
    for name, rows in groups(graph.trace.name[calls]):
        classes.setdefault(module_class(graph.trace.names[name]), []).append(calls[rows])
    return {name: np.concatenate(parts) for name, parts in classes.items()}


def with_backward(graph: Graph, forward: Spans) -> Spans:
    """These spans, and the autograd nodes of the operators in them."""
    nodes, origins = graph.nodes_and_origins
    return forward | graph.spans(nodes[forward.holds(pick(graph.trace.start, origins, -NEVER))])


def function_label(graph: Graph, name: int) -> str:
    frame = graph.trace.frames.get(name)
    return f"{frame.function}() in {frame.file}" if frame else graph.trace.names[name]


def busiest_functions(graph: Graph, most: int) -> dict[str, Spans]:
    """Each one's own time in the steady steps: with the operators that it calls, and without the functions."""
    trace = graph.trace
    telling = np.zeros(len(trace.names), dtype=bool)
    for name, frame in trace.frames.items():
        passes_on = is_wrapper(frame.file, frame.function) and not frame.function.endswith("backward")
        telling[name] = not (passes_on and is_library(frame.file, trace.profiler.keeps_folders))
    is_frame = telling[trace.name] & (trace.kind == Kind.FRAME)
    frames = graph.in_foreground(np.flatnonzero(is_frame))
    inside = graph.steady.within(trace.start[frames], trace.end[frames])
    caller = pick(trace.name, graph.nesting.nearest_to(graph.nesting.parent[frames], is_frame))
    size = len(trace.names) + 1
    own = np.bincount(trace.name[frames] + 1, inside, size)[1:] - np.bincount(caller + 1, inside, size)[1:]
    found: dict[str, Spans] = {}
    for name in np.argsort(-own, kind="stable")[:most].tolist():
        if own[name] > 0:
            callees = frames[(caller == name) & (trace.name[frames] != name)]
            spans, label = (
                graph.spans(frames[trace.name[frames] == name]) - graph.spans(callees),
                function_label(graph, name),
            )
            found[label] = found[label] | spans if label in found else spans
    return found
