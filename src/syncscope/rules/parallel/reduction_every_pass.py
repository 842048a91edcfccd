from collections.abc import Iterator

import numpy as np

from syncscope.diagnosis.communication import GONE, Communication, costly_communication, subject
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.findings.parallel import Strategy
from syncscope.fixes.manual.parallel import replicated, sharded, zero
from syncscope.fixes.recipe import Recipe
from syncscope.read.decoding.collectives import Operation
from syncscope.replay.costs import Factors
from syncscope.trace import Mask

_FIXES: dict[Strategy, tuple[Recipe, str]] = {
    "ddp": (replicated.NO_SYNC, "accumulate under no_sync()"),
    "fsdp2": (sharded.FSDP2_SYNC_LAST, "reduce only in the last"),
    "fsdp1": (sharded.FSDP1_NO_SYNC, "accumulate under no_sync()"),
    "zero": (zero.ZERO_STAGE_1, "use stage 1"),
    "zero3": (zero.ZERO_FEWER_PASSES, "run half as many, with twice the batch"),
    "data": (replicated.REDUCE_ONCE, "reduce only after the last"),
    "sharded": (replicated.REDUCE_ONCE, "reduce only after the last"),
}


class ReductionEveryPass(TraceRule):
    """With gradient accumulation, only the sum of the passes has to reach the other ranks. DDP, FSDP and ZeRO's stages
    2 and 3 do not know which pass is the last, so they reduce the gradients after each one.

    Each library has its own switch. A sharded model pays for it with memory, since the gradients stay whole until the
    last pass.
    """

    name = "reduction-every-pass"
    title = "Gradients are reduced after every accumulated pass"
    category = "communication"
    recipes = tuple(recipe for recipe, _ in _FIXES.values())
    shown = Shown.IF_IT_PAYS
    bound = "communication"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        found = costly_communication(context)
        split = found and found.split(*_FIXES)
        if not found or not split or not found.parallelism.passes.has_optimizer:
            return
        reductions = found.reductions(split.strategy, "replicas")
        spare = reductions & found.before_another_pass & _repeated_in_next_pass(found, reductions)
        # A gradient scaler skips an update now and then, which looks the same.
        if 3 * (spare & found.steady).sum() < max((reductions & found.steady).sum(), 1):
            return
        passes = round(reductions.sum() / max((reductions & ~spare).sum(), 1))
        recipe, action = _FIXES[split.strategy]
        problem = f"{subject(split.strategy)} reduces the gradients after each of {max(passes, 2)} accumulated passes"
        cause = f"{problem}, and only the last needs it. {found.cost_in_words(spare, 'needless reduction')}"
        advice = Advice(cause, recipe(), found.evidence(spare), problem=problem, action=action)
        if split.strategy == "zero3":
            # A pass takes its gathers with it. Those after the update are of the weights that stay whole.
            halved = reductions | (
                found.gathers("zero3") & ~found.parallelism.passes.after_update(found.parallelism.asked)
            )
            left = -(-passes // 2) / max(passes, 2)
            yield found.diagnosis(self, advice, spare, [(halved, Factors(left, left * 1.2, left))])
            return
        gathers = found.gathers("fsdp1")
        # FSDP 1 that keeps the weights for the backward pass also keeps them through no_sync().
        kept = gathers & found.before_another_pass & (not (gathers & found.parallelism.in_backward).any())
        yield found.diagnosis(self, advice, spare, [(spare | kept, GONE)])


def _repeated_in_next_pass(found: Communication, reductions: Mask) -> Mask:
    """Passes through two different models, as in a GAN, reduce different amounts, and both must."""
    number, nbytes = found.pass_number + 1, found.parallelism.exchanges.nbytes
    # Where sizes are not known, the all-reduce of a norm after the last pass would count as gradients.
    scatters = reductions & (found.parallelism.exchanges.operation == Operation.REDUCE_SCATTER)
    reductions = scatters if scatters.any() else reductions
    amount = np.bincount(number[reductions], np.maximum(nbytes, 1)[reductions], minlength=number.max() + 2)
    repeated: Mask = np.isclose(amount[number], amount[number + 1], rtol=0.02)
    return repeated
