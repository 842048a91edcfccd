"""What a CUDA graph could hold of a step, what it holds already, and what stands in its way."""

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.stalls import find_stalls
from syncscope.graph import Graph
from syncscope.graph.arrays import NONE, distinct, groups
from syncscope.graph.nesting import named
from syncscope.graph.phases import LAYER_OR_LOSS, has_phases
from syncscope.graph.spans import Spans
from syncscope.trace import Ints, Kind, Role

_CHOOSES_TOKEN = ("aten::multinomial", "aten::argmax")
_VARYING = 0.06
_LONGEST_FEW = 50  # One in so many


class Capture(Struct, frozen=True):
    model: Spans  # The model's forward and backward passes
    calls: float  # Such passes in a step
    blocking_syncs: Ints
    graph_launches: Ints
    compiled_regions: int
    accumulates: bool
    decodes: bool
    shapes_vary: bool


def plan_capture(context: Context) -> Capture:
    graph, trace = context.graph, context.graph.trace
    model, calls, accumulates = _model_passes(context) if has_phases(graph) else (graph.steady, 1.0, False)
    regions = np.flatnonzero(named(trace, lambda name: name.startswith("Torch-Compiled Region")) & trace.on_host)
    in_steady = {trace.names[name] for name in distinct(trace.name[context.steady(graph.nesting.operators)])}
    has_cache = "aten::cat" in in_steady and "aten::embedding" in in_steady
    syncs = np.flatnonzero(graph.syncs.counted & graph.threads.in_foreground(graph.syncs.thread))
    return Capture(
        model=model,
        calls=calls,
        blocking_syncs=syncs[model.holds(graph.syncs.start[syncs])],
        graph_launches=context.steady(trace.with_role(Role.GRAPH_LAUNCH)),
        compiled_regions=len(distinct(trace.name[context.steady(regions)])),
        accumulates=accumulates,
        decodes=has_cache and not in_steady.isdisjoint(_CHOOSES_TOKEN) and not len(trace.with_role(Role.BACKWARD)),
        shapes_vary=_kernels_vary(graph) or bool(context.once(find_stalls)),
    )


def _kernels_vary(graph: Graph) -> bool:
    """From step to step. The longest few do not count, since another process on the GPU stretches some."""
    work, steps = graph.work, graph.steps
    kernels = np.flatnonzero((graph.trace.kind[work.event] == Kind.KERNEL) & graph.steady.holds(work.launched))
    times = (work.end - work.start)[kernels]
    totals = [
        np.sort(times[rows])[: len(rows) - len(rows) // _LONGEST_FEW].sum()
        for _, rows in groups(steps.at(work.launched[kernels]))
    ]
    return len(totals) > 1 and bool(np.std(totals) > _VARYING * np.mean(totals))


def _model_passes(context: Context) -> tuple[Spans, float, bool]:
    graph, trace, phases = context.graph, context.graph.trace, context.phases
    backward, steps = phases.backward_passes, len(graph.steps.steady)
    if len(backward):
        updates = np.searchsorted(np.sort(trace.end[phases.optimizer_steps]), backward.start)
        accumulates = len(phases.optimizer_steps) > 0 and bool((np.diff(updates) == 0).any())
        # Autograd still hands over each parameter's gradient by itself.
        handing_over = graph.spans(np.flatnonzero(named(trace, lambda name: name.endswith("AccumulateGrad"))))
        layers = _layers(context, phases.spans["forward"], backward.start)
        nodes, origins = graph.nodes_and_origins
        of_the_loss = graph.spans(nodes[(origins >= 0) & ~layers.holds(trace.start[origins])])
        return (layers | phases.spans["backward"]) - handing_over - of_the_loss, 2 * len(backward) / steps, accumulates
    layers = _layers(context, phases.spans["forward"], graph.steps.bounds)
    # A turn of a decode loop also picks a token. Any other step of inference is the model.
    chooses = named(trace, _CHOOSES_TOKEN.__contains__, context.steady(graph.nesting.operators)).any()
    return (layers if chooses else phases.spans["forward"]), 1, False


def _layers(context: Context, forward: Spans, cuts: Ints) -> Spans:
    """Between each two cuts, from the first layer's operator to the last. The loss and the sampling are outside."""
    trace, operators = context.graph.trace, context.graph.nesting.operators
    layers = operators[
        named(trace, lambda name: "loss" not in name and LAYER_OR_LOSS.match(name), operators)
        & forward.holds(trace.start[operators])
    ]
    ends = [layers[rows[[0, -1]]] for _, rows in groups(np.searchsorted(cuts, trace.start[layers], side="right"))]
    first, last = np.array(ends).T if ends else (NONE, NONE)
    return Spans.union(trace.start[first], trace.end[last]) & forward if ends else forward


def uses_library(context: Context, path: str) -> bool:
    """Whether any stack in the trace passes through a file with this in its path."""
    trace = context.graph.trace
    recorded = (frame for site in trace.recording.sites for frame in site.stack) if trace.recording else ()
    return any(path in frame.file.replace("\\", "/") for frame in (*trace.frames.values(), *recorded))
