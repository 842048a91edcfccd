"""How the optimizer updates its parameters, and what a fused one would save."""

from collections import Counter

from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.fixes.launches.fused_optimizer import FUSABLE
from syncscope.graph.loop.phases import launched_in
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.replay.costs import Factors
from syncscope.trace import Ints

_CLIPPING = ("aten::_foreach_norm", "aten::linalg_vector_norm", "aten::_foreach_clamp_")
_MANY_LAUNCHES = 40
# What is left of the host's time and of the GPU's once it is fused. Fitted to benchmarks/settings.
_HOST_OF_LOOP, _HOST_OF_FOREACH = Factors(0.27, 0.45, 0.03), Factors(0.4, 0.7, 0.2)
GPU_OF_LOOP, GPU_OF_FOREACH = Factors(0.35, 0.7, 0.15), Factors(0.5, 0.9, 0.3)


class Update(Struct, frozen=True):
    """The steady steps' calls of `Optimizer.step`, without a closure."""

    name: str
    labels: Ints
    spans: Spans
    work: Ints
    loops: bool  # An operator for each parameter, where foreach has one for all
    can_fuse: bool

    @property
    def host_factors(self) -> Factors:
        return _HOST_OF_LOOP if self.loops else _HOST_OF_FOREACH


def unfused_update(context: Context) -> Update | None:
    graph, trace = context.graph, context.graph.trace
    labels = context.steady(context.phases.optimizer_steps)
    if not len(labels):
        return None
    spans = graph.spans(labels) & context.phases.spans["optimizer"]
    rows = launched_in(graph, spans)
    operators = graph.nesting.outer_op[graph.work.call[rows]]
    rows, operators = rows[operators >= 0], operators[operators >= 0]
    if (
        not len(rows)
        or named(trace, lambda name: "fused" in name.lower() or not name.startswith("aten::"), operators).any()
    ):
        return None
    single = rows[~named(trace, lambda name: name.startswith("aten::_foreach_"), operators)]
    [(name, _)] = Counter(trace.name_of(label).partition("#")[2].removesuffix(".step") for label in labels).most_common(
        1
    )
    can_fuse = name in FUSABLE and not _lightning_clips(context, labels)
    return Update(name, labels, spans, rows, context.launches(single) >= _MANY_LAUNCHES, can_fuse)


def _lightning_clips(context: Context, labels: Ints) -> bool:
    """In mixed precision it then raises for a fused optimizer. Its mark is a backward pass inside the step."""
    graph = context.graph
    has_closure = graph.spans(labels).holds(context.phases.backward_passes.start).any()
    return bool(has_closure) and any(name.startswith(_CLIPPING) for name in graph.trace.names)
