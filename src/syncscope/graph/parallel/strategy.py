"""Tells how a job is split, from one rank's trace: which strategy each collective serves.

A library's label around the call settles it. Otherwise its place in the loop does, group by group:

    tensor     reductions between the layers of the forward pass
    sharded    gathers between those layers, and reduce-scatters of the gradients
    ZeRO 1, 2  reductions of the gradients, and gathers after the optimizer
    data       reductions of the gradients, and nothing else
    pipeline   sends and receives outside autograd's nodes
"""

import re
from typing import get_args

import numpy as np
from msgspec import Struct

from syncscope.findings.parallel import Split, Strategy
from syncscope.graph import Graph
from syncscope.graph.arrays import distinct, groups
from syncscope.graph.loop.passes import Passes, find_passes
from syncscope.graph.parallel.collectives import Collectives
from syncscope.graph.parallel.exchanges import Exchanges, find_exchanges
from syncscope.read.decoding.collectives import MESSAGE_OPERATORS, Operation, is_custom_kernel
from syncscope.trace import Ints, Mask, Role

STRATEGIES: tuple[Strategy, ...] = get_args(Strategy)
INCIDENTAL = -1  # A loss, a norm, a flag or a barrier

# Labels around a call, and signs anywhere in the trace.
_LABELS = re.compile(
    r"(?P<fsdp2>FSDP::(?:all_gather|post_backward_reduce))"
    r"|(?P<fsdp1>FullyShardedDataParallel\._(?:pre|post|root))"
    r"|(?P<hook>autograd::engine::evaluate_function: torch::autograd::AccumulateGrad)"
    r"|(?P<tensor>Redistribute$|_?(?:ReduceFromModel|ReduceScatterToSequence)ParallelRegion|RowParallel$)"
    r"|(?P<ddp>DistributedDataParallel\.forward|torch(?:::|\.)distributed(?:::|\.ddp\.)reducer::)"
    r"|(?P<zero3>(?:PreBackwardFunctionForModule|PostBackwardFunctionModule)"
    r"|.*deepspeed/runtime/zero/(?:stage3|partitioned_param_coordinator)\.py)"
    r"|(?P<zero>.*deepspeed/runtime/zero/stage_1_and_2\.py)"
    r"|(?P<other_fsdp2>FSDP::)|(?P<other_fsdp1>FullyShardedDataParallel\.)"
)
_MOST_INCIDENTAL_BYTES = 2048
# Of the collectives' time. Less than this goes unmentioned if it fits nothing.
_NOTABLE_UNKNOWN = 0.1


class Parallelism(Struct, frozen=True):
    """The arrays are by collective."""

    splits: tuple[Split, ...]
    exchanges: Exchanges
    passes: Passes
    strategy: Ints  # Index into STRATEGIES, or INCIDENTAL
    asked: Ints  # When the program asked for it
    in_backward: Mask

    def serving(self, *strategies: Strategy) -> Mask:
        is_wanted = np.array([*(each in strategies for each in STRATEGIES), False])
        return is_wanted.take(self.strategy)


def find_parallelism(graph: Graph, collectives: Collectives) -> Parallelism:
    """A wrapper counts even on one rank, where it exchanges nothing."""
    exchanges, passes = find_exchanges(graph, collectives), find_passes(graph)
    judge = _Judge(graph, collectives, exchanges, passes)
    strategy = judge.strategies()
    # gloo's sends and receives leave nothing but their operators.
    on_host = graph.trace.backend == "gloo" and any(name in graph.trace.names for name in MESSAGE_OPERATORS)
    splits = _splits(graph, collectives, exchanges, strategy, may_be_alone=not on_host)
    signs: list[Strategy] = [*judge.wrappers, "pipeline"] if on_host else judge.wrappers
    idle = [each for each in signs if all(split.strategy != each for split in splits)]
    splits += [Split(strategy=each, size=1 if graph.trace.world_size == 1 else None) for each in idle]
    return Parallelism(tuple(splits), exchanges, passes, strategy, judge.asked, judge.in_backward)


class _Judge:
    def __init__(self, graph: Graph, collectives: Collectives, exchanges: Exchanges, passes: Passes) -> None:
        trace = graph.trace
        self._graph, self._collectives, self._exchanges, self._passes = graph, collectives, exchanges, passes
        self._signs: dict[str | None, list[int]] = {}
        for number, name in enumerate(trace.names):
            if sign := _LABELS.match(name):
                self._signs.setdefault(sign.lastgroup, []).append(number)
        self.asked = trace.start[exchanges.call]
        # What a graph or a compiler's runtime launches has no place in the loop.
        self._is_placed = trace.on_host[exchanges.call] & (trace.role[exchanges.call] != Role.GRAPH_LAUNCH)
        self._is_placed &= len(passes.layers) > 0
        self.in_backward = passes.backward.holds(self.asked)
        self._in_forward = passes.in_forward(self.asked) & self._is_placed
        self._is_small = (exchanges.nbytes >= 0) & (exchanges.nbytes <= _MOST_INCIDENTAL_BYTES)
        self._reduces = self._is(Operation.ALL_REDUCE, Operation.REDUCE_SCATTER, Operation.REDUCE)
        self._gathers = self._is(Operation.ALL_GATHER)
        self._found = np.full(len(collectives), STRATEGIES.index("unknown"))
        self._open = np.ones(len(collectives), dtype=bool)

    @property
    def wrappers(self) -> list[Strategy]:
        known: tuple[Strategy, ...] = ("ddp", "fsdp1", "fsdp2", "zero", "zero3")
        return [each for each in known if each in self._signs or f"other_{each}" in self._signs]

    def _is(self, *operations: Operation) -> Mask:
        return np.isin(self._exchanges.operation, operations, kind="table")

    def _under(self, label: str) -> Mask:
        if label not in self._signs:
            return np.zeros(len(self.asked), dtype=bool)
        is_label = np.isin(self._graph.trace.name, self._signs[label], kind="table")
        return self._graph.nesting.nearest_to(self._exchanges.call, is_label) >= 0

    def _settle(self, which: Mask, strategy: Strategy | None) -> None:
        self._found[which & self._open] = INCIDENTAL if strategy is None else STRATEGIES.index(strategy)
        self._open &= ~which

    def strategies(self) -> Ints:
        self._settle(self._is(Operation.BARRIER), None)
        library: Strategy
        for library in ("fsdp2", "fsdp1"):
            own = self._under(library)
            if (own & self._gathers).any():
                self._settle(own & self._is(Operation.ALL_REDUCE), "replicas")
            self._settle(own, library)
        if "ddp" in self._signs:
            self._settle(self._under("hook") & self._reduces, "ddp")
        if ((messages := self._stage_messages()) & ~self._is_small).any():
            self._settle(messages, "pipeline")
        self._settle(self._is_small, None)
        # DDP broadcasts its buffers before each forward pass.
        self._settle(self._under("ddp") & self._is(Operation.BROADCAST), None)
        for _, members in groups(self._exchanges.group):
            group = np.zeros(len(self._open), dtype=bool)
            group[members] = True
            self._judge_group(group & self._open)
        return self._found

    def _stage_messages(self) -> Mask:
        """Ring attention also sends and receives: always both at once, and inside autograd's nodes as well."""
        messages, carries = self._exchanges.messages, np.zeros(len(self._open), dtype=bool)
        if len(messages.collective):
            carries[messages.collective] = True
            in_node = self._graph.backward_node(self._exchanges.call[carries]) >= 0
            sends, receives = (distinct(messages.collective[way]) for way in (messages.is_send, ~messages.is_send))
            carries &= not in_node.any() and not np.array_equal(sends, receives)
        return carries

    def _judge_group(self, group: Mask) -> None:
        passes, reduces, gathers = self._passes, group & self._reduces, group & self._gathers
        is_between = self._is_placed & ~self._in_forward & ~self.in_backward & (passes.number(self.asked) >= 0)
        after_update = passes.after_update(self.asked)
        on_gradients = reduces & (self._under("hook") | (is_between & ~after_update))
        if self._splits_layers(reduces):
            self._settle((reduces | gathers) & ~on_gradients, "tensor")
            gathers &= self._open
        shares_update = group & self._is(Operation.ALL_GATHER, Operation.BROADCAST) & after_update & self._open
        if "zero3" in self._signs and gathers.any():
            self._settle(reduces | gathers, "zero3")
        elif "ddp" in self._signs:
            # A communication hook may reduce after the pass, and ZeroRedundancyOptimizer shares out the update.
            self._settle(on_gradients & (self._exchanges.nbytes > 0), "ddp")
            self._settle(shares_update & passes.optimizer.holds(self.asked), "zero")
        elif self._repeats(gathers & self._in_forward) and not self.wrappers:
            scatters = reduces & self._is(Operation.REDUCE_SCATTER) & ~self._in_forward & self._open
            # Context parallelism has the same pattern, but also all-reduces its gradients.
            if scatters.any() and not (on_gradients & ~scatters & (self._exchanges.nbytes > 0)).any():
                self._settle(scatters | gathers, "sharded")
        elif on_gradients.any() and not {"fsdp1", "fsdp2"} & set(self.wrappers):
            if shares_update.any() or "zero" in self._signs:
                self._settle(on_gradients | shares_update, "zero")
            elif (self._exchanges.nbytes[on_gradients] > 0).all() or self._repeats(on_gradients & self.in_backward):
                self._settle(on_gradients, "data")

    def _splits_layers(self, reduces: Mask) -> bool:
        trace = self._graph.trace
        kernels = distinct(trace.name[self._collectives.event[reduces & (self._collectives.work >= 0)]])
        if any(is_custom_kernel(trace.names[name]) for name in kernels.tolist()):
            return True
        forward = reduces & self._in_forward
        # Metrics that are reduced one by one have no layer between them.
        return bool((forward & self._under("tensor")).any()) or self._repeats(forward)

    def _repeats(self, which: Mask) -> bool:
        """At several places of one pass."""
        time = self.asked[which]
        layer = np.where(self.in_backward[which], time, np.searchsorted(self._passes.layers, time))
        in_one_pass = (np.diff(self._passes.number(time)) == 0) & (np.diff(self._graph.steps.at(time)) == 0)
        return bool((in_one_pass & (np.diff(layer) != 0)).any())


def _splits(
    graph: Graph, collectives: Collectives, exchanges: Exchanges, strategy: Ints, may_be_alone: bool
) -> list[Split]:
    steady = graph.steady.holds(collectives.issued)
    weight = (collectives.done - collectives.arrived) * steady
    kinds = [(number, rows[steady[rows]]) for number, rows in groups(strategy) if number != INCIDENTAL]
    kinds = [
        (number, rows)
        for number, rows in kinds
        if len(rows) and (STRATEGIES[number] != "unknown" or weight[rows].sum() >= _NOTABLE_UNKNOWN * weight.sum())
    ]
    splits, steps = [], len(graph.steps.steady)
    for number, rows in kinds:
        group = exchanges.groups[int(np.bincount(exchanges.group[rows], weight[rows] + 1.0).argmax())]
        is_alone = sum(STRATEGIES[each] != "unknown" for each, _ in kinds) == 1 and STRATEGIES[number] != "unknown"
        nbytes = exchanges.nbytes[rows]
        splits.append(
            Split(
                strategy=STRATEGIES[number],
                size=group.size or (graph.trace.world_size if is_alone and may_be_alone else None),
                ranks=group.ranks,
                exchanges_per_step=round(len(rows) / steps, 2),
                bytes_per_step=round(nbytes.sum(dtype=float) / steps) if (nbytes >= 0).all() else None,
            )
        )
    return splits
