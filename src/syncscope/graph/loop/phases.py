"""Splits the steady steps' host time into data, forward, backward, optimizer, metrics, communication and the rest.

It takes no labels from the user. Autograd's nodes mark the backward pass, and name the operators of the forward pass.
`Optimizer.step` counts only from the end of a backward pass inside it, since Lightning runs the whole step in there.
"""

import re

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, NONE, changes, distinct, pick, run_numbers, runs
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.read.decoding.collectives import MESSAGE_OPERATORS
from syncscope.trace import Ints, Kind, Mask, Role

PHASES = ("data", "forward", "backward", "optimizer", "metrics", "communication", "other")
_DATA, _FORWARD, _BACKWARD, _OPTIMIZER, _METRICS, _COMMUNICATION, _OTHER = range(len(PHASES))

_ON_ALL_PARAMETERS = ("aten::_foreach_", "aten::_amp_", "aten::_fused_")
_IN_PLACE_UPDATE = re.compile(r"aten::(lerp_|mul_|add_|sub_|copy_|mul|add|sub|rsub|detach)$")
LAYER_OR_LOSS = re.compile(r"aten::(embedding|linear|conv\w*|matmul|b?mm|addmm|\w*(_norm|attention|loss)|lstm|gru)$")
_LOOP_LENGTH, _METRIC_OPERATORS, _SCALING_OPERATORS = 24, 12, 4
# The Python that leads up to an operator goes with it. A longer gap holds other work.
_LEAD_UP_NS = 400_000


class Phases(Struct, frozen=True):
    spans: dict[str, Spans]  # Disjoint, and together all of the steady steps
    backward_passes: Spans
    optimizer_steps: Ints  # The labels of `Optimizer.step`
    parameter_loops: Ints  # Operators of a loop over parameters outside those, such as a weight average


def find_phases(graph: Graph) -> Phases:
    trace, steady = graph.trace, graph.steady
    # A graph's launch, or Triton's, has no operator around it.
    launches = graph.work.call[graph.work.linked]
    operators = distinct(np.append(graph.nesting.operators, launches[graph.nesting.outer_op[launches] < 0]))
    operators = operators[(trace.lane[operators] == graph.threads.main) & steady.holds(trace.start[operators])]
    nodes = graph.in_foreground(trace.with_role(Role.BACKWARD))
    nodes = nodes[steady.holds(trace.start[nodes])]
    operators = operators[~graph.spans(nodes).holds(trace.start[operators])]
    backward, forward = _passes(graph, nodes, operators)

    labels = np.flatnonzero(named(trace, lambda name: name.startswith("Optimizer.")) & trace.on_host)
    last_pass = pick(backward.end, np.searchsorted(backward.end, trace.end[labels], side="right") - 1, -NEVER)
    optimizer = Spans.union(np.maximum(trace.start[labels], last_pass), trace.end[labels])
    steps = labels[named(trace, lambda name: name.startswith("Optimizer.step"), labels)]

    certain = {_DATA: graph.loading, _BACKWARD: backward, _OPTIMIZER: optimizer, _FORWARD: forward}
    loose = operators[~(graph.loading | optimizer | forward).holds(trace.start[operators])]
    loops = _parameter_loops(graph, loose) if len(backward) else np.zeros(len(loose), dtype=bool)
    label = _label(graph, loose, loops, certain, steps)
    messages, collectives = _communication(graph, loose)
    if len(messages):
        # A pipeline's schedule does its bookkeeping between the passes, and scales the gradients after them.
        update = np.append(trace.start[steps], NEVER)[np.searchsorted(trace.start[steps], trace.start[loose])]
        label[(label == _METRICS) & (graph.steps.at(update) == graph.steps.at(trace.start[loose]))] = _OTHER
    begin = np.maximum(trace.start[loose] - _LEAD_UP_NS, np.append(0, trace.end[loose[:-1]])[: len(loose)])
    likely = {phase: Spans.union(begin[label == phase], trace.end[loose[label == phase]]) for phase in range(_OTHER)}

    left, spans = steady, [Spans(NONE, NONE)] * _OTHER
    for phase, claimed in (
        (_COMMUNICATION, messages),
        *certain.items(),
        (_COMMUNICATION, collectives),
        *likely.items(),
    ):
        spans[phase], left = spans[phase] | (left & claimed), left - claimed
    return Phases(dict(zip(PHASES, [*spans, left], strict=True)), backward, steps, loose[loops])


def _communication(graph: Graph, loose: Ints) -> tuple[Spans, Spans]:
    """The sends and receives between passes, which a forward pass must not claim, and the other loose collectives."""
    trace, work = graph.trace, graph.work
    launching = work.linked[trace.role[work.event[work.linked]] == Role.COLLECTIVE]
    launches = work.call[launching]
    if not len(launches):
        return Spans(NONE, NONE), Spans(NONE, NONE)
    messages = np.flatnonzero(named(trace, MESSAGE_OPERATORS.__contains__))
    if len(messages):
        # A batch of messages has one launch, after their operators.
        messages = np.append(messages, launches[named(trace, lambda name: "SendRecv" in name, work.event[launching])])
        messages = messages[graph.backward_node(messages) < 0]
    others = loose[np.isin(loose, np.append(launches, graph.nesting.outer_op[launches]), kind="table")]
    return graph.spans(messages), graph.spans(others)


def _passes(graph: Graph, nodes: Ints, operators: Ints) -> tuple[Spans, Spans]:
    """Each backward pass, and each forward pass from the first to the last operator that has a node."""
    trace = graph.trace
    if not len(nodes):
        return Spans(NONE, NONE), Spans(NONE, NONE)
    # The main thread runs no operator while it waits for a pass.
    opens = changes(np.searchsorted(trace.start[operators], trace.start[nodes]), graph.steps.at(trace.start[nodes]))
    heads = np.flatnonzero(opens)
    backward = Spans.union(trace.start[nodes[heads]], np.maximum.reduceat(trace.end[nodes], heads))
    origin = graph.forward_of(nodes)
    origin = np.where(pick(graph.nesting.outer_op, origin) >= 0, pick(graph.nesting.outer_op, origin), origin)
    first = np.minimum.reduceat(pick(trace.start, origin, NEVER), heads)
    last = np.maximum.reduceat(pick(trace.end, origin, -NEVER), heads)
    return backward, Spans.union(first, np.minimum(last, _metrics_start(graph, operators, origin, first, last)))


def _metrics_start(graph: Graph, operators: Ints, origins: Ints, first: Ints, last: Ints) -> Ints:
    """A trainer scales the loss after the user's metrics. Those are a run with no gradient, after the last layer."""
    trace, start = graph.trace, graph.trace.start[operators]
    with_gradient = np.isin(operators, origins, kind="table")
    layers = start[named(trace, LAYER_OR_LOSS.match, operators)]
    since = np.maximum(pick(layers, np.searchsorted(layers, last) - 1, -NEVER), first)
    if not len(operators):
        return last
    heads, tails = runs(changes(with_gradient.astype(np.int8)))
    plain = heads[~with_gradient[heads] & (tails - heads >= _METRIC_OPERATORS)]
    run = np.append(plain, len(start) - 1)[np.searchsorted(start[plain], since, side="right")]
    so_far = np.cumsum(with_gradient)
    left = so_far[np.maximum(np.searchsorted(start, last) - 1, 0)] - so_far[run]
    return np.where((start[run] > since) & ~with_gradient[run] & (left <= _SCALING_OPERATORS), start[run], NEVER)


def _parameter_loops(graph: Graph, operators: Ints) -> Mask:
    """Long runs of small in-place updates."""
    if not len(operators):
        return np.zeros(0, dtype=bool)
    trace = graph.trace
    updates = named(trace, _IN_PLACE_UPDATE.match, operators)
    opens = changes(updates.astype(np.int8), np.cumsum(np.diff(trace.start[operators], prepend=0) > _LEAD_UP_NS * 10))
    in_place = named(trace, lambda name: name.endswith("_"), operators)
    counts = np.add.reduceat(in_place.astype(np.int64), runs(opens)[0])
    loops: Mask = updates & (counts >= _LOOP_LENGTH)[run_numbers(opens) - 1]
    return loops


def _label(graph: Graph, operators: Ints, loops: Mask, certain: dict[int, Spans], optimizer_steps: Ints) -> Ints:
    """For operators outside the certain spans: by what comes next, unless they copy or update all parameters."""
    trace, work, start = graph.trace, graph.work, graph.trace.start[operators]

    def following(times: Ints) -> Ints:
        return np.append(times, NEVER)[np.searchsorted(times, start)]

    data, forward, backward = (following(certain[phase].start) for phase in (_DATA, _FORWARD, _BACKWARD))
    step = graph.steps.at(start)
    trains = (graph.steps.count(certain[_BACKWARD].start) > 0)[step]
    leads_in = (forward if len(certain[_FORWARD]) else backward) <= np.minimum.reduce(
        [data, backward, graph.steps.bounds[step + 1]]
    )
    label = np.where(leads_in | ~trains, _FORWARD, _METRICS)

    direction = trace.role[work.event[work.linked]]
    copier = graph.nesting.outer_op[work.call[work.linked]]
    label[np.isin(operators, copier[direction == Role.TO_HOST])] = _METRICS if trains.any() else _OTHER
    moves = named(trace, ("aten::to", "aten::copy_", "aten::pin_memory").__contains__, operators)
    label[moves & np.isin(operators, copier[direction == Role.TO_DEVICE]) & (label == _FORWARD)] = _DATA

    # From the first operator on all gradients to the optimizer's step, as in unscaling and clipping.
    on_all = trains & (loops | named(trace, lambda name: name.startswith(_ON_ALL_PARAMETERS), operators))
    update = following(np.sort(trace.end[optimizer_steps]))
    last_on_all = np.maximum.accumulate(np.where(on_all, start, -NEVER))
    last_pass = pick(certain[_BACKWARD].end, np.searchsorted(certain[_BACKWARD].end, start, side="right") - 1, NEVER)
    label[on_all | ((last_on_all >= last_pass) & (update < np.minimum(forward, backward)))] = _OPTIMIZER
    return label


def launched_in(graph: Graph, spans: Spans) -> Ints:
    """Rows of the work that the step's threads launched in these spans."""
    work = graph.work
    rows = work.linked[spans.holds(work.launched[work.linked])]
    return rows[graph.threads.in_foreground(work.thread[rows])]


def has_phases(graph: Graph) -> bool:
    return graph.trace.profiler.runs_eagerly and bool((graph.trace.kind == Kind.OP).any())
