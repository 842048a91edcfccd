"""Where in the training loop a moment lies: in a forward pass, in a backward pass, or between the two."""

import numpy as np
from msgspec import Struct

from syncscope.graph import Graph
from syncscope.graph.arrays import NEVER, changes, pick
from syncscope.graph.loop.phases import LAYER_OR_LOSS
from syncscope.graph.spans import Spans
from syncscope.graph.structure.nesting import named
from syncscope.trace import Ints, Mask, Role


class Passes(Struct, frozen=True):
    """Host times, over the whole trace."""

    layers: Ints  # When each layer of a forward pass began
    backward: Spans  # One for each backward pass
    optimizer: Spans
    updates: Ints  # When the weights had been updated
    has_optimizer: bool  # Without its label, each step is taken to update them once

    def in_forward(self, time: Ints) -> Mask:
        """From a pass's first layer until the backward pass or the optimizer starts."""
        ended = np.maximum(_last(self.backward.start, time), _last(self.updates, time))
        inside: Mask = (_last(self.layers, time) > ended) & ~self.optimizer.holds(time)
        return inside

    def forward_is_next(self, time: Ints) -> Mask:
        """Whether a layer runs before any node of a backward pass does."""
        layer, node = (
            np.append(each, NEVER)[np.searchsorted(each, time)] for each in (self.layers, self.backward.start)
        )
        comes_first: Mask = (layer < node) & ~self.backward.holds(time)
        return comes_first

    def before_update(self, time: Ints) -> Mask:
        """From the start of the last backward pass before an update until the weights are updated."""
        last, update = self.number(time), np.searchsorted(self.updates, time)
        is_final = pick((~self.accumulates).astype(np.int64), last, 0) > 0
        leads_to_it: Mask = is_final & (pick(np.searchsorted(self.updates, self.backward.start), last) == update)
        return leads_to_it

    def after_update(self, time: Ints) -> Mask:
        """From the start of the optimizer until the next layer."""
        began = np.maximum(_last(self.updates, time), _last(self.optimizer.start, time))
        return began > np.maximum(_last(self.layers, time), _last(self.backward.start, time))

    def number(self, time: Ints) -> Ints:
        """The last backward pass that had begun."""
        return np.searchsorted(self.backward.start, time, side="right") - 1

    @property
    def accumulates(self) -> Mask:
        """For each backward pass, whether another follows before the weights are updated."""
        update = np.searchsorted(self.updates, self.backward.start)
        return np.append(np.diff(update) == 0, False)[: len(update)]


def _last(times: Ints, until: Ints) -> Ints:
    return pick(times, np.searchsorted(times, until, side="right") - 1, -NEVER)


def find_passes(graph: Graph) -> Passes:
    trace, operators = graph.trace, graph.nesting.operators
    nodes = trace.with_role(Role.BACKWARD)
    labels = np.flatnonzero(named(trace, lambda name: name.startswith("Optimizer.step")) & trace.on_host)
    # Lightning runs the whole step inside the optimizer's label.
    last_node = _last(np.sort(trace.end[nodes]), trace.end[labels])
    optimizer = Spans.union(np.maximum(trace.start[labels], last_node), trace.end[labels])
    # An optimizer of the user's own has no label.
    updates = np.sort(trace.end[labels]) if len(labels) else graph.steps.bounds[1:]

    origins = graph.nodes_and_origins[1]
    layers = np.sort(
        trace.start[np.append(operators[named(trace, LAYER_OR_LOSS.match, operators)], origins[origins >= 0])]
    )
    layers = layers[~(graph.spans(nodes) | optimizer).holds(layers)]
    start = trace.start[nodes]
    heads = np.flatnonzero(changes(np.searchsorted(layers, start), np.searchsorted(updates, start)))
    backward = Spans(start[heads], np.maximum.reduceat(trace.end[nodes], heads) if len(nodes) else start)
    return Passes(layers, backward, optimizer, updates, len(labels) > 0)
