from collections.abc import Hashable

import numpy as np

from syncscope.graph import Graph
from syncscope.graph.nesting import named
from syncscope.rules.base import Advice, Context, Site, SyncRule
from syncscope.trace import Ints

# Without stacks, printing shows as the operators of torch._tensor_str: it sizes the columns, then lists the values.
_OPENING = ("aten::isfinite", "aten::ne", "aten::__and__", "aten::masked_select")
_LISTING = {"resolve_conj", "resolve_neg", "to", "is_nonzero", "select", "slice", "unbind"}
_SIZING = _LISTING | {"abs", "min", "max", "ceil", "ne", "div", "gt", "lt", "item", "detach"}


class TensorPrint(SyncRule):
    """Printing or logging a tensor reads it back several times over: once for each question that the formatter asks
    about its values, and once for the values. The first read waits for all queued work.

    Print every N steps, or keep the tensors and print them after the loop.
    """

    name = "tensor-print"
    title = "A GPU tensor is printed"
    drops_copy = True
    setup = f"{SyncRule.setup}\nto_print = []"
    before = "print(x[0, :4])"
    after = "to_print.append(x[0, :4].detach().clone())  # Print them after the loop"

    def matches(self, site: Site) -> bool:
        return site.in_print or site.place.in_file("_tensor_str.py")

    def identity(self, site: Site) -> Hashable:
        frame = site.place.location
        return site.place.scopes, frame and (frame.file, frame.line)

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        return Advice(
            "print(), str() or a logger formats a GPU tensor, which reads it back to the host several times.",
            "Print every N steps, or collect the tensors and print them after the loop.",
        )


def printing_operators(graph: Graph) -> Ints:
    trace, operators = graph.trace, graph.nesting.operators
    operators = operators[np.argsort(trace.lane[operators], kind="stable")]
    selects = np.flatnonzero(named(trace, lambda name: name == _OPENING[-1])[operators])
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
