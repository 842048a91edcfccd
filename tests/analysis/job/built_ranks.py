"""Tiny jobs under each strategy, whose answers can be worked out by hand. Times are in milliseconds.

A rank's step is a generator that yields at each exchange. All work is on one stream, so nothing overlaps, and an
exchange ends a fixed time after its last rank has arrived.
"""

import itertools
import json
from collections import Counter
from typing import NamedTuple

from built import AUTOGRAD, CALL, Program

MB = 1_000_000
_KERNELS = {"allreduce": "AllReduce", "_allgather_base": "AllGather", "_reduce_scatter_base": "ReduceScatter"}
_OPERATORS = {"send": "c10d::send", "recv": "c10d::recv_"}


class Exchange(NamedTuple):
    operation: str
    ranks: tuple
    ms: float
    nbytes: int | None
    peer: int | None = None


class Rank(Program):
    def __init__(self, rank, world_size, describes):
        super().__init__(distributedInfo={"backend": "nccl", "rank": rank, "world_size": world_size})
        self.rank, self.everyone, self.describes = rank, tuple(range(world_size)), describes
        self.sequence, self.to_derive = itertools.count(1), []

    def forward(self, ms):
        self.to_derive.append(number := next(self.sequence))
        with self.op("aten::linear", **{"Sequence number": number, "Fwd thread id": 0}):
            self.kernel(ms, "gemm", op=None)

    def backward(self, ms, then=(), hook="torch::autograd::AccumulateGrad"):
        """One layer. `then` has the exchanges of its gradients."""
        prefix, node = (
            "autograd::engine::evaluate_function: ",
            {"Sequence number": self.to_derive.pop(), "Fwd thread id": 1},
        )
        with self.on_thread(AUTOGRAD):
            with self.op(prefix + "AddmmBackward0", **node):
                self.kernel(ms, "gemm")
            with self.op(prefix + hook):
                yield from then

    def labelled(self, label, exchange):
        with self.region(label):
            yield exchange

    def update(self):
        with self.region("Optimizer.step#SGD.step"):
            self.kernel(0.01, "elementwise", op="aten::add_")
        self.item()

    def launch(self, exchange, ends):
        facts = {"Collective name": exchange.operation}
        if self.describes:
            facts |= {"Process Group Name": str(exchange.ranks), "Process Group Ranks": str(list(exchange.ranks))}
            facts |= {"Group size": len(exchange.ranks), "dtype": "Float"}
            facts |= dict.fromkeys(("In msg nelems", "Out msg nelems"), exchange.nbytes // 4)
            if exchange.peer is not None:
                facts["Dst Rank" if exchange.operation == "send" else "Src Rank"] = exchange.peer
        name = f"ncclDevKernel_{_KERNELS.get(exchange.operation, 'SendRecv')}"
        with (
            self.op(_OPERATORS.get(exchange.operation, f"c10d::{exchange.operation}_")),
            self.op("record_param_comms", **facts),
        ):
            self.kernel(ends - self.arrival, name, op=None, **facts)

    @property
    def arrival(self):
        return max(self.now + 0.0004 + CALL, self.free_at())


def write_ranks(folder, world_size, step, describes=True, skew_ms=0):
    """Runs `step(rank)` five times on each rank. Each clock is `skew_ms` ahead of the one before."""
    ranks = [Rank(number, world_size, describes) for number in range(world_size)]

    def run(rank):
        for _ in rank.steps(5):
            yield from step(rank)

    runs = [run(rank) for rank in ranks]
    waiting = {number: next(each) for number, each in enumerate(runs)}
    while waiting:
        members = next(members for number in waiting if (members := _meeting(waiting, number)))
        ends = max(ranks[number].arrival for number in members) + waiting[members[0]].ms
        for number in members:
            ranks[number].launch(waiting.pop(number), ends)
            if following := next(runs[number], None):
                waiting[number] = following
    folder.mkdir(parents=True, exist_ok=True)
    for rank in ranks:
        content = json.loads((path := rank.write(folder / f"rank{rank.rank}.pt.trace.json")).read_text())
        for event in content["traceEvents"]:
            event["ts"] += rank.rank * skew_ms * 1000
        path.write_text(json.dumps(content))
    return folder


def _meeting(waiting, number):
    own = waiting[number]
    if own.peer is None:
        return own.ranks if Counter(waiting.values())[own] == len(own.ranks) else None
    other = waiting.get(own.peer)
    return (number, own.peer) if other and other.peer == number and other.operation != own.operation else None


def ddp(passes=1, compute=3, reduce=8, no_sync=False, sizes=None):
    """Each pass computes and then all-reduces 80 MB. `sizes` has other amounts, by pass."""

    def step(rank):
        for number in range(passes):
            with rank.region("DistributedDataParallel.forward"):
                rank.forward(compute / 3)
            reduction = Exchange("allreduce", rank.everyone, reduce, sizes[number] if sizes else 80 * MB)
            yield from rank.backward(compute * 2 / 3, [reduction] * (number == passes - 1 or not no_sync))
        rank.update()

    return step


def fsdp2(passes=1):
    """Two blocks. Each has 3 ms of work, two gathers and a reduction of 2 ms each."""

    def step(rank):
        gather, reduction = (
            Exchange(each, rank.everyone, 2, 10 * MB) for each in ("_allgather_base", "_reduce_scatter_base")
        )
        for _ in range(passes):
            for _ in range(2):
                yield from rank.labelled("FSDP::all_gather", gather)
                rank.forward(1)
            for _ in range(2):
                with rank.on_thread(AUTOGRAD), rank.op("autograd::engine::evaluate_function: PreBackward"):
                    yield from rank.labelled("FSDP::all_gather", gather)
                yield from rank.backward(2, rank.labelled("FSDP::post_backward_reduce", reduction), "PostBackward")
        rank.update()

    return step


def tensor(compute, reduce):
    """Two layers, with an all-reduce after each in both passes."""

    def step(rank):
        activations = Exchange("allreduce", rank.everyone, reduce / 4, 10 * MB)
        for _ in range(2):
            rank.forward(compute / 4)
            yield activations
        for _ in range(2):
            yield from rank.backward(compute / 4, [activations], "RedistributeBackward")
        rank.update()

    return step


def pipeline(loads, micro_batches=8, replicas=1, transfer=0.02, before=lambda rank: None):
    """GPipe, with a third of each stage's load for a micro-batch in the forward pass. Replicas are neighbours."""

    def step(rank):
        stage, replica = divmod(rank.rank, replicas)
        group, peers = rank.everyone[replica::replicas], rank.everyone[stage * replicas :][:replicas]

        def messages(operation, other):
            return [Exchange(operation, group, transfer, MB, peer) for peer in group[other : other + 1] if other >= 0]

        before(rank)
        for _ in range(micro_batches):
            yield from messages("recv", stage - 1)
            rank.forward(loads[stage] / 3)
            yield from messages("send", stage + 1)
        for left in reversed(range(micro_batches)):
            yield from messages("recv", stage + 1)
            reductions = [Exchange("allreduce", peers, 1, 10 * MB)] * (replicas > 1 and not left)
            yield from rank.backward(loads[stage] * 2 / 3, reductions)
            yield from messages("send", stage - 1)
        rank.update()

    return step
