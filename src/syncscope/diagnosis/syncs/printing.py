"""Finds the operators with which PyTorch formats a tensor."""

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints

# Without stacks, printing shows as the operators of torch._tensor_str: it sizes the columns, then lists the values.
_OPENING = ("aten::isfinite", "aten::ne", "aten::__and__", "aten::masked_select")
_LISTING = {"resolve_conj", "resolve_neg", "to", "is_nonzero", "select", "slice", "unbind"}
_SIZING = _LISTING | {"abs", "min", "max", "ceil", "ne", "div", "gt", "lt", "item", "detach"}


def printing_operators(graph: Graph) -> Ints:
    trace, operators = graph.trace, graph.nesting.operators
    operators = operators[np.argsort(trace.lane[operators], kind="stable")]
    selects = np.flatnonzero(named(trace, lambda name: name == _OPENING[-1], operators))
    found: list[int] = []
    for at in selects[selects >= len(_OPENING) - 1].tolist():
        if tuple(trace.name_of(op) for op in operators[at - len(_OPENING) + 1 : at + 1]) != _OPENING:
            continue
        found.append(operators[at])
        allowed = _SIZING
        for op in operators[at + 1 :]:
            name = trace.name_of(op).removeprefix("aten::")
            if name not in allowed or trace.start[op] - trace.end[found[-1]] > 1_000_000:
                break
            allowed = _LISTING if name == "resolve_neg" else allowed
            found.append(op)
    return np.array(found, dtype=np.int64)
