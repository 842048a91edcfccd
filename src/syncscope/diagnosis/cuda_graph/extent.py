"""Where in a step the model runs, and where the part runs that one CUDA graph would take over."""

import re

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, NONE, changes, runs
from syncscope.graph.loop.phases import LAYER_OR_LOSS, has_phases, launched_in
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints, Kind

_RECURRENT = re.compile(r"aten::(lstm|gru|rnn_tanh|rnn_relu)$")
_NOWHERE = Spans(NONE, NONE)


class Extent(Struct, frozen=True):
    """Host time in the steady steps."""

    step: Spans  # In each step, from the first forward pass to the end of the last backward pass
    calls: Spans  # Each forward pass, from the first layer to the last
    lead_in: Spans  # Before each of those, since the last backward pass or the start of the step
    model: Spans  # The calls and their backward passes. The loss and the sampling are outside.
    recurrent: Spans = _NOWHERE  # LSTMs and their kin, forward and backward


def find_extent(context: Context) -> Extent:
    graph, trace = context.graph, context.graph.trace
    if not has_phases(graph):
        whole = _kernel_launches(graph, graph.steady)
        return Extent(whole, whole, _NOWHERE, whole)
    phases = context.phases
    operators = context.steady(graph.in_foreground(graph.nesting.operators))
    operators = operators[~(phases.spans["backward"] | phases.spans["optimizer"]).holds(trace.start[operators])]
    layers = operators[named(trace, _is_layer, operators)]
    calls, lead_in = _calls(context, layers)
    if not len(phases.backward_passes):
        step = _inference(context, calls)
        return Extent(step, calls or step, lead_in, calls or step, _recurrent(graph, layers))
    calls = calls or phases.spans["forward"]
    nodes, origins = graph.nodes_and_origins
    # A GAN's backward pass can go through a call of the step before, which `calls` lacks for the first steady step.
    made = trace.start[origins]
    of_the_loss = graph.spans(nodes[(origins >= 0) & graph.steady.holds(made) & ~calls.holds(made)])
    model = (calls | phases.spans["backward"]) - of_the_loss
    passes = (calls | phases.spans["forward"] | phases.spans["backward"]) & graph.steady
    return Extent(_hulls(graph.steps.bounds, passes, passes), calls, lead_in, model, _recurrent(graph, layers))


def _is_layer(name: str) -> bool:
    return "loss" not in name and bool(LAYER_OR_LOSS.match(name) or _RECURRENT.match(name))


def _calls(context: Context, layers: Ints) -> tuple[Spans, Spans]:
    graph, trace, backward = context.graph, context.graph.trace, context.phases.backward_passes
    if not len(layers):
        return _NOWHERE, _NOWHERE
    cuts = np.sort(np.concatenate([graph.steps.bounds, backward.start, graph.loading.start]))
    following = np.searchsorted(cuts, trace.start[layers], side="right")
    first, last = runs(changes(following))
    if len(backward):
        # In training, a product that no backward pass follows is a metric's.
        trained = np.isin(cuts[following[first]], backward.start)
        first, last = first[trained], last[trained]
    start = trace.start[layers[first]]
    lead_in = Spans.union(cuts[following[first] - 1], start) - backward
    return Spans.union(start, trace.end[layers[last]]), lead_in


def _inference(context: Context, calls: Spans) -> Spans:
    """Up to the first wait after the last layer. What follows that works on the result."""
    graph = context.graph
    launching = _kernel_launches(graph, graph.steady)
    if not len(calls):
        return launching
    whole = _hulls(graph.steps.bounds, calls | (context.phases.spans["forward"] & launching), calls)
    waits = np.append(graph.syncs.start[graph.threads.in_foreground(graph.syncs.thread)], NEVER)
    step_end = graph.steps.bounds[graph.steps.at(whole.start) + 1]
    until = np.minimum(waits[np.searchsorted(waits, whole.end)], step_end)
    return whole | (Spans.union(whole.start, until) & context.phases.spans["forward"])


def _kernel_launches(graph: Graph, spans: Spans) -> Spans:
    """In each step, from the first kernel's launch to the last."""
    rows = launched_in(graph, spans)
    launches = graph.spans(graph.work.call[rows[graph.trace.kind[graph.work.event[rows]] == Kind.KERNEL]])
    return _hulls(graph.steps.bounds, launches, launches)


def _hulls(bounds: Ints, opening: Spans, closing: Spans) -> Spans:
    """Between each two bounds, from the first moment of `opening` to the last of `closing`."""
    start, end = bounds[:-1], bounds[1:]
    has_both = (opening.within(start, end) > 0) & (closing.within(start, end) > 0)
    if not has_both.any():
        return _NOWHERE
    start, end = start[has_both], end[has_both]
    return Spans.union(opening.time_at(opening.before(start)), closing.time_at(closing.before(end) - 1))


def _recurrent(graph: Graph, layers: Ints) -> Spans:
    forward = graph.spans(layers[named(graph.trace, _RECURRENT.match, layers)])
    if not len(forward):
        return forward
    nodes, origins = graph.nodes_and_origins
    return forward | graph.spans(nodes[(origins >= 0) & forward.holds(graph.trace.start[origins])])
