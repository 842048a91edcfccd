from collections.abc import Iterator

from syncscope.diagnosis.communication import GONE, costly_communication, subject
from syncscope.diagnosis.context import Context
from syncscope.diagnosis.rule import Advice, Diagnosis, Shown, TraceRule
from syncscope.fixes.manual.parallel import sharded, zero


class RepeatedGathers(TraceRule):
    """FSDP and ZeRO's stage 3 gather a block's weights just before it runs, and free them after it. They gather them
    again for the backward pass, and again for each accumulated pass, although the weights have not changed.

    This saves memory. If the full weights fit, keep them. The optimizer's state still stays sharded.
    """

    name = "repeated-gathers"
    title = "The same weights are gathered several times in a step"
    category = "communication"
    recipes = (sharded.FSDP2_KEEP, sharded.FSDP2_KEEP_BETWEEN_PASSES, sharded.FSDP1_KEEP, zero.ZERO_KEEP)
    shown = Shown.IF_IT_PAYS
    bound = "communication"
    action = "keep them if they fit"

    def check(self, context: Context) -> Iterator[Diagnosis]:
        found = costly_communication(context)
        split = found and found.split("fsdp2", "fsdp1", "zero3", "sharded")
        if not found or not split:
            return
        gathers, in_backward = found.gathers(split.strategy), found.parallelism.in_backward
        for_backward = gathers & in_backward
        for_next_pass = gathers & ~in_backward & found.before_another_pass
        # Only FSDP2 has a switch for that alone.
        for_next_pass &= split.strategy == "fsdp2" and found.parallelism.passes.has_optimizer
        again = for_backward | for_next_pass
        if not (again & found.steady).any():
            return
        if split.strategy == "fsdp2":
            fix = sharded.FSDP2_KEEP_BETWEEN_PASSES() if for_next_pass.any() else sharded.FSDP2_KEEP()
        elif split.strategy == "fsdp1":
            fix = sharded.FSDP1_KEEP(strategy="_HYBRID_SHARD_ZERO2" if found.split("replicas") else "SHARD_GRAD_OP")
        else:
            fix = zero.ZERO_KEEP() if split.strategy == "zero3" else sharded.KEEP_WEIGHTS()
        when = ["the backward pass"] * bool(for_backward.any()) + ["each accumulated pass"] * bool(for_next_pass.any())
        problem = f"{subject(split.strategy)} gathers the weights again for {' and for '.join(when)}"
        cause = f"{problem}. {found.cost_in_words(again, 'repeated gather')}"
        yield found.diagnosis(self, Advice(cause, fix, found.evidence(again), problem=problem), again, [(again, GONE)])
