"""What the rules on communication share: each strategy's collectives, and what they cost."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np
from msgspec import Struct

from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Rule
from syncscope.findings.parallel import NAMES, Split, Strategy
from syncscope.findings.units import counted, ms, size
from syncscope.graph.arrays import pick
from syncscope.graph.parallel.strategy import Parallelism
from syncscope.graph.spans import Spans
from syncscope.read.decoding.collectives import Operation
from syncscope.replay.costs import Estimate, Factors, Remedy
from syncscope.replay.engine import Floats
from syncscope.replay.idle import waiting_for_peers
from syncscope.replay.network import Network, fit_network, traffic
from syncscope.trace import Ints, Mask

LEAST_SHARE = 0.10  # Of the step, for a finding that only says that collectives are waited for
_LEAST_FOR_A_REMEDY = 0.03
# One rank's words for what it cannot know. A job's report takes them out.
ANY_LATE_RANK = " The GPU's wait includes any wait for a late rank."
UNLESS_LATE = ". One trace cannot show whether a rank is late. If none is"
GONE = Factors(0, 0, 0)


class Communication(Struct, frozen=True, dict=True):
    """Masks and other arrays are by collective."""

    context: Context
    parallelism: Parallelism
    exposed: Spans

    @cached_property
    def steady(self) -> Mask:
        return self.context.graph.steady.holds(self.context.collectives.issued)

    @cached_property
    def duration(self) -> Ints:
        return self.context.collectives.done - self.context.collectives.arrived

    @cached_property
    def pass_number(self) -> Ints:
        return self.parallelism.passes.number(self.parallelism.asked)

    @cached_property
    def before_another_pass(self) -> Mask:
        """In or after a backward pass whose gradients the next one adds to."""
        return pick(self.parallelism.passes.accumulates.astype(np.int64), self.pass_number, 0) > 0

    @property
    def trains(self) -> bool:
        return len(self.parallelism.passes.backward) > 0

    def split(self, *strategies: Strategy) -> Split | None:
        """The first that exchanges something."""
        splits = self.parallelism.splits
        return next((each for each in splits if each.strategy in strategies and each.exchanges_per_step), None)

    def reductions(self, *strategies: Strategy) -> Mask:
        reducing = (Operation.ALL_REDUCE, Operation.REDUCE_SCATTER, Operation.REDUCE)
        is_reduction = np.isin(self.parallelism.exchanges.operation, reducing, kind="table")
        return self.parallelism.serving(*strategies) & is_reduction

    def gathers(self, *strategies: Strategy) -> Mask:
        is_gather: Mask = self.parallelism.exchanges.operation == Operation.ALL_GATHER
        return self.parallelism.serving(*strategies) & is_gather

    def running(self, which: Mask) -> Spans:
        return Spans.union(self.context.collectives.arrived[which], self.context.collectives.done[which])

    def exposed_in(self, which: Mask) -> Spans:
        return self.running(which) & self.exposed

    def share(self, which: Mask) -> float:
        return self.context.share(self.exposed_in(which))

    def per_step(self, which: Mask) -> float:
        return int((which & self.steady).sum()) / len(self.context.graph.steps.steady)

    @cached_property
    def group_size(self) -> Ints:
        """0 where it is not known."""
        exchanges = self.parallelism.exchanges
        sizes = np.array([group.size or 0 for group in exchanges.groups])[exchanges.group]
        for split in self.parallelism.splits:
            sizes[self.parallelism.serving(split.strategy) & (sizes == 0)] = split.size or 0
        return sizes

    def network(self, which: Mask) -> Network | None:
        """What the sizes and times of these collectives imply. None where the trace lacks sizes."""
        exchanges, which = self.parallelism.exchanges, which & self.steady
        known = which & (exchanges.nbytes > 0) & (self.group_size > 1)
        if not known.any() or (exchanges.nbytes[which] < 0).any():
            return None
        columns = exchanges.operation, exchanges.nbytes, self.group_size, self.duration
        return fit_network(*(column[known] for column in columns))

    def resized(self, which: Mask, of_bytes: float = 1, of_ranks: float = 1, link: Network | None = None) -> Floats:
        """The factor on each one's time, with other sizes, in a group of another size, or over another link."""
        operation, nbytes = self.parallelism.exchanges.operation[which], self.parallelism.exchanges.nbytes[which]
        ranks = np.maximum(self.group_size[which], 2)
        after = np.maximum(np.rint(ranks * of_ranks), 1).astype(np.int64)
        if (network := self.network(which)) is None:
            return of_bytes * traffic(operation, after) / traffic(operation, ranks)
        nbytes = np.maximum(nbytes, 1)
        return (link or network).ns(operation, nbytes.astype(np.float64) * of_bytes, after) / network.ns(
            operation, nbytes, ranks
        )

    def mean_factor(self, which: Mask, factors: Floats) -> float:
        return float(np.average(factors, weights=self.duration[which] + 1.0))

    def evidence(self, which: Mask) -> dict[str, float]:
        nbytes, steps = self.parallelism.exchanges.nbytes[which & self.steady], len(self.context.graph.steps.steady)
        return {
            "communication_ms": self.context.gpu_per_step_ms(self.running(which)),
            "exposed_ms": self.context.gpu_per_step_ms(self.exposed_in(which)),
            **({"bytes": nbytes.sum(dtype=float) / steps} if len(nbytes) and (nbytes >= 0).all() else {}),
        }

    def cost_in_words(self, which: Mask, noun: str) -> str:
        """How many there are, what they carry, and how long the GPU waits for them."""
        evidence, count = self.evidence(which), self.per_step(which)
        amount = f", of {size(evidence['bytes'])} in all" if "bytes" in evidence else ""
        return (
            f"That is {counted(count, noun)} {self.context.each_step}{amount}. The GPU waits for "
            f"{'it' if count == 1 else 'them'} for {ms(evidence['exposed_ms'])}, with the profiler on."
        )

    def diagnosis(
        self,
        rule: Rule,
        advice: Advice,
        which: Mask,
        collectives: Sequence[tuple[Mask, Factors]] = (),
        work: Sequence[tuple[Ints, Factors]] = (),
    ) -> Diagnosis:
        """With no factors, the replay cannot price it."""
        estimate = Estimate.of(work=work, collectives=[(np.flatnonzero(mask), each) for mask, each in collectives])
        return Diagnosis(
            rule=rule,
            advice=advice,
            events=np.sort(self.parallelism.exchanges.call[which]),
            lost_ns=self.exposed_in(which).total,
            remedy=Remedy(estimate=estimate) if collectives else None,
        )


def find_communication(context: Context) -> Communication | None:
    if context.parallelism is None or not len(context.collectives):
        return None
    return Communication(context, context.parallelism, waiting_for_peers(context.graph, context.collectives))


def costly_communication(context: Context) -> Communication | None:
    """None where the GPU hardly waits for collectives."""
    found = context.once(find_communication)
    return found if found and context.share(found.exposed) >= _LEAST_FOR_A_REMEDY else None


def subject(strategy: Strategy) -> str:
    """Who communicates, to start a sentence."""
    own: dict[Strategy, str] = {"data": "The program", "sharded": "The sharded model", "zero": "ZeRO"}
    return own.get(strategy, NAMES[strategy])
