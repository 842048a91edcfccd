import re

import numpy as np

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, SyncRule
from syncscope.diagnosis.syncs.site import Site
from syncscope.fixes.manual import branches
from syncscope.fixes.syncs import rare_checks
from syncscope.graph.arrays import NONE, distinct, look_up
from syncscope.replay.costs import Remedy
from syncscope.trace import Ints

_PREDICATE = re.compile(
    r"aten::(eq|ne|gt|lt|ge|le|is(nan|inf|finite)|all|any|_is_(all|any)_true|(bitwise|logical)_\w+|__(and|or)__)$"
)
_MOST_PREDICATES = 4


class TensorAsBool(SyncRule):
    """`if tensor:`, `while`, `assert`, `bool()`, `torch.equal` and Python's own `any()` must know a value before
    Python can go on, so the host waits for the GPU to compute it.

    Make the choice on the GPU with `torch.where`, `clamp` or `masked_fill`. If you check for a rare fault, keep the
    result on the GPU, and read it every N steps.
    """

    name = "tensor-as-bool"
    title = "Python branches on a GPU tensor"
    recipes = (
        branches.CHOOSE_ON_GPU,
        rare_checks.CHECK_RARELY,
        branches.EXIT_RARELY,
        branches.REDUCE_ON_GPU,
        branches.COMPARE_ON_GPU,
        branches.SEARCH_ON_GPU,
    )
    drops_copy = True

    def matches(self, site: Site) -> bool:
        return site.op in ("aten::is_nonzero", "aten::equal", "aten::allclose")

    def advise(self, site: Site, context: Context, syncs: Ints) -> Advice:
        subject = "An if, while, assert or bool() on a GPU tensor" if site.op == "aten::is_nonzero" else site.op
        checks = site.previous_ops[:1] in (("aten::isnan",), ("aten::isinf",), ("aten::isfinite",))
        return Advice(
            f"{subject} needs the answer in Python, so the host stops until all queued GPU work is done.",
            site.line.for_branch() or (rare_checks.CHECK_RARELY() if checks else branches.CHOOSE_ON_GPU()),
        )

    def remedy(self, context: Context, syncs: Ints) -> Remedy:
        """A check goes with the operators that computed its condition."""
        graph, trace = context.graph, context.graph.trace
        operators = graph.nesting.operators[np.argsort(trace.lane[graph.nesting.operators], kind="stable")]
        position = look_up(operators, np.arange(len(operators)), graph.nesting.outer_op[graph.syncs.call[syncs]])
        feeding = [NONE]
        for _ in range(_MOST_PREDICATES):
            position = position[position > 0] - 1
            names = distinct(trace.name[operators[position]])
            predicates = [name for name in names if _PREDICATE.match(trace.names[name])]
            position = position[np.isin(trace.name[operators[position]], predicates)]
            feeding.append(operators[position])
        calls = graph.work.call[graph.work.linked]
        launches = calls[np.isin(graph.nesting.outer_op[calls], np.concatenate(feeding))]
        return Remedy(syncs=syncs, drops_copy=True, launches=launches)
